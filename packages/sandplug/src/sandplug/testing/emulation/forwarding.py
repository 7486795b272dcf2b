"""Serves the URL of a sandbox's port from an HTTP emulator. It needs Starlette."""

from __future__ import annotations

import asyncio
import contextlib
import http.client
from collections.abc import Iterable
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from ._machines import Machine

__all__ = ["forward"]

_NOT_FORWARDED = {"host", "connection", "content-length", "transfer-encoding", "date", "server"}


async def forward(request: Request, machine: Machine, port: int, path: str) -> Response:
    """Pass a request on to `path` of a server in the sandbox. The caller checks the token."""
    body = await request.body()
    query = request.scope["query_string"].decode("latin-1")
    target = f"/{quote(path.removeprefix('/'))}?{query}".removesuffix("?")

    def relay() -> Response:
        address = machine.sandbox.endpoint(port).url.removeprefix("http://")
        with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as server:
            try:
                server.request(request.method, target, body, _passed(request.headers.items()))
                reply = server.getresponse()
                return Response(reply.read(), reply.status, _passed(reply.getheaders()))
            except (OSError, http.client.HTTPException):
                return Response(f"Nothing answers on port {port}.", 502)

    return await asyncio.to_thread(relay)


def _passed(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name: value for name, value in headers if name.lower() not in _NOT_FORWARDED}
