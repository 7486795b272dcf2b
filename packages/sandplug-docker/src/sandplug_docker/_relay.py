"""Carries connections from a local port into a container, which needs no network for it."""

from __future__ import annotations

import contextlib
import logging
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

import anyio

from sandplug import SandboxError

from ._engine import Frames

logger = logging.getLogger("sandplug.docker")

_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Relay:
    """Listens on loopback until closed. `connect` opens a stream to the container's port."""

    def __init__(self, connect: Callable[[], AbstractContextManager[socket.socket]]) -> None:
        self._connect = connect
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(1)  # Not every system wakes `accept` on closing.
        self._closed = False
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, name="sandplug-docker-relay", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed:
            with contextlib.suppress(OSError):
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        try:
            with client, self._connect() as stream:
                # One thread serves both directions, as a TLS socket cannot be shared.
                anyio.run(_join, client, stream)
        except SandboxError as error:
            logger.warning("Cannot relay a connection to the sandbox: %s", error)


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
