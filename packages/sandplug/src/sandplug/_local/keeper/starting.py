"""Starts a program in a session of its own, with default signal handling."""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import sys
import termios

_SIGNALS = [int(each) for each in signal.valid_signals() if each < 32]
_UNLOCK_TERMINAL, _OPEN_TERMINAL_PEER = 0x40045431, 0x5441  # TIOCSPTLCK, TIOCGPTPEER


Identity = tuple[int, int, list[int], bytes]
"""A uid, a gid, further groups and a home folder."""


class ClosedFolder(OSError):
    """The program's user may not enter the current folder."""


class OomScore:
    """Programs started in its block are killed before this process when memory runs out."""

    def __init__(self) -> None:
        self._file = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        self._usual = os.read(self._file, 16)

    def __enter__(self) -> None:
        os.write(self._file, b"1000")

    def __exit__(self, *_: object) -> None:
        os.write(self._file, self._usual)


class Ends:
    """A program's three `streams`, and their other ends: the `outputs`, then any input."""

    def __init__(self, streams: tuple[int, int, int], outputs: list[int], feeds: list[int]) -> None:
        self.streams = streams
        self.outputs = outputs
        self.for_client = outputs + feeds


def pipes(flags: bytes, null: int) -> Ends:
    made: list[tuple[int, int]] = []
    try:
        while len(made) < 1 + (b"e" in flags) + (b"i" in flags):
            made.append(_socket_pair() if b"u" in flags else os.pipe())
    except OSError:
        for end in sum(made, ()):
            os.close(end)
        raise
    stdin, *feeds = made.pop() if b"i" in flags else (null,)
    return Ends((stdin, made[0][1], made[-1][1]), [reader for reader, _ in made], feeds)


def _socket_pair() -> tuple[int, int]:
    """Unlike a pipe, it cannot be opened by another process through /proc."""
    reader, writer = socket.socketpair()
    return reader.detach(), writer.detach()


def terminal(size: bytes) -> Ends:
    if sys.platform == "linux":
        # Not `openpty`: an older C library loads plug-ins for it, which would be the sandbox's.
        ours = os.open("/dev/ptmx", os.O_RDWR | os.O_NOCTTY)
        try:
            fcntl.ioctl(ours, _UNLOCK_TERMINAL, bytes(4))
            theirs = fcntl.ioctl(ours, _OPEN_TERMINAL_PEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)
        except OSError:
            os.close(ours)
            raise
    else:
        ours, theirs = os.openpty()
    rows, columns = (min(max(int(each), 0), 0xFFFF) for each in size.split())
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    return Ends((theirs, theirs, theirs), [ours], [])


def start(
    program: bytes,
    argv: list[bytes],
    env: dict[bytes, bytes],
    streams: tuple[int, int, int],
    identity: Identity | None,
    terminal: bool = False,
) -> int:
    """The new process's pid. Raises `OSError` if the program cannot be started."""
    if terminal or identity:
        return _fork_and_exec(program, argv, env, streams, identity, terminal)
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
        return _fork_and_exec(program, argv, env, streams, identity, terminal)


def _fork_and_exec(
    program: bytes,
    argv: list[bytes],
    env: dict[bytes, bytes],
    streams: tuple[int, int, int],
    identity: Identity | None,
    terminal: bool,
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
                if terminal:
                    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
                for number in _SIGNALS:
                    if number not in (signal.SIGKILL, signal.SIGSTOP):
                        signal.signal(number, signal.SIG_DFL)
                if identity:
                    _switch_user(identity, env.get(b"PWD", b"/"))
                os.execve(program, argv, env)
            except OSError as error:
                os.write(report, b"%d %d" % (error.errno or 0, isinstance(error, ClosedFolder)))
            finally:
                os._exit(127)
    except OSError:
        os.close(failure)
        raise
    finally:
        os.close(report)
    said = os.read(failure, 16)
    os.close(failure)
    if said:
        os.waitpid(pid, 0)
        code, is_folder = map(int, said.split())
        raise (ClosedFolder if is_folder else OSError)(code, os.strerror(code))
    return pid


def _switch_user(identity: Identity, folder: bytes) -> None:
    uid, gid, groups, _ = identity
    for stream in (0, 1, 2):
        with contextlib.suppress(OSError):  # /dev/null is the host's.
            os.fchown(stream, uid, gid)
    os.setgroups([each for each in groups if each < 65536])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    try:
        os.chdir(folder)
    except OSError as error:
        raise ClosedFolder(error.errno, error.strerror) from None
