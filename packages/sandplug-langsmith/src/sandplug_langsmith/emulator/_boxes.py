"""The life of a sandbox, and the URLs of its ports."""

from __future__ import annotations

import asyncio
import dataclasses
import re
import secrets
import time
import uuid
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response

from sandplug.testing.emulation import Machine
from sandplug.testing.emulation.forwarding import forward
from sandplug.testing.emulation.rebooting import reboot

from . import _proxy
from ._replies import Refusal, View, page, timestamp
from ._snapshots import Snapshots
from ._volumes import Volumes
from ._workspace import Workspace

_GIB = 2**30
_NEVER = 14 * 86400
_NAME = re.compile(r"[a-z][a-z0-9-]{0,61}[a-z0-9]")


@dataclass
class _Box:
    view: View
    used: float = 0.0
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def idle_seconds(self) -> int:
        return self.view["idle_ttl_seconds"] or _NEVER

    @property
    def retention_seconds(self) -> int:
        return self.view["delete_after_stop_seconds"] or _NEVER


class Boxes:
    """`requests` maps the name of each sandbox to the create behind it."""

    def __init__(self, emulator: Workspace, snapshots: Snapshots, volumes: Volumes) -> None:
        self.requests: dict[str, View] = {}
        self._boxes: dict[str, _Box] = {}
        self._tokens: dict[str, tuple[str, int, float]] = {}
        self._emulator = emulator
        self._snapshots = snapshots
        self._volumes = volumes

    def added_headers(self, name: str, url: str) -> dict[str, str]:
        """What the proxy would add to the sandbox's request for this URL."""
        return _proxy.added_headers(self.requests[name].get("proxy_config", {}), url)

    def leave_idle(self, name: str, seconds: float) -> None:
        """As if that long had passed with no use of the sandbox."""
        box = self._boxes[name]
        machine = self._machine(box)
        box.used -= seconds
        machine.expires -= seconds
        if not machine.alive:
            machine.end()

    async def machine(self, request: Request, *statuses: str) -> Machine:
        box = await self._find(request.path_params["name"])
        if box.view["status"] not in statuses:
            raise Refusal(409, "Conflict", f"The sandbox is {box.view['status']}")
        return self._machine(box)

    async def awake(self, request: Request) -> Machine:
        """For the data plane, which counts as use and wakes a stopped sandbox."""
        box = await self._find(request.path_params["name"])
        if box.view["status"] not in ("ready", "stopped"):
            raise Refusal(400, "NotReady", f"The sandbox is {box.view['status']}")
        await self._use(box)
        return self._machine(box)

    async def create(self, request: Request) -> View:
        """It has no idempotency key: without a name, a repeat makes a second sandbox."""
        body = await request.json()
        defaults = {"idle_ttl_seconds": 600, "delete_after_stop_seconds": 0, "labels": {}}
        view = _checked({"name": f"box-{secrets.token_hex(6)}", **defaults, **body})
        name = view["name"]
        reference = body.get("snapshot") or body.get("snapshot_id") or "system/default"
        source, image = self._snapshots.ready(reference)
        image = dataclasses.replace(image, user=body.get("run_config", {}).get("user", image.user))
        if name in self._boxes:
            raise Refusal(409, "Conflict", f"The name {name} is in use")
        if len(self._emulator.machines.living()) >= self._emulator.most_sandboxes:
            raise Refusal(429, "QuotaExceeded", "The workspace's sandbox count limit is reached")
        volumes = self._volumes.attachable(body.get("volumes", []))
        proxy = _proxy.applied(body.get("proxy_config", {}), self._emulator.managed_hosts)
        view |= {
            "id": str(uuid.uuid4()),
            "status": "provisioning",
            "created_at": timestamp(time.time()),
            "snapshot_id": source["id"],
            "labels": source.get("labels", {}) | view["labels"],
            "proxy_config": _proxy.shown(proxy),
            "run_config": {"user": image.user},
            "volumes": [{"mount_path": at, "volume_name": each} for at, each in volumes.items()],
        }
        box = self._boxes[name] = _Box(view)
        self.requests[name] = body
        async with box.changing:
            machine = await asyncio.to_thread(
                self._emulator.machines.create,
                name,
                ttl=None,
                env=image.env | _proxy.variables(proxy),
                egress=proxy.get("access_control", {}).get("allow_list") or True,
                volumes=volumes,
                workdir=image.workdir or "/home/sandbox",
                snapshot=image.snapshot,
                user="root",
            )
            machine.surroundings["user"] = "root"
            machine.data |= {"image": image, "source": source["id"], "volumes": volumes}
        await self._boot(box)
        return view

    async def list(self, request: Request) -> View:
        views = []
        for name in list(self._boxes):
            try:
                views.append((await self._find(name)).view)
            except Refusal:
                continue
        return page(request, views, self._emulator.page_size)

    async def retrieve(self, request: Request) -> View:
        return (await self._find(request.path_params["name"])).view

    async def update(self, request: Request) -> View:
        """It takes effect at the next use or stop."""
        box = await self._find(request.path_params["name"])
        box.view |= _checked({**box.view, **await request.json()})
        return box.view

    async def delete(self, request: Request) -> View:
        box = await self._find(request.path_params["name"])
        async with box.changing:
            await asyncio.to_thread(self._machine(box).end)
        return {}

    async def start(self, request: Request) -> View:
        box = self._boxes[(await self.machine(request, "stopped", "failed")).id]
        await self._boot(box)
        return box.view

    async def stop(self, request: Request) -> View:
        box = self._boxes[(await self.machine(request, "ready")).id]
        async with box.changing:
            await self._stop(box, time.time())
        return {}

    async def capture(self, request: Request) -> View:
        machine = await self.machine(request, "ready")
        return await self._snapshots.capture(machine, await request.json())

    async def service_url(self, request: Request) -> View:
        name, body = (await self.machine(request, "ready", "stopped")).id, await request.json()
        token, expires = secrets.token_hex(16), time.time() + body.get("expires_in_seconds", 600)
        self._tokens[token] = name, body["port"], expires
        url = f"{self._emulator.url}/service/{name}/{body['port']}/"
        urls = {"service_url": url, "browser_url": f"{url}?token={token}"}
        return {**urls, "token": token, "expires_at": timestamp(expires)}

    async def serve(self, request: Request) -> Response:
        where, token = request.path_params, request.headers.get("x-langsmith-sandbox-service-token")
        name, port, expires = self._tokens.get(token or "", ("", 0, 0))
        if (name, port) != (where["name"], where["port"]) or expires < time.time():
            raise Refusal(401, "Unauthorized", "The service token is not valid")
        machine = await self.awake(request)
        return await forward(request, machine, port, where["path"])

    async def _find(self, name: str) -> _Box:
        """Also brings it up to date: it may have been stopped or deleted for lack of use."""
        if box := self._boxes.get(name):
            async with box.changing:
                if (machine := self._emulator.machines.get(name)) and machine.alive:
                    idle_at = box.used + box.idle_seconds
                    if box.view["status"] == "ready" and idle_at < time.time():
                        await self._stop(box, idle_at)
                    return box
                self._boxes.pop(name, None)
        raise Refusal(404, "NotFound", "Not found")

    def _machine(self, box: _Box) -> Machine:
        machine = self._emulator.machines.get(box.view["name"])
        assert machine
        return machine

    async def _boot(self, box: _Box) -> None:
        if not self._emulator.boots:
            box.view["status"] = "failed"  # It stays until it is deleted.
            raise Refusal(422, "CrashLoop", "The sandbox crashed while starting")
        box.view["dataplane_url"] = f"{self._emulator.url}/dataplane/{box.view['name']}"
        await self._use(box)

    async def _use(self, box: _Box) -> None:
        box.view["status"], box.used = "ready", time.time()
        machine, seconds = self._machine(box), box.idle_seconds + box.retention_seconds
        if (
            abs(box.used + seconds - machine.expires) > seconds / 100
        ):  # Spares most requests a call.
            await asyncio.to_thread(machine.extend, seconds)

    async def _stop(self, box: _Box, since: float) -> None:
        await asyncio.to_thread(self._machine(box).extend, _NEVER)
        machine = await asyncio.to_thread(reboot, self._emulator.machines, self._machine(box))
        box.view["status"] = "stopped"
        await asyncio.to_thread(machine.extend, max(since + box.retention_seconds - time.time(), 1))


def _checked(view: View) -> View:
    memory, cores = view.get("mem_bytes"), view.get("vcpus")
    idle, retention = view["idle_ttl_seconds"], view["delete_after_stop_seconds"]
    rules = {
        "A name is a DNS label": _NAME.fullmatch(view["name"]),
        "Times are multiples of 60": idle % 60 == retention % 60 == 0,
        "vcpus is a whole number": cores is None or isinstance(cores, int),
        "The most memory is 64 GiB": (memory or 4 * _GIB * (cores or 1)) <= 64 * _GIB,
        "A vCPU takes 2 to 6 GiB": not (memory and cores) or 2 <= memory / cores / _GIB <= 6,
    }
    for rule, holds in rules.items():
        if not holds:
            raise Refusal(400, "InvalidRequest", rule)
    return view
