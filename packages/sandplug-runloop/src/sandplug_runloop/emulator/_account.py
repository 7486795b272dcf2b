"""What an account keeps apart from devboxes: blueprints, objects, policies and snapshots."""

from __future__ import annotations

import asyncio
import dataclasses
import secrets
import time
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from sandplug.testing.emulation import Machine
from sandplug.testing.emulation.building import BuildFailed, Image, build

from ._settings import Settings

View = dict[str, Any]

WORK_SECONDS = 0.03  # Nothing is ready at once, so a client that does not wait fails.
_POLICY_SWITCHES = "all agent_gateway devbox_to_devbox mcp_gateway runloop_mirrors"


class Account:
    """Each table maps ids to views."""

    def __init__(self, emulator: Settings) -> None:
        self.blueprints: dict[str, View] = {}
        self.policies: dict[str, View] = {}
        self.snapshots: dict[str, View] = {}
        self.objects: dict[str, View] = {}
        self._contents: dict[str, bytes] = {}
        self._images: dict[str, Image] = {}
        self._logs: dict[str, str] = {}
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

    def check_source(self, body: View) -> Image:
        """What a new devbox starts from."""
        if (
            sum(bool(body.get(key)) for key in ("blueprint_id", "blueprint_name", "snapshot_id"))
            > 1
        ):
            raise HTTPException(400, "Give only one of a blueprint and a snapshot")
        built = [view for view in self.blueprints.values() if view["status"] == "build_complete"]
        for key in ("id", "name"):
            if wanted := body.get(f"blueprint_{key}"):
                return self._images[find({view[key]: view for view in built}, wanted)["id"]]
        if not (snapshot := body.get("snapshot_id")):
            return Image()
        if find(self.snapshots, snapshot)["status"] != "complete":
            raise HTTPException(400, "The snapshot is in progress")
        return self._images[snapshot]

    def egress(self, policy_id: str | None) -> bool | list[str]:
        if not policy_id:
            return True
        rules = find(self.policies, policy_id)["egress"]
        ranges = [each["cidr"] for each in rules["allowed_cidrs"]]
        return rules["allow_all"] or [*rules["allowed_hostnames"], *ranges]

    async def list_blueprints(self, request: Request) -> View:
        return self.page(request, "blueprints", self.blueprints)

    async def create_blueprint(self, request: Request) -> View:
        body = await request.json()
        context = b""
        if given := body.get("build_context"):
            if find(self.objects, given["object_id"])["state"] != "READ_ONLY":
                raise HTTPException(400, "The build context is not complete")
            context = self._contents[given["object_id"]]
        view = new_view("bpt", name=body["name"], parameters=body, state="created")
        try:
            steps = (self._emulator.machines, body["dockerfile"], context)
            self._images[view["id"]] = await asyncio.to_thread(build, *steps)
        except BuildFailed as log:
            self._logs[view["id"]] = str(log)
        self.blueprints[view["id"]] = view
        return passing(view, "building", "failed" if view["id"] in self._logs else "build_complete")

    async def get_blueprint(self, request: Request) -> View:
        return find(self.blueprints, request.path_params["id"])

    async def blueprint_logs(self, request: Request) -> View:
        lines = self._logs.get((await self.get_blueprint(request))["id"], "").splitlines()
        return {"logs": [{"level": "INFO", "message": line} for line in lines]}

    async def delete_blueprint(self, request: Request) -> View:
        del self.blueprints[(await self.get_blueprint(request))["id"]]
        return {}

    async def create_object(self, request: Request) -> View:
        view = _add(self.objects, "obj", **await request.json(), state="UPLOADING")
        return {**view, "upload_url": f"{self._emulator.url}/storage/{view['id']}"}

    async def store(self, request: Request) -> Response:
        """As a signed URL does, it refuses another credential, and content of unknown length."""
        if "authorization" in request.headers or "content-length" not in request.headers:
            raise HTTPException(400, "The upload does not match its signature")
        self._contents[find(self.objects, request.path_params["id"])["id"]] = await request.body()
        return Response()

    async def complete_object(self, request: Request) -> View:
        view = find(self.objects, request.path_params["id"])
        view["state"] = "READ_ONLY" if view["id"] in self._contents else "ERROR"
        return view

    async def delete_object(self, request: Request) -> View:
        self._contents.pop(request.path_params["id"], None)
        return self.objects.pop(find(self.objects, request.path_params["id"])["id"])

    async def get_policy(self, request: Request) -> View:
        return find(self.policies, request.path_params["id"])

    async def delete_policy(self, request: Request) -> View:
        """The API does not say whether one in use can go, so here it cannot."""
        policy_id = (await self.get_policy(request))["id"]
        if any(each.data.get("policy") == policy_id for each in self._emulator.machines.living()):
            raise HTTPException(400, "The policy is in use")
        return self.policies.pop(policy_id)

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

    async def take_snapshot(self, machine: Machine, body: View) -> View:
        saved = await asyncio.to_thread(self._emulator.machines.snapshot, machine)
        metadata = body.get("metadata") or {}
        view = _add(self.snapshots, "snp", metadata=metadata, source_devbox_id=machine.id)
        self._images[view["id"]] = dataclasses.replace(machine.data["image"], snapshot=saved)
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
