"""The shapes of LangSmith's replies."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

View = dict[str, Any]
WORK_SECONDS = 0.03  # Nothing is ready at once, so a client that does not wait fails.


class Refusal(Exception):
    def __init__(self, status: int, kind: str, message: str) -> None:
        self.status, self.kind, self.message = status, kind, message

    def response(self) -> Response:
        return JSONResponse({"detail": {"error": self.kind, "message": self.message}}, self.status)


def page(request: Request, views: Iterable[View], most: int) -> View:
    query = request.query_params
    found = [
        view
        for view in views
        if query.get("name_contains", "") in view["name"]
        and query.get("status") in (None, view["status"])
        and all(_has_label(view, label) for label in query.getlist("label"))
    ]
    size = min(int(query.get("page_size", 20)), most)
    pages = [found[start : start + size] for start in range(0, len(found), size)] or [[]]
    if len(pages) > 1:
        pages.insert(1, [])
    number = int(query.get("cursor", "0"))
    items = pages[number] if number < len(pages) else []
    return {"items": items, "next_cursor": str(number + 1) if number + 1 < len(pages) else None}


def timestamp(seconds: float) -> str:
    """With nanoseconds, as a server written in Go gives them."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


def _has_label(view: View, label: str) -> bool:
    name, equals, value = label.partition("=")
    labels = view.get("labels", {})
    return bool(labels.get(name) == value) if equals else name in labels
