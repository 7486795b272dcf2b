"""A two-way byte stream to one program in a container."""

from __future__ import annotations

import contextlib
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from sandplug import ProviderError, UnsupportedError
from sandplug.provider import Stream

from . import _scripts
from ._engine import Engine, Frames, Place

T = TypeVar("T")

_PIECE_BYTES = 2**18


class ExecStream(Stream):
    """The connection of an exec. It never blocks inside a call: TLS allows one at a time."""

    def __init__(self, connection: socket.socket, unpack: Callable[[bytes], bytes]) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._unpack = unpack
        self._lock = threading.Lock()
        self._is_closed = False

    def read(self, timeout: float | None) -> bytes:
        deadline = None if timeout is None else time.monotonic() + timeout
        while data := self._when_ready(self._connection.recv, _PIECE_BYTES, deadline):
            if output := self._unpack(data):
                return output
        return b""

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            sent = self._when_ready(self._connection.send, rest[:_PIECE_BYTES], None)
            if sent is None:
                raise BrokenPipeError("The stream is closed.")
            rest = rest[sent:]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
            self._connection.close()

    def _when_ready(
        self, call: Callable[..., T], argument: int | memoryview, deadline: float | None
    ) -> T | None:
        """The result of `recv` or `send`, or `None` once this is closed."""
        event = selectors.EVENT_READ if isinstance(argument, int) else selectors.EVENT_WRITE
        while True:
            with self._lock:
                if self._is_closed:
                    return None
                try:
                    return call(argument)
                except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    pass
                except OSError as error:
                    raise ConnectionResetError(f"The engine broke off: {error}") from error
                selector = selectors.DefaultSelector()
                selector.register(self._connection, event)
            with selector:
                left = 1.0 if deadline is None else deadline - time.monotonic()
                # Closing does not wake a wait on every system.
                if not selector.select(max(0, min(left, 1.0))) and left <= 1.0 and deadline:
                    raise TimeoutError


class TerminalStream(ExecStream):
    """Engines keep a terminal open after its client has left, so a second exec hangs it up."""

    def __init__(self, engine: Engine, place: Place, argv: Sequence[str]) -> None:
        self._engine = engine
        with contextlib.ExitStack() as on_failure:
            self._session, connection = engine.start(
                place, _scripts.argv("terminal", *argv), stdin=True, tty=True
            )
            on_failure.callback(connection.close)
            leader = _first_line(connection)
            if not leader.isdecimal():
                raise ProviderError(f"The terminal did not start: {leader}", retryable=True)
            hangup = _scripts.argv("hangup", leader)
            self._lifeline = engine.start(place, hangup, stdin=True)[1]
            on_failure.pop_all()
        super().__init__(connection, bytes)

    def resize(self, rows: int, cols: int) -> None:
        self._engine.call("POST", f"/exec/{self._session}/resize", h=rows, w=cols)

    def close(self) -> None:
        self._lifeline.close()
        super().close()


def open_stream(
    engine: Engine, place: Place, argv: Sequence[str], pty: tuple[int, int] | None
) -> Stream:
    if engine.address.scheme == "npipe":
        raise UnsupportedError("A named pipe cannot be read and written at once.")
    if pty is None:
        return ExecStream(engine.start(place, argv, stdin=True)[1], Frames().feed)
    terminal = TerminalStream(engine, place, argv)
    try:
        terminal.resize(*pty)
        terminal.write(b"\n")  # The program starts now, and so sees the right size.
    except BaseException:
        terminal.close()
        raise
    return terminal


def _first_line(connection: socket.socket) -> str:
    line = b""
    while not line.endswith(b"\n") and len(line) < 1000 and (byte := connection.recv(1)):
        line += byte
    return line.decode(errors="replace").strip()
