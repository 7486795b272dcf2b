"""Starts a program in a session of its own, with default signal handling."""

import os
import signal

_SIGNALS = [int(each) for each in signal.valid_signals() if each < 32]


def start(
    program: bytes, argv: list[bytes], env: dict[bytes, bytes], streams: tuple[int, int, int]
) -> int:
    """The new process's pid. Raises `OSError` if the program cannot be started."""
    try:
        return os.posix_spawn(
            program,
            argv,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, end, n) for n, end in enumerate(streams)],
            setsid=True,
            setsigdef=_SIGNALS,
            setsigmask=(),
        )
    except NotImplementedError:  # This Python was built for an old C library, as conda's are.
        return _fork_and_exec(program, argv, env, streams)


def _fork_and_exec(
    program: bytes, argv: list[bytes], env: dict[bytes, bytes], streams: tuple[int, int, int]
) -> int:
    # A successful exec closes this pipe, and a failed one writes its errno there.
    failure, report = os.pipe()
    try:
        pid = os.fork()
        if not pid:
            try:
                os.setsid()
                for number, end in enumerate(streams):
                    os.dup2(end, number)
                for number in _SIGNALS:
                    if number not in (signal.SIGKILL, signal.SIGSTOP):
                        signal.signal(number, signal.SIG_DFL)
                os.execve(program, argv, env)
            except OSError as error:
                os.write(report, b"%d" % (error.errno or 0))
            finally:
                os._exit(127)
    except OSError:
        os.close(failure)
        raise
    finally:
        os.close(report)
    code = os.read(failure, 16)
    os.close(failure)
    if code:
        os.waitpid(pid, 0)
        raise OSError(int(code), os.strerror(int(code)))
    return pid
