"""Volumes. A sandbox that attaches one has it to itself."""

from __future__ import annotations

import asyncio
import uuid

from starlette.requests import Request

from ._replies import WORK_SECONDS, Refusal, View
from ._workspace import Workspace

_MOST_ATTACHED = 4


class Volumes:
    """`views` maps names to volumes."""

    def __init__(self, emulator: Workspace) -> None:
        self.views: dict[str, View] = {}
        self._emulator = emulator

    def attachable(self, wanted: list[View]) -> dict[str, str]:
        """The names by path, for `Machines.create`."""
        if len(wanted) > _MOST_ATTACHED:
            raise Refusal(400, "InvalidRequest", "A sandbox has at most four volumes")
        living = self._emulator.machines.living()
        taken = {name for machine in living for name in machine.data.get("volumes", {}).values()}
        for name in (each["volume"] for each in wanted):
            if self._find(name)["status"] != "ready":
                raise Refusal(400, "InvalidRequest", f"Volume {name} is not ready")
            if name in taken:
                raise Refusal(409, "Conflict", f"Volume {name} is attached to another sandbox")
        return {each["mount_path"]: each["volume"] for each in wanted}

    async def create(self, request: Request) -> View:
        body = await request.json()
        if not self._emulator.has_volumes:
            raise Refusal(404, "NotFound", "Not found")
        if body["name"] in self.views:
            raise Refusal(409, "Conflict", f"The name {body['name']} is in use")
        view = self.views[body["name"]] = {**body, "id": str(uuid.uuid4()), "status": "creating"}
        asyncio.get_running_loop().call_later(WORK_SECONDS, view.update, {"status": "ready"})
        return view

    async def retrieve(self, request: Request) -> View:
        return self._find(request.path_params["name"])

    def _find(self, name: str) -> View:
        if name not in self.views or not self._emulator.has_volumes:
            raise Refusal(404, "NotFound", f"Volume {name} was not found")
        return self.views[name]
