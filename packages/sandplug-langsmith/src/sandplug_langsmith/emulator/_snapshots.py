"""Snapshots of sandboxes and of images."""

from __future__ import annotations

import asyncio
import dataclasses
import time
import uuid

from starlette.requests import Request

from sandplug.testing.emulation import Machine, can_pull
from sandplug.testing.emulation.building import Image

from ._replies import WORK_SECONDS, Refusal, View, page, timestamp
from ._workspace import Workspace


class Snapshots:
    """`views` maps ids to snapshots."""

    def __init__(self, emulator: Workspace) -> None:
        system = {"id": str(uuid.uuid4()), "name": "system/default", "status": "ready"}
        self.views: dict[str, View] = {system["id"]: system}
        self._images: dict[str, Image] = {}
        self._emulator = emulator

    def ready(self, reference: str) -> tuple[View, Image]:
        """A snapshot to start from, and its content."""
        view = self._find(reference)
        if view["status"] != "ready":
            raise Refusal(400, "InvalidRequest", f"Snapshot {reference} is {view['status']}")
        return view, self._images.get(view["id"], Image())

    async def capture(self, machine: Machine, body: View) -> View:
        """Save a sandbox's files, or export an image that was built in it."""
        if wanted := body.get("docker_image"):
            image = machine.data.get("images", {}).get(wanted)
        else:
            saved = await asyncio.to_thread(self._emulator.machines.snapshot, machine)
            image = dataclasses.replace(machine.data["image"], snapshot=saved)
        view = self._add(body, "ready" if image else "failed")
        self._images[view["id"]] = image
        return view

    async def build(self, request: Request) -> View:
        body = await request.json()
        return self._add(body, "ready" if can_pull(body["docker_image"]) else "failed")

    async def list(self, request: Request) -> View:
        return page(request, self.views.values(), self._emulator.page_size)

    async def retrieve(self, request: Request) -> View:
        return self._find(request.path_params["reference"])

    async def delete(self, request: Request) -> View:
        snapshot_id = self._find(request.path_params["reference"])["id"]
        if any(each.data.get("source") == snapshot_id for each in self._emulator.machines.living()):
            raise Refusal(409, "Conflict", "The snapshot is in use")
        del self.views[snapshot_id]
        return {}

    def _add(self, body: View, outcome: str) -> View:
        view = {**body, "id": str(uuid.uuid4()), "created_at": timestamp(time.time())}
        self.views[view["id"]] = view
        view["status"] = "building"
        end = {"status": outcome, "status_message": "no such image" if outcome == "failed" else ""}
        asyncio.get_running_loop().call_later(WORK_SECONDS, view.update, end)
        return view

    def _find(self, reference: str) -> View:
        """A name resolves only once its snapshot is ready: the harsher of two readings."""
        for view in reversed(self.views.values()):
            tagged = f"{view['name']}:{view.get('tag', 'latest')}"
            is_named = view["status"] == "ready" and tagged in (reference, f"{reference}:latest")
            if reference == view["id"] or is_named:
                return view
        raise Refusal(404, "NotFound", f"Snapshot {reference} was not found")
