"""Joins a listener on the host's loopback to a port on the sandbox's.

It shares one thread with the sandbox's commands, so nothing here may wait.
"""

import contextlib
import select
import socket
import struct

from .loop import Loop

_LOOPBACKS = ((socket.AF_INET, b"127.0.0.1"), (socket.AF_INET6, b"::1"))


def forward(loop: Loop, listener: socket.socket, port: int) -> None:
    def accept() -> None:
        with contextlib.suppress(OSError):
            _dial(loop, listener.accept()[0], port, 0)

    listener.setblocking(False)
    listener.listen(1024)
    loop.watch(listener.fileno(), accept)


def _dial(loop: Loop, outer: socket.socket, port: int, attempt: int) -> None:
    """A server with a full backlog takes seconds to answer, and one may listen on IPv6 alone."""
    try:
        family, address = _LOOPBACKS[attempt]
        inner = socket.socket(family)
    except (IndexError, OSError):
        _reset(outer)
        return

    def answered(error: int = 0) -> None:
        loop.forget(inner.fileno())
        if error or inner.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            inner.close()
            _dial(loop, outer, port, attempt + 1)
        else:
            _Pair(loop, outer, inner)

    inner.setblocking(False)
    try:
        inner.connect((address, port))
    except BlockingIOError:
        loop.watch(inner.fileno(), answered, select.POLLOUT)
    except OSError:
        answered(error=1)
    else:
        answered()


def _reset(side: socket.socket) -> None:
    """A plain close would pass for the proper end of a reply."""
    with contextlib.suppress(OSError):
        side.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    side.close()


class _Pair:
    """Copies both ways, reading from a side only when the other has taken all so far."""

    def __init__(self, loop: Loop, *sides: socket.socket) -> None:
        self._loop = loop
        self._sides = sides
        self._unsent = [b"", b""]
        self._ended = [False, False]
        for side in sides:
            side.setblocking(False)
            with contextlib.suppress(OSError):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._pump()

    def _pump(self) -> None:
        for side in self._sides:
            self._loop.forget(side.fileno())
        try:
            self._copy(0)
            self._copy(1)
        except OSError:
            for side in self._sides:
                _reset(side)
            return
        for index, side in enumerate(self._sides):
            reading = not (self._ended[index] or self._unsent[index])
            events = select.POLLIN * reading | select.POLLOUT * bool(self._unsent[1 - index])
            if all(self._ended):
                side.close()
            elif events:
                self._loop.watch(side.fileno(), self._pump, events)

    def _copy(self, index: int) -> None:
        source, target = self._sides[index], self._sides[1 - index]
        if not (self._ended[index] or self._unsent[index]):
            try:
                self._unsent[index] = source.recv(2**16)
            except BlockingIOError:
                return
            self._ended[index] = not self._unsent[index]
            if self._ended[index]:
                with contextlib.suppress(OSError):
                    target.shutdown(socket.SHUT_WR)
        try:
            if self._unsent[index]:
                self._unsent[index] = self._unsent[index][target.send(self._unsent[index]) :]
        except BlockingIOError:
            return
        except OSError:  # It takes no more, but what it has said must still get through.
            self._unsent[index], self._ended[index] = b"", True
