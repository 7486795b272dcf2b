"""What an account keeps apart from devboxes: blueprints, network policies and snapshots."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from sandplug.testing.emulation import can_pull

if TYPE_CHECKING:
    from ._server import RunloopEmulator

View = dict[str, Any]

WORK_SECONDS = 0.03  # Nothing is ready at once, so a client that does not wait fails.
_POLICY_SWITCHES = "all agent_gateway devbox_to_devbox mcp_gateway runloop_mirrors"


class Account:
    """Each table maps ids to views."""

    def __init__(self, emulator: RunloopEmulator) -> None:
        self.blueprints: dict[str, View] = {}
        self.policies: dict[str, View] = {}
        self.snapshots: dict[str, View] = {}
        self._saved: dict[str, str] = {}
        self._emulator = emulator

    def page(self, request: Request, key: str, views: Mapping[str, View]) -> View:
        """Newest first. As on Runloop, `name` matches a part of a name."""
        query, found = request.query_params, list(views.values())[::-1]
        limit = int(query.get("limit", 20))
        if not 1 <= limit <= 5000:
            raise HTTPException(400, "limit must be from 1 to 5000")
        if "starting_after" in query:
            found = found[found.index(find(views, query["starting_after"])) + 1 :]
        found = [
            view
            for view in found
            if query.get("name", "") in (view.get("name") or "")
            and query.get("status") in (None, view.get("status"))
        ]
        limit = min(limit, self._emulator.page_size)
        return {key: found[:limit], "has_more": len(found) > limit}

    def check_source(self, body: View) -> str | None:
        """Check what a new devbox starts from, and return its `local` snapshot, if it has one."""
        if (
            sum(bool(body.get(key)) for key in ("blueprint_id", "blueprint_name", "snapshot_id"))
            > 1
        ):
            raise HTTPException(400, "Give only one of a blueprint and a snapshot")
        built = [view for view in self.blueprints.values() if view["status"] == "build_complete"]
        for key in ("id", "name"):
            if wanted := body.get(f"blueprint_{key}"):
                find({view[key]: view for view in built}, wanted)
        if policy := body["launch_parameters"].get("network_policy_id"):
            find(self.policies, policy)
        if not (snapshot := body.get("snapshot_id")):
            return None
        if find(self.snapshots, snapshot)["status"] != "complete":
            raise HTTPException(400, "The snapshot is in progress")
        return self._saved[snapshot]

    async def list_blueprints(self, request: Request) -> View:
        return self.page(request, "blueprints", self.blueprints)

    async def create_blueprint(self, request: Request) -> View:
        body = await request.json()
        view = _add(self.blueprints, "bpt", name=body["name"], parameters=body, state="created")
        fails = not can_pull(body["dockerfile"].removeprefix("FROM "))
        return passing(view, "building", "failed" if fails else "build_complete")

    async def get_blueprint(self, request: Request) -> View:
        return find(self.blueprints, request.path_params["id"])

    async def list_policies(self, request: Request) -> View:
        return self.page(request, "network_policies", self.policies)

    async def create_policy(self, request: Request) -> View:
        body = await request.json()
        egress: View = {f"allow_{name}": False for name in _POLICY_SWITCHES.split()}
        egress |= {"allowed_hostnames": [], "allowed_cidrs": []}
        egress |= {key: body[key] for key in egress if key in body}
        return _add(self.policies, "npo", name=body["name"], egress=egress)

    async def list_snapshots(self, request: Request) -> View:
        return self.page(request, "snapshots", self.snapshots)

    async def take_snapshot(self, request: Request) -> View:
        machine, body = await self._emulator.devboxes.running(request), await request.json()
        saved = await asyncio.to_thread(self._emulator.machines.snapshot, machine)
        metadata = body.get("metadata") or {}
        view = _add(self.snapshots, "snp", metadata=metadata, source_devbox_id=machine.id)
        self._saved[view["id"]] = saved
        return passing(view, "in_progress", "complete")

    async def snapshot_status(self, request: Request) -> View:
        view = find(self.snapshots, request.path_params["id"])
        return {"status": view["status"], "snapshot": view}

    async def delete_snapshot(self, request: Request) -> View:
        del self.snapshots[find(self.snapshots, request.path_params["id"])["id"]]
        return {}


def find(views: Mapping[str, View], wanted: str) -> View:
    if wanted not in views:
        raise HTTPException(404, f"{wanted} was not found")
    return views[wanted]


def passing(view: View, status: str, then: str) -> View:
    """Give it a status that soon turns into another, unless something else changes it first."""

    def move_on() -> None:
        if view["status"] == status:
            view["status"] = then

    view["status"] = status
    asyncio.get_running_loop().call_later(WORK_SECONDS, move_on)
    return view


def new_view(prefix: str, **fields: Any) -> View:
    identity = f"{prefix}_{secrets.token_hex(10)}"
    return {"id": identity, "create_time_ms": int(time.time() * 1000), **fields}


def _add(table: dict[str, View], prefix: str, **fields: Any) -> View:
    view = new_view(prefix, **fields)
    table[view["id"]] = view
    return view
