"""Carries connections from a local port into a container, which needs no network for it.

A relay belongs to the process and not to a handle, so that an endpoint outlasts a session's lease.
"""

from __future__ import annotations

import contextlib
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable

import anyio

from sandplug import SandboxError
from sandplug.provider import PerProcess

from . import _containers, _scripts
from ._engine import Engine, Frames, Place

logger = logging.getLogger("sandplug.docker")

_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CHECK_SECONDS = 30

_relays: PerProcess[dict[tuple[str, int], _Relay]] = PerProcess(dict)


def find(container: str, port: int) -> int | None:
    """The local port of a relay that this process has already."""
    relay = _relays.get().get((container, port))
    return relay.local_port if relay else None


def start(engine: Engine, place: Place, port: int) -> int:
    relay = _Relay(engine, place, port)
    if (first := _relays.get().setdefault((place.container, port), relay)) is relay:
        threading.Thread(target=relay.serve, name="sandplug-docker-relay", daemon=True).start()
    else:
        relay.close()
    return first.local_port


def close_all(container: str) -> None:
    for key in list(_relays.get()):
        if key[0] == container and (relay := _relays.get().pop(key, None)):
            relay.close()


class _Relay:
    """Listens on loopback until the container has gone."""

    def __init__(self, engine: Engine, place: Place, port: int) -> None:
        self._engine = engine
        self._place = place
        self._argv = _scripts.argv("relay", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(1)  # Not every system wakes `accept` on closing.
        self._closed = False
        self.local_port: int = self._listener.getsockname()[1]

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def serve(self) -> None:
        checked = time.monotonic()
        while not self._closed:
            with contextlib.suppress(OSError):
                client = self._listener.accept()[0]
                threading.Thread(target=self._carry, args=[client], daemon=True).start()
            if time.monotonic() - checked > _CHECK_SECONDS:
                self._close_if_gone()
                checked = time.monotonic()

    def _carry(self, client: socket.socket) -> None:
        try:
            with client, self._engine.start(self._place, self._argv, stdin=True)[1] as stream:
                # One thread serves both directions, as a TLS socket cannot be shared.
                anyio.run(_join, client, stream)
        except SandboxError as error:
            logger.warning("Cannot relay a connection to the sandbox: %s", error)
            self._close_if_gone()

    def _close_if_gone(self) -> None:
        with contextlib.suppress(SandboxError):  # The next look tries again.
            if not _containers.inspect(self._engine, self._place.container):
                close_all(self._place.container)


async def _join(client: socket.socket, stream: socket.socket) -> None:
    async def copy(
        source: socket.socket, target: socket.socket, unpack: Callable[[bytes], bytes]
    ) -> None:
        with contextlib.suppress(OSError):
            while data := await _receive(source):
                await _send(target, unpack(data))
        both.cancel_scope.cancel()

    client.setblocking(False)
    stream.setblocking(False)
    async with anyio.create_task_group() as both:
        both.start_soon(copy, client, stream, bytes)
        both.start_soon(copy, stream, client, Frames().feed)


async def _receive(source: socket.socket) -> bytes:
    await anyio.sleep(0)  # A busy direction must let the other have its turn.
    while True:
        try:
            return source.recv(65536)
        except _NOT_YET:
            await anyio.wait_readable(source)


async def _send(target: socket.socket, data: bytes) -> None:
    while data:
        try:
            data = data[target.send(data) :]
        except _NOT_YET:
            await anyio.wait_writable(target)
