"""Joins a listener on the host's loopback to a port on the sandbox's."""

import select
import socket

from .loop import Loop


def forward(loop: Loop, listener: socket.socket, port: int) -> None:
    def accept() -> None:
        try:
            outer = listener.accept()[0]
        except OSError:
            return
        inner = _connect(port)
        if inner:
            _Pair(loop, outer, inner)
        else:
            outer.close()

    listener.setblocking(False)
    loop.watch(listener.fileno(), accept)


def _connect(port: int) -> socket.socket | None:
    for family, address in ((socket.AF_INET, b"127.0.0.1"), (socket.AF_INET6, b"::1")):
        inner = None
        try:
            inner = socket.socket(family)
            inner.settimeout(0.5)
            inner.connect((address, port))
        except OSError:
            if inner:
                inner.close()
        else:
            return inner
    return None


class _Pair:
    """Copies both ways, reading from a side only when the other has taken all so far."""

    def __init__(self, loop: Loop, *sides: socket.socket) -> None:
        self._loop = loop
        self._sides = sides
        self._unsent = [b"", b""]
        self._ended = [False, False]
        for side in sides:
            side.setblocking(False)
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._pump()

    def _pump(self) -> None:
        try:
            self._copy(0)
            self._copy(1)
        except OSError:
            self._ended = [True, True]
        for index, side in enumerate(self._sides):
            reading = not (self._ended[index] or self._unsent[index])
            events = select.POLLIN * reading | select.POLLOUT * bool(self._unsent[1 - index])
            self._loop.forget(side.fileno())
            if all(self._ended):
                side.close()
            elif events:
                self._loop.watch(side.fileno(), self._pump, events)

    def _copy(self, index: int) -> None:
        source, target = self._sides[index], self._sides[1 - index]
        try:
            if not (self._ended[index] or self._unsent[index]):
                self._unsent[index] = source.recv(2**16)
                if not self._unsent[index]:
                    self._ended[index] = True
                    target.shutdown(socket.SHUT_WR)
            if self._unsent[index]:
                self._unsent[index] = self._unsent[index][target.send(self._unsent[index]) :]
        except BlockingIOError:
            return
