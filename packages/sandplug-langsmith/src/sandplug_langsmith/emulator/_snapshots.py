"""Snapshots of sandboxes and of images."""

from __future__ import annotations

import asyncio
import time
import uuid
from typing import TYPE_CHECKING

from starlette.requests import Request

from sandplug.testing.emulation import can_pull

from ._replies import WORK_SECONDS, Refusal, View, page, timestamp

if TYPE_CHECKING:
    from ._server import LangSmithEmulator


class Snapshots:
    """`views` maps ids to snapshots."""

    def __init__(self, emulator: LangSmithEmulator) -> None:
        system = {"id": str(uuid.uuid4()), "name": "system/default", "status": "ready"}
        self.views: dict[str, View] = {system["id"]: system}
        self._saved: dict[str, str] = {}
        self._emulator = emulator

    def files_of(self, reference: str) -> str | None:
        """The `local` snapshot behind one that is ready. That of an image has none."""
        view = self._find(reference)
        if view["status"] != "ready":
            raise Refusal(400, "InvalidRequest", f"Snapshot {reference} is {view['status']}")
        return self._saved.get(view["id"])

    async def capture(self, request: Request) -> View:
        machine = await self._emulator.boxes.machine(request, "ready")
        saved = await asyncio.to_thread(self._emulator.machines.snapshot, machine)
        view = self._add(await request.json(), "ready")
        self._saved[view["id"]] = saved
        return view

    async def build(self, request: Request) -> View:
        body = await request.json()
        return self._add(body, "ready" if can_pull(body["docker_image"]) else "failed")

    async def list(self, request: Request) -> View:
        return page(request, self.views.values(), self._emulator.page_size)

    async def retrieve(self, request: Request) -> View:
        return self._find(request.path_params["reference"])

    async def delete(self, request: Request) -> View:
        del self.views[self._find(request.path_params["reference"])["id"]]
        return {}

    def _add(self, body: View, outcome: str) -> View:
        view = {**body, "id": str(uuid.uuid4()), "created_at": timestamp(time.time())}
        self.views[view["id"]] = view
        view["status"] = "building"
        end = {"status": outcome, "status_message": "no such image" * (outcome == "failed")}
        asyncio.get_running_loop().call_later(WORK_SECONDS, view.update, end)
        return view

    def _find(self, reference: str) -> View:
        for view in reversed(self.views.values()):
            tagged = f"{view['name']}:{view.get('tag', 'latest')}"
            if reference == view["id"] or tagged in (reference, f"{reference}:latest"):
                return view
        raise Refusal(404, "NotFound", f"Snapshot {reference} was not found")
