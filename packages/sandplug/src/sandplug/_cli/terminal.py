"""`sandplug shell`."""

from __future__ import annotations

import contextlib
import os
import select
import shlex
import signal
import sys
import threading
from collections.abc import Iterator

import click

from .. import Process, SandboxError, UnsupportedError, create_sandbox
from ..integrations._blocking import block
from .refusals import reporting_refusals
from .shared import setup_option, spec_option
from .uploads import Copy, copy_option, upload_all

_SHELL = "command -v bash >/dev/null && exec bash; exec sh"
# Leaves the alternate screen, shows the cursor, and ends colours, mouse reports and paste marks.
_RESET = "\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l"
_LEAVE = b"\x1d" * 3  # Ctrl-], three times.


@click.command(context_settings={"allow_interspersed_args": False})
@spec_option
@copy_option
@setup_option
@click.option("--user", metavar="NAME", help="Run as this user or uid.")
@click.argument("command", nargs=-1)
def shell(
    spec: str | None,
    copies: list[Copy],
    setup: str | None,
    user: str | None,
    command: tuple[str, ...],
) -> int:
    """Open a terminal in a sandbox, with a shell or COMMAND, and exit with its code.

    A new sandbox ends with it. If it hangs, press Ctrl-] three times.
    """
    if sys.platform == "win32":
        raise UnsupportedError("sandplug shell needs a POSIX terminal. On Windows, use WSL.")
    line = command[0] if len(command) == 1 else shlex.join(command) or _SHELL
    has_terminal = os.isatty(0)
    with create_sandbox(spec, setup_script_path=setup) as sandbox:
        block(upload_all, sandbox, copies)
        with reporting_refusals(sandbox, spec):
            process = sandbox.spawn(
                line,
                env={"TERM": _terminal_type()} if has_terminal else None,
                user=user,
                stdin=True,
                pty=_size() if has_terminal else False,
            )
            try:
                with _raw_mode() if has_terminal else contextlib.nullcontext():
                    return _converse(process, has_terminal)
            except BaseException:
                with contextlib.suppress(SandboxError, OSError):
                    process.kill()
                raise


def _terminal_type() -> str:
    """Few images know the names of particular terminals, such as xterm-kitty."""
    return "dumb" if os.environ.get("TERM") == "dumb" else "xterm-256color"


def _size() -> tuple[int, int]:
    size = os.get_terminal_size(0)
    return size.lines or 24, size.columns or 80


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    """Every key goes to the sandbox, Ctrl-C too."""
    import termios
    import tty

    saved = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)  # What was typed while the sandbox started is kept.
        yield
    finally:
        with contextlib.suppress(OSError, termios.error):  # The terminal itself may be gone.
            termios.tcsetattr(0, termios.TCSANOW, saved)
            if os.isatty(1) and _terminal_type() != "dumb":  # A killed program undoes nothing.
                os.write(1, _RESET.encode())


def _converse(process: Process, has_terminal: bool) -> int:
    keyboard = _Keyboard(process, has_terminal)
    try:
        for text in process.stream():
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
    except KeyboardInterrupt:
        if keyboard.failure:
            raise keyboard.failure from None
        raise
    finally:
        keyboard.stop()
    return process.wait()


class _Keyboard:
    """Sends keys and new sizes. One thread reads, so that a stuck write never hides `_LEAVE`."""

    def __init__(self, process: Process, has_terminal: bool) -> None:
        self.failure: Exception | None = None
        self._process, self._has_terminal = process, has_terminal
        self._stopped = False
        self._typed, self._typing = os.pipe()
        self._resized, resizing = os.pipe()
        os.set_blocking(resizing, False)

        def note_resize(*_: object) -> None:
            with contextlib.suppress(BlockingIOError):
                os.write(resizing, b".")

        if has_terminal:
            signal.signal(signal.SIGWINCH, note_resize)
            note_resize()  # It may have changed while the process started.
        for work in (self._read, self._send):
            threading.Thread(target=work, daemon=True).start()

    def stop(self) -> None:
        self._stopped = True

    def _read(self) -> None:
        recent = b""
        with contextlib.suppress(OSError), open(self._typing, "wb") as typing:
            # Keys that are typed after the end belong to the user's own shell.
            while select.select([0], [], []) and not self._stopped and (keys := os.read(0, 2**16)):
                recent = recent[-len(_LEAVE) :] + keys
                if self._has_terminal and _LEAVE in recent:
                    self._interrupt()
                typing.write(keys)
                typing.flush()

    def _send(self) -> None:
        try:
            while True:
                ready = select.select([self._resized, self._typed], [], [])[0]
                if self._resized in ready:
                    os.read(self._resized, 4096)
                    self._process.resize(*_size())
                elif keys := os.read(self._typed, 2**16):
                    self._process.write(keys)
                else:
                    self._process.close_stdin()
                    return
        except BrokenPipeError:
            pass  # It has ended, or wants no more.
        except (SandboxError, OSError) as error:
            self.failure = error
            self._interrupt()

    def _interrupt(self) -> None:
        if not self._stopped:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
