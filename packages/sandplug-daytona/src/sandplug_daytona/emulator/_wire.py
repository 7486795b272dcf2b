"""How the service words errors, times and pages."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

Json = dict[str, Any]


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, source: str = "DAYTONA_API") -> None:
        super().__init__(message)
        self.response = JSONResponse({"code": code, "message": message, "source": source}, status)


def route(line: str, handler: Callable[..., Awaitable[Any]], admit: Callable[..., Any]) -> Route:
    """`admit` checks the request's credential. A handler gives JSON, a response or nothing."""

    async def endpoint(request: Request) -> Response:
        admit(request)
        result = await handler(request)
        if result is None:
            return Response(status_code=204)
        return result if isinstance(result, Response) else JSONResponse(result)

    method, path = line.split()
    return Route(path, endpoint, methods=[method])


def bearer(request: HTTPConnection) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def page(request: Request, name: str, items: list[Json], size: int) -> Json:
    """`items` are oldest first. Pages are newest first."""
    cursor = request.query_params.get("cursor", "~")
    marked = [
        {**item, "cursor": item["created_at"] + item.get("id", "")} for item in reversed(items)
    ]
    rest = [item for item in marked if item["cursor"] < cursor]
    shown = rest[: min(size, int(request.query_params.get("limit", size)))]
    following = shown[-1]["cursor"] if len(shown) < len(rest) else None
    return {name: shown, "next_cursor": following, "total": len(items), "total_relation": "eq"}
