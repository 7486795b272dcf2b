"""One side of an HTTP/1.1 connection, and questions about its messages."""

from __future__ import annotations

from collections.abc import Iterable

import anyio
import h11
from anyio.abc import ByteReceiveStream, ByteStream

from .hiding import Headers
from .streams import PIECE_BYTES, receive_all_ready

MAX_HEAD_BYTES = 2**16

Head = h11.Request | h11.Response | h11.InformationalResponse


class Peer(ByteReceiveStream):
    """Our end of a connection. After a switch of protocols, `receive` gives the raw bytes."""

    def __init__(self, stream: ByteStream, role: type[h11.CLIENT | h11.SERVER]) -> None:
        self.stream = stream
        self._role = role
        self._http = h11.Connection(role, MAX_HEAD_BYTES)
        self._early = b""
        self.has_begun_response = False

    def restart(self) -> None:
        """Get ready for the next request. A new parser need not have seen the last body."""
        self._early = self._http.trailing_data[0] + self._early
        self._http = h11.Connection(self._role, MAX_HEAD_BYTES)
        self.has_begun_response = False

    def take_early(self, count: int) -> bytes:
        """After `restart`, up to `count` of the bytes that were read already."""
        data, self._early = self._early[:count], self._early[count:]
        return data

    async def receive(self, max_bytes: int = MAX_HEAD_BYTES) -> bytes:
        return self.take_early(max_bytes) or await receive_all_ready(self.stream, max_bytes)

    async def aclose(self) -> None:
        await anyio.aclose_forcefully(self.stream)

    async def next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            try:
                in_body = self._http.their_state is h11.SEND_BODY
                self._http.receive_data(
                    await self.receive(PIECE_BYTES if in_body else MAX_HEAD_BYTES)
                )
            except anyio.EndOfStream:
                self._http.receive_data(b"")
        return event

    async def send(self, event: h11.Event) -> None:
        data = self._http.send(event)
        self.has_begun_response |= isinstance(event, h11.Response)
        if data:
            await self.stream.send(data)


def header(head: Head, name: bytes) -> bytes | None:
    return next((value for key, value in head.headers if key == name), None)


def tokens(head: Head, name: bytes) -> list[bytes]:
    """The items of a header that is a list, in lower case."""
    values = b",".join(value for key, value in head.headers if key == name)
    return [item.strip() for item in values.lower().split(b",") if item.strip()]


def without(headers: Iterable[tuple[bytes, bytes]], *names: bytes) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def closes(head: Head) -> bool:
    return head.http_version < b"1.1" or b"close" in tokens(head, b"connection")


def body_length(request: h11.Request, response: h11.Response) -> int | None:
    """`None` if the body is chunked, or lasts until the connection closes."""
    if request.method == b"HEAD" or response.status_code in (204, 304):
        return 0
    length = header(response, b"content-length")
    return None if length is None or header(response, b"transfer-encoding") else int(length)
