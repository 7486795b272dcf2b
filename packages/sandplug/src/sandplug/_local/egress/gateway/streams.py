"""Byte streams over sockets, and copying between them in bounded memory."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import socket
import ssl
import struct
from collections.abc import Iterator

import anyio
from anyio.abc import ByteStream
from anyio.lowlevel import checkpoint
from anyio.streams.tls import TLSAttribute, TLSStream

BROKEN = (OSError, anyio.BrokenResourceError, anyio.EndOfStream)
PIECE_BYTES = 2**18
_PIPE_BYTES = 2**19
_LINGER_SECONDS = 2


class Socket(ByteStream):
    """A TCP connection. What was read too early can be put back into `unread`."""

    def __init__(self, raw: socket.socket) -> None:
        raw.setblocking(False)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A peer that has vanished must not hold its place for ever.
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.raw = raw
        self.unread = b""
        self._sending = anyio.Lock(fast_acquire=True)  # TLS also sends while it receives.

    async def receive(self, max_bytes: int = PIECE_BYTES) -> bytes:
        await checkpoint()
        if self.unread:
            data, self.unread = self.unread[:max_bytes], self.unread[max_bytes:]
            return data
        while True:
            try:
                data = self.raw.recv(max_bytes)
            except BlockingIOError:
                await anyio.wait_readable(self.raw)
                continue
            if not data:
                raise anyio.EndOfStream
            return data

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        async with self._sending:
            while rest:
                try:
                    rest = rest[self.raw.send(rest) :]
                except BlockingIOError:
                    await anyio.wait_writable(self.raw)

    async def send_eof(self) -> None:
        with contextlib.suppress(OSError):
            self.raw.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        self.raw.close()

    async def finish(self) -> None:
        """Closing with input unread would reset the connection, and so lose our last words."""
        await self.send_eof()
        with anyio.move_on_after(_LINGER_SECONDS), contextlib.suppress(*BROKEN):
            while True:
                await self.receive()

    def reset(self) -> None:
        """A plain close would pass for the proper end of a reply."""
        with contextlib.suppress(OSError):
            self.raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.raw.close()


def server_context(issued: str) -> ssl.SSLContext:
    """For a certificate and its key, as PEM."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    # A ticket that arrives while one thread reads and another writes can stall a client.
    context.num_tickets = 0
    with _as_path(issued) as certificate, _as_path(issued) as key:
        context.load_cert_chain(certificate, key)
    return context


@contextlib.contextmanager
def _as_path(content: str) -> Iterator[str]:
    """`ssl` reads certificates only by path. A pipe gives it one that is on no disk."""
    reader, writer = os.pipe()
    with open(writer, "w") as file:
        file.write(content)
    try:
        yield f"/proc/self/fd/{reader}"
    finally:
        os.close(reader)


async def start_tls(stream: ByteStream, context: ssl.SSLContext, host: str | None) -> TLSStream:
    """As the client of `host`, or without one as the server. HTTP itself notices a cut."""
    return await TLSStream.wrap(
        stream, server_side=not host, hostname=host, ssl_context=context, standard_compatible=False
    )


async def receive_all_ready(stream: ByteStream, most: int) -> bytes:
    """TLS gives one record at a time, and each piece costs more than the bytes in it."""
    pieces = [await stream.receive(most)]
    if isinstance(stream, TLSStream):
        session = stream.extra(TLSAttribute.ssl_object)
        with contextlib.suppress(ssl.SSLWantReadError):
            while (most := most - len(pieces[-1])) and pieces[-1]:
                pieces.append(session.read(most))
    return b"".join(pieces)


async def join(client: ByteStream, server: ByteStream) -> None:
    """Copy both ways until both have ended. Either may finish sending before the other."""

    async def upward() -> None:
        # A server that takes no more may still have an answer on its way.
        with contextlib.suppress(BrokenPipeError):
            await copy(client, server)
        if isinstance(server, Socket):
            await server.send_eof()
        else:  # TLS cannot end one direction alone.
            both.cancel_scope.cancel()

    async with anyio.create_task_group() as both:
        both.start_soon(upward)
        await copy(server, client)
        if isinstance(client, Socket):
            await client.send_eof()
        else:
            both.cancel_scope.cancel()


async def copy(source: ByteStream, target: ByteStream, count: int | None = None) -> None:
    """Up to the source's end, or else exactly `count` bytes."""
    while count != 0:
        most = min(count or _PIPE_BYTES, _PIPE_BYTES)
        try:
            if isinstance(source, Socket) and isinstance(target, Socket) and not source.unread:
                moved = await _splice(source, target, most)
            else:
                moved = len(data := await source.receive(most))
                await target.send(data)
        except anyio.EndOfStream:
            if count is None:
                return
            raise
        count = None if count is None else count - moved


async def _splice(source: Socket, target: Socket, most: int) -> int:
    """Move bytes inside the kernel. All connections share one pipe, which is empty at each wait."""
    reader, writer = _pipe()
    await checkpoint()
    while True:
        try:
            taken = os.splice(source.raw.fileno(), writer, most)
            break
        except BlockingIOError:
            await anyio.wait_readable(source.raw)
    if not taken:
        raise anyio.EndOfStream
    sent = 0
    with contextlib.suppress(OSError):  # The send below waits, or meets the same error.
        sent = os.splice(reader, target.raw.fileno(), taken)
    if sent < taken:
        await target.send(os.read(reader, taken - sent))
    return taken


@functools.cache
def _pipe() -> tuple[int, int]:
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with contextlib.suppress(OSError):  # A smaller one is only slower.
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return reader, writer
