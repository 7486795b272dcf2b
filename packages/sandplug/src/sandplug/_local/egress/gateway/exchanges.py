"""Carries the HTTP requests of one connection, and checks the host of each.

Every request is parsed and written anew, so the server sees the very requests that were checked.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import h11
from anyio.abc import ByteStream
from anyio.lowlevel import checkpoint

from . import frames, streams
from .dialing import Upstream
from .hiding import Headers, Hiding, Inflater, Scrubber, scrub
from .messages import Peer, body_length, closes, header, tokens, without
from .refusals import Refused
from .streams import BROKEN

ResponseT = TypeVar("ResponseT", h11.Response, h11.InformationalResponse)

_ABSOLUTE_TARGET = re.compile(rb"https?://([^/?#]*)(.*)", re.I)


class Exchanges:
    """The sandbox's connection, and the one to the server that its first request opens.

    Args:
        authority: The host and port that were dialled, for a request that names none.
        check_host: Raises `Refused` if a request names a host that it may not.
        hiding: Set if the host may know a hidden value.
    """

    def __init__(
        self,
        client: ByteStream,
        authority: str,
        *,
        check_host: Callable[[str], None],
        dial: Callable[[], Awaitable[Upstream]],
        hiding: Hiding | None,
    ) -> None:
        self._client = Peer(client, h11.SERVER)
        self._authority = authority.encode()
        self._check_host = check_host
        self._dial = dial
        self._hiding = hiding
        self._server: Peer | None = None
        self._proxy_headers: Headers | None = None
        self._forms: frozenset[bytes] = frozenset()
        self._is_reusable = True

    async def serve(self) -> None:
        """Returns at a proper end. After an error, the caller has to reset the connection."""
        request = None
        try:
            while self._is_reusable:
                request = None
                if not (request := await self._next_request()):
                    break
                await self._exchange(request)
        except* Refused as refusals:
            await self._refuse(request, _first(refusals))
        finally:
            if self._server:
                await self._server.aclose()

    async def _next_request(self) -> h11.Request | None:
        """`None` once either side has closed, so the client learns of an idle server's leaving."""

        async def watch(server: Peer) -> None:
            with contextlib.suppress(*BROKEN):
                await server.receive()
            either.cancel_scope.cancel()

        event = None
        async with anyio.create_task_group() as either:
            if self._server:
                either.start_soon(watch, self._server)
            event = await self._from_client()
            either.cancel_scope.cancel()
        return event if isinstance(event, h11.Request) else None

    async def _exchange(self, request: h11.Request) -> None:
        target, headers = self._checked(request)
        if not (server := self._server):
            upstream = await self._dial()
            server = self._server = Peer(upstream.stream, h11.CLIENT)
            self._proxy_headers = upstream.proxy_headers
        if self._proxy_headers is not None:
            # The proxy goes by the target, so that has to be what the sandbox dialled.
            target = b"http://" + self._authority.removesuffix(b":80") + target.lstrip(b"*")
            headers = without(headers, b"proxy-authorization") + self._proxy_headers
        await server.send(h11.Request(method=request.method, target=target, headers=headers))
        async with anyio.create_task_group() as both:
            both.start_soon(self._pass_request_body, server)
            switched = await self._pass_response(request, server)
            if not self._is_reusable:
                both.cancel_scope.cancel()
        self._client.restart()
        server.restart()
        if switched:
            self._is_reusable = False
            await self._pass_raw(server)

    def _checked(self, request: h11.Request) -> tuple[bytes, Headers]:
        if request.method == b"CONNECT":
            raise Refused("a tunnel through an allowed host could lead anywhere")
        if header(request, b"transfer-encoding") and header(request, b"content-length"):
            raise Refused("the request has both a length and chunks", 400)
        target, headers = request.target, request.headers.raw_items()
        if absolute := _ABSOLUTE_TARGET.fullmatch(target):
            self._check_host(absolute[1].decode("latin-1"))
            target = b"/" + absolute[2].removeprefix(b"/")
        elif not target.startswith(b"/") and target != b"*":
            raise Refused("the request's target is not a path", 400)
        if (host := header(request, b"host")) is None:
            headers.append((b"Host", self._authority))
        else:
            self._check_host(host.decode("latin-1"))
        if tokens(request, b"upgrade") == [b"h2c"] or (
            self._hiding and tokens(request, b"upgrade") != [b"websocket"]
        ):
            # The requests that would follow could be neither checked nor scrubbed.
            headers = without(headers, b"upgrade", b"http2-settings")
        if self._hiding:
            headers = without(headers, b"accept-encoding", b"sec-websocket-extensions")
            headers, self._forms = self._hiding.reveal(headers)
            headers.append((b"Accept-Encoding", b"identity"))
        return target, headers

    async def _from_client(self) -> object:
        try:
            return await self._client.next_event()
        except h11.RemoteProtocolError as error:
            is_too_long = error.error_status_hint == 431
            reason = "its head is over 64 KiB" if is_too_long else "it is malformed"
            raise Refused(
                f"cannot pass on the request: {reason}", error.error_status_hint
            ) from None

    async def _from_server(self, server: Peer) -> object:
        try:
            return await server.next_event()
        except (h11.RemoteProtocolError, *BROKEN):
            # The parser's own message quotes the response, and so perhaps a hidden value.
            raise Refused("the server's response is malformed or was cut short", 502) from None

    async def _pass_request_body(self, server: Peer) -> None:
        while isinstance(event := await self._from_client(), h11.Data | h11.EndOfMessage):
            is_last = isinstance(event, h11.EndOfMessage)
            if isinstance(event, h11.EndOfMessage):
                event = h11.EndOfMessage(headers=without(event.headers.raw_items(), b"host"))
            try:
                await server.send(event)
            except BROKEN:  # It takes no more, but may have said why.
                self._is_reusable = False
                return
            if is_last:
                return

    async def _pass_response(self, request: h11.Request, server: Peer) -> bool:
        """Whether the server has switched to another protocol."""
        while isinstance(response := await self._from_server(server), h11.InformationalResponse):
            if request.http_version >= b"1.1":
                await self._client.send(self._rewritten(response, response.headers.raw_items()))
            if response.status_code == 101:
                return True
        if not isinstance(response, h11.Response):
            raise Refused("the server closed the connection without a response", 502)

        headers, length = response.headers.raw_items(), body_length(request, response)
        is_open_ended = length is None and not header(response, b"transfer-encoding")
        if is_open_ended or closes(request) or closes(response):
            self._is_reusable = False
            headers = [*without(headers, b"connection", b"keep-alive"), (b"Connection", b"close")]
        encodings = [each for each in tokens(response, b"content-encoding") if each != b"identity"]
        inflater = Inflater(encodings) if self._hiding and encodings and length != 0 else None
        if inflater:
            headers = without(headers, b"content-encoding", b"content-length")
        await self._client.send(self._rewritten(response, headers))

        if length and not self._hiding:  # There is nothing to look at, so the kernel can copy.
            server.restart()
            await self._client.stream.send(early := server.take_early(length))
            await streams.copy(server.stream, self._client.stream, length - len(early))
        else:
            await self._pass_response_body(request, server, inflater)
        return False

    async def _pass_response_body(
        self, request: h11.Request, server: Peer, inflater: Inflater | None
    ) -> None:
        scrubber = Scrubber(self._forms)
        while isinstance(event := await self._from_server(server), h11.Data):
            for piece in inflater.feed(event.data) if inflater else [event.data]:
                await self._pass_data(scrubber.feed(piece) if self._forms else piece)
        if not isinstance(event, h11.EndOfMessage) or (inflater and not inflater.is_complete):
            raise Refused("the server's response was cut short", 502)
        await self._pass_data(scrubber.feed(b"", last=True))
        trailers = event.headers.raw_items() if request.http_version >= b"1.1" else []
        await self._client.send(h11.EndOfMessage(headers=self._scrubbed(trailers)))

    async def _pass_data(self, data: bytes) -> None:
        await checkpoint()  # One small read can unpack to many pieces.
        if data:  # An empty chunk would end the body.
            await self._client.send(h11.Data(data=data))

    async def _pass_raw(self, server: Peer) -> None:
        async def upward() -> None:
            with contextlib.suppress(*BROKEN):
                while True:
                    await server.stream.send(await self._client.receive())
            both.cancel_scope.cancel()

        async with anyio.create_task_group() as both:
            both.start_soon(upward)
            if self._hiding:
                await frames.copy_scrubbed(server, self._client.stream, self._forms)
            else:
                async for data in server:
                    await self._client.stream.send(data)
            both.cancel_scope.cancel()

    def _rewritten(self, response: ResponseT, headers: Headers) -> ResponseT:
        return type(response)(
            status_code=response.status_code,
            reason=scrub(response.reason, self._forms),
            headers=self._scrubbed(headers),
        )

    def _scrubbed(self, headers: Headers) -> Headers:
        if not self._forms:
            return headers
        return [(scrub(name, self._forms), scrub(value, self._forms)) for name, value in headers]

    async def _refuse(self, request: h11.Request | None, refusal: Refused) -> None:
        """The reason goes into the status line too, which is all that many clients show."""
        if self._client.has_begun_response:
            raise ConnectionAbortedError from refusal
        text = f"sandplug: {refusal}".encode("ascii", "replace")
        fields = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % (len(text) + 1))]
        fields.append((b"Connection", b"close"))
        await self._client.send(
            h11.Response(status_code=refusal.status, reason=text, headers=fields)
        )
        if not request or request.method != b"HEAD":
            await self._client.send(h11.Data(data=text + b"\n"))


def _first(group: BaseExceptionGroup[Refused]) -> Refused:
    error = group.exceptions[0]
    return _first(error) if isinstance(error, BaseExceptionGroup) else error
