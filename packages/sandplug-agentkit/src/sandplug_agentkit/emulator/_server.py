"""The base of the servers inside an emulated sandbox."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import ClassVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from ._state import Cloud, Json, Session


class Server:
    """`routes` maps a pattern for `METHOD /path` to a method, which also gets its groups."""

    routes: ClassVar[dict[str, str]]

    def __init__(self, cloud: Cloud, session: Session) -> None:
        self.cloud = cloud
        self.session = session

    @property
    def installed(self) -> bool:
        return True

    async def answer(self, request: Request, path: str) -> Response | None:
        """`None` if the route is not this server's."""
        for pattern, name in self.routes.items():
            if self.installed and (found := re.fullmatch(pattern, f"{request.method} {path}")):
                method: Callable[..., Awaitable[Response | Json]] = getattr(self, name)
                try:
                    reply = await method(request, *found.groups())
                except (KeyError, json.JSONDecodeError) as error:
                    detail = {"loc": ["body"], "msg": f"Field required: {error}", "type": "missing"}
                    return JSONResponse({"detail": [detail]}, 422)
                return reply if isinstance(reply, Response) else JSONResponse(reply)
        return None

    def event_stream(self, request: Request, events: AsyncIterator[Json]) -> Response:
        allowed = self.cloud.quirks.events_per_stream

        async def frames() -> AsyncIterator[bytes]:
            yield b": ping\r\n\r\n"
            count = 0
            async for event in events:
                frame = f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n".encode()
                if count == allowed or not self.session.machine.alive:
                    yield frame[: len(frame) // 2]
                    request.scope["drop"]()
                    return
                count += 1
                yield frame

        return StreamingResponse(frames(), media_type="text/event-stream")
