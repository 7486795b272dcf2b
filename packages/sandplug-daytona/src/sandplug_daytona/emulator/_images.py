"""Registered images. A pulled one is only a record, and a Dockerfile is really built."""

from __future__ import annotations

import asyncio
import hashlib
import io
import secrets
import tarfile
import time
from collections.abc import Callable
from typing import Any

from starlette.requests import Request

from sandplug.testing.emulation import can_pull
from sandplug.testing.emulation.building import BuildFailed, build

from ._service import Service
from ._wire import Json, Refusal, page, timestamp

_REGION_GROUPS = ("earth", "europe")
_CONSTANT = {
    **dict.fromkeys(("default", "deprecated", "platform", "format_outdated"), False),
    "class": "linux",
    "format_version": 2,
    "region_id": "us",
    "region_ids": ["us"],
}


class Images:
    """An image is `building` until someone waits for it. Then its pull or build may fail.

    Attributes:
        contents: By image, the arguments of `Machines.create` that give a machine its content.
    """

    def __init__(self, emulator: Service) -> None:
        self._emulator = emulator
        self._all: dict[str, Json] = {}
        self._contexts: dict[str, Json] = {}
        self.contents: dict[str, Json] = {}

    def routes(self) -> dict[str, Callable[..., Any]]:
        return {
            "POST /images": self._create,
            "POST /build-contexts": self._open_context,
            "POST /build-contexts/{id}/complete": self._complete_context,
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

    async def receive_context(self, request: Request) -> None:
        self._contexts[request.path_params["id"]]["archive"] = await request.body()

    async def _open_context(self, request: Request) -> Json:
        body = await request.json()
        _check_region(body)
        upload_id = "ctx_" + hashlib.sha256(repr(sorted(body.items())).encode()).hexdigest()[:16]
        context = self._contexts.setdefault(upload_id, {**body, "state": "pending"})
        url = f"{self._emulator.url}/storage/{upload_id}"
        parts = [{"part_number": 1, "bytes": body["bytes"], "url": url}]
        region = body.get("region_id", "us")
        return {"id": upload_id, "region_id": region, "state": context["state"], "parts": parts}

    async def _complete_context(self, request: Request) -> None:
        context = self._contexts[request.path_params["id"]]
        if hashlib.sha256(context.get("archive", b"")).hexdigest() != context["sha256"]:
            raise Refusal(400, "BAD_REQUEST", "The archive does not match its digest")
        context["state"] = "ready"

    async def _create(self, request: Request) -> Json:
        body = await request.json()
        _check_region(body)
        if "source" in body:
            return self.add(body.get("name"), "registry", source=body["source"])
        upload_id = body.get("context_upload_id")
        if self._contexts.get(upload_id, {}).get("state") != "ready":
            raise Refusal(400, "BAD_REQUEST", "The emulator builds only from an uploaded context")
        for image in self._all.values():
            if image.get("upload") == upload_id and image["status"] != "failed":
                return {"id": image["id"], "status": image["status"]}
        return self.add(body.get("name"), "dockerfile", upload=upload_id)

    async def _get(self, request: Request) -> Json:
        image = self.find(request.path_params["id"])
        if request.query_params.get("wait") and image["status"] == "building":
            try:
                await asyncio.to_thread(self._finish, image)
                image["status"] = "ready"
            except BuildFailed as error:
                image.update(status="failed", error=str(error))
        return image

    def _finish(self, image: Json) -> None:
        if "source" in image and not can_pull(image["source"]["ref"]):
            raise BuildFailed(f"Could not pull {image['source']['ref']}")
        if context := self._contexts.get(image.get("upload", "")):
            with tarfile.open(fileobj=io.BytesIO(context["archive"])) as archive:
                file = archive.extractfile(context["dockerfile"])
                text = file.read().decode("utf-8-sig").replace("\r\n", "\n") if file else ""
            self._emulator.builds += 1
            built = build(self._emulator.machines, text, context["archive"])
            content = {"snapshot": built.snapshot, "env": built.env, "workdir": built.workdir}
            self.contents[image["id"]] = content

    async def _search(self, request: Request) -> Json:
        anonymous = request.query_params.get("anonymous") == "true"
        found = [image for image in self._all.values() if image["anonymous"] == anonymous]
        return page(request, "images", found, self._emulator.page_size)

    async def _delete(self, request: Request) -> None:
        image_id = self.find(request.path_params["id"])["id"]
        since = time.time() - self._emulator.lag_seconds
        for machine in self._emulator.made:
            if machine.data["image"].get("id") == image_id and machine.expires > since:
                raise Refusal(409, "CONFLICT", "The image is used by a sandbox")
        del self._all[image_id]


def _check_region(body: Json) -> None:
    if body.get("region_id") in _REGION_GROUPS:
        raise Refusal(400, "BAD_REQUEST", "An image needs a region that is not a group")
