"""Registered images. None is fetched: a pulled one is only a record."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from starlette.requests import Request

from sandplug.testing.emulation import can_pull

from ._wire import Json, Refusal, page, timestamp

if TYPE_CHECKING:
    from ._server import DaytonaEmulator

_CONSTANT = {
    **dict.fromkeys(("default", "deprecated", "platform", "format_outdated"), False),
    "class": "linux",
    "format_version": 2,
    "region_id": "us",
    "region_ids": ["us"],
}


class Images:
    """An image is `building` until someone waits for it. Then its pull may fail."""

    def __init__(self, emulator: DaytonaEmulator) -> None:
        self._emulator = emulator
        self._all: dict[str, Json] = {}
        self.snapshots: dict[str, str] = {}

    def routes(self) -> dict[str, Callable[..., Any]]:
        return {
            "POST /images": self._pull,
            "GET /images/search": self._search,
            "GET /images/{id}": self._get,
            "DELETE /images/{id}": self._delete,
        }

    def find(self, name: str) -> Json:
        """By id or registered name, never by registry reference."""
        for image in self._all.values():
            if name in (image["id"], image["name"]):
                return image
        raise Refusal(404, "IMAGE_NOT_FOUND", f"Image {name} not found")

    def add(self, name: str | None, origin: str, **more: object) -> Json:
        if name and any(image["name"] == name for image in self._all.values()):
            raise Refusal(409, "IMAGE_NAME_TAKEN", f"The name {name} is taken")
        image_id, now = f"img_{secrets.token_hex(8)}", timestamp(time.time())
        self._all[image_id] = {
            **_CONSTANT,
            "id": image_id,
            "name": name,
            "origin": origin,
            "status": "building",
            "anonymous": not name,
            "retention": "permanent" if name else "idle",
            "created_at": now,
            "updated_at": now,
            **more,
        }
        return {"id": image_id, "status": "pending"}

    async def _pull(self, request: Request) -> Json:
        body = await request.json()
        if "source" not in body:
            raise Refusal(501, "NOT_SUPPORTED", "The emulator builds no Dockerfiles")
        return self.add(body.get("name"), "registry", source=body["source"])

    async def _get(self, request: Request) -> Json:
        image = self.find(request.path_params["id"])
        if request.query_params.get("wait"):
            reference = image.get("source", {}).get("ref", "")
            failed = {"status": "failed", "error": f"Could not pull {reference}"}
            image.update(failed if reference and not can_pull(reference) else {"status": "ready"})
        return image

    async def _search(self, request: Request) -> Json:
        anonymous = request.query_params.get("anonymous") == "true"
        found = [image for image in self._all.values() if image["anonymous"] == anonymous]
        return page(request, "images", found, self._emulator.page_size)

    async def _delete(self, request: Request) -> None:
        del self._all[self.find(request.path_params["id"])["id"]]
