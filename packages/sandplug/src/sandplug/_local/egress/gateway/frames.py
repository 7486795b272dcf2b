"""Scrubs what a server sends over a WebSocket, where a value may span the frames of a message."""

from __future__ import annotations

import struct

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream
from anyio.streams.buffered import BufferedByteReceiveStream

from .hiding import Scrubber, scrub

_FINAL, _EXTENDED, _CONTROL, _OPCODE, _MASKED = 0x80, 0x70, 0x08, 0x0F, 0x80
_LONGEST_FRAME = 2**20  # A longer one goes on as several, which means the same.
_LONGEST_CONTROL = 125


async def copy_scrubbed(
    source: ByteReceiveStream, target: ByteSendStream, forms: frozenset[bytes]
) -> None:
    """Until the server closes. Raises `ConnectionError` for a frame that cannot be checked."""
    server, scrubber = BufferedByteReceiveStream(source), Scrubber(forms)
    try:
        while True:
            flags, length = await server.receive_exactly(2)
            if flags & _EXTENDED or length & _MASKED:
                raise ConnectionError("the frame is compressed or masked")
            if flags & _CONTROL:
                if length > _LONGEST_CONTROL:
                    raise ConnectionError("the control frame is too long")
                await target.send(_frame(flags, scrub(await _take(server, length), forms)))
                continue
            if length > _LONGEST_CONTROL:
                length = int.from_bytes(await server.receive_exactly(2 if length == 126 else 8))
            while length > _LONGEST_FRAME:
                piece = scrubber.feed(await _take(server, _LONGEST_FRAME))
                await target.send(_frame(flags & _OPCODE, piece))
                flags, length = flags & _FINAL, length - _LONGEST_FRAME
            piece = scrubber.feed(await _take(server, length), last=bool(flags & _FINAL))
            await target.send(_frame(flags, piece))
    except anyio.IncompleteRead:
        return


async def _take(server: BufferedByteReceiveStream, count: int) -> bytes:
    return await server.receive_exactly(count) if count else b""


def _frame(flags: int, payload: bytes) -> bytes:
    if len(payload) <= _LONGEST_CONTROL:
        return struct.pack("BB", flags, len(payload)) + payload
    if len(payload) < 2**16:
        return struct.pack(">BBH", flags, 126, len(payload)) + payload
    return struct.pack(">BBQ", flags, 127, len(payload)) + payload
