"""The API's sandbox routes."""

from __future__ import annotations

import asyncio
import json
import secrets
import time
from collections.abc import Callable
from typing import Any

from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response

from sandplug.testing.emulation import Machine, open_gate

from ._images import Images
from ._service import Service
from ._stores import Stores
from ._wire import Json, Refusal, page, timestamp

_DEFAULT_TTL = 300
_PAUSED_TTL = 30 * 86400  # That the timeout fires during a pause is not confirmed.
_RESERVED_PORTS = (2280, 2281, 22220)
_CHANGES = {
    "pause": (("running",), "paused"),
    "stop": (("running", "paused"), "stopped"),
    "resume": (("paused",), "running"),
    "start": (("stopped", "paused"), "running"),
}


def status_of(machine: Machine) -> str:
    if not machine.alive:
        return "deleted"
    status: str = machine.data["status"]
    return "booting" if time.time() < machine.data["ready"] else status


class Sandboxes:
    """`Machine.data` has the create request as `body`, and the image's record as `image`."""

    def __init__(self, emulator: Service, images: Images, stores: Stores) -> None:
        self._emulator = emulator
        self._images = images
        self._stores = stores
        self._made = emulator.made
        self._creating = asyncio.Lock()

    def routes(self) -> dict[str, Callable[..., Any]]:
        return {
            "POST /sandboxes": self._create,
            "POST /sandboxes/gpu": self._create,
            "GET /sandboxes/search": self._search,
            "GET /sandboxes/batch-wait": self._wait,
            "GET /sandboxes/{id}": self._get,
            "DELETE /sandboxes/{id}": self._delete,
            "PATCH /sandboxes/{id}/lifecycle-policy": self._set_policy,
            "POST /sandboxes/{id}/access-token": self._mint,
            "PUT /sandboxes/{id}/labels": self._set_labels,
            "GET /sandboxes/{id}/network-policy": self._network_policy,
            "GET /sandboxes/{id}/secrets": self._secrets,
            "POST /sandboxes/{id}/fork": self._fork,
            "POST /sandboxes/{id}/images": self._capture,
            "GET /sandboxes/{id}/ports/{port:int}": self._port,
            "PUT /sandboxes/{id}/ports/{port:int}": self._expose,
            "POST /sandboxes/{id}/{change}": self._change,
        }

    def find(self, request: HTTPConnection, *allowed: str) -> Machine:
        """A deleted sandbox is still found. With `allowed`, any other status is a conflict."""
        machine = self._emulator.machines.get(request.path_params["id"])
        if not machine:
            raise Refusal(404, "NOT_FOUND", f"Sandbox {request.path_params['id']} not found")
        if allowed and status_of(machine) not in allowed:
            raise Refusal(409, "CONFLICT", f"The sandbox is {status_of(machine)}")
        return machine

    async def _create(self, request: Request) -> Json:
        body, key = await request.json(), request.headers.get("idempotency-key")
        async with self._creating:
            machine = next((m for m in self._made if m.alive and m.data["key"] == key), None)
            if machine and machine.data["body"] != body:
                raise Refusal(409, "CONFLICT", "The key was used with other arguments")
            if not machine:
                image = self._images.find(body["image"]) if "image" in body else {}
                content = self._images.contents.get(image.get("id", ""), {})
                machine = await self._boot(body, key, image, content)
        token = self._token(machine, "toolbox")
        return {
            **self._describe(machine),
            "access_token": token["access_token"],
            "wait_cap_seconds": body["wait_seconds"],
            "access_token_expires_at": token["expires_at"],
        }

    async def _fork(self, request: Request) -> Json:
        """The harsh reading: it has the default lifetime, and maybe its parent's labels."""
        source, key = self.find(request, "running"), request.headers["idempotency-key"]
        body, name = source.data["body"], (await request.json()).get("name", f"{source.id}-fork")
        if not body.get("persistent") or body.get("volumes"):
            raise Refusal(409, "CONFLICT", "Only a persistent sandbox without volumes can fork")
        async with self._creating:
            machine = next((m for m in self._made if m.alive and m.data["key"] == key), None)
            if not machine:
                labels = source.data["labels"] if self._emulator.forks_keep_labels else {}
                body = {**body, "name": name, "labels": labels, "lifecycle_policy": {}}
                snapshot = await asyncio.to_thread(self._emulator.machines.snapshot, source)
                content = {**source.data["content"], "snapshot": snapshot}
                machine = await self._boot(body, key, source.data["image"], content)
        proxy = {"toolbox_proxy_url": f"{self._emulator.url}/toolbox"}
        return {"id": machine.id, "forked_from": source.id, "status": "pending", **proxy}

    async def _boot(self, body: Json, key: str | None, image: Json, content: Json) -> Machine:
        emulator = self._emulator
        if image and image["status"] != "ready":
            raise Refusal(409, "IMAGE_NOT_READY", "The image is not ready")
        if any(name.startswith("DAYTONA_") for name in body.get("env", ())):
            raise Refusal(400, "BAD_REQUEST", "Names that start with DAYTONA_ are reserved")
        if body.get("gpu_type") not in (None, "h100", "gb10"):
            raise Refusal(400, "BAD_REQUEST", f"Unknown GPU type {body['gpu_type']}")
        if len(emulator.machines.living()) >= emulator.quota:
            raise Refusal(429, "LIMIT_EXCEEDED", "The limit max_concurrent_sandboxes is reached")
        policy = {"timeout_seconds": _DEFAULT_TTL, **body.get("lifecycle_policy", {})}
        policy.setdefault("on_timeout", "pause" if body.get("persistent") else "delete")
        policy["timeout_seconds"] = min(policy["timeout_seconds"], emulator.longest_ttl)
        stand_ins, variables = self._stores.attach_secrets(body.get("secrets", ()))
        content = {**content, "env": {**content.get("env", {}), **body.get("env", {}), **variables}}
        machine = await asyncio.to_thread(
            emulator.machines.create,
            f"sbx_{secrets.token_hex(8)}",
            ttl=policy["timeout_seconds"] if policy["on_timeout"] == "delete" else None,
            user="root",
            egress=_egress(body.get("network_policy") or {}),
            volumes=self._stores.mount_volumes(body.get("volumes", ())),
            **content,
        )
        machine.data.update(content=content, labels=body.get("labels", {}), stand_ins=stand_ins)
        machine.data["deadline"] = machine.expires
        machine.data.update(body=body, key=key, image=image, policy=policy, tokens={}, ports={})
        machine.data.update(error=emulator.boot_error, ready=time.time() + emulator.boot_seconds)
        machine.data["status"] = "failed" if emulator.boot_error else "running"
        if policy.get("on_idle_timeout") == "delete":
            machine.end_when_idle(max(policy["idle_expiry_seconds"], 60))
        self._made.append(machine)
        return machine

    async def _get(self, request: Request) -> Json:
        return self._describe(self.find(request))

    async def _wait(self, request: Request) -> Json:
        """Answers at once, as when the hold runs out. An id that is left out counts as deleted."""
        wanted = ",".join(request.query_params.getlist("ids")).split(",")
        return {"sandboxes": [self._describe(m) for m in self._made if m.alive and m.id in wanted]}

    async def _search(self, request: Request) -> Json:
        labels = json.loads(request.query_params.get("labels", "{}")).items()
        prefix = request.query_params.get("name_prefix", "")
        then = time.time() - self._emulator.lag_seconds
        found = [
            {**self._describe(machine), **({} if machine.alive else {"status": "running"})}
            for machine in self._made
            if machine.created <= then < machine.expires
            and labels <= machine.data["labels"].items()
            and machine.data["body"].get("name", machine.id).startswith(prefix)
        ]
        return page(request, "sandboxes", found, self._emulator.page_size)

    async def _delete(self, request: Request) -> None:
        machine = self.find(request)
        if not machine.alive:
            raise Refusal(404, "NOT_FOUND", f"Sandbox {machine.id} not found")
        await asyncio.to_thread(machine.end)

    async def _change(self, request: Request) -> None:
        if request.path_params["change"] not in _CHANGES:
            raise Refusal(501, "NOT_SUPPORTED", "The emulator does not have this route")
        allowed, status = _CHANGES[request.path_params["change"]]
        machine = self.find(request, *allowed)
        if not machine.data["body"].get("persistent"):
            raise Refusal(409, "CONFLICT", "The sandbox is not persistent")
        if status == "paused" and machine.data["body"].get("volumes"):
            raise Refusal(409, "CONFLICT", "A sandbox with volumes cannot pause")
        machine.data["status"] = status
        await _restart_clock(machine)

    async def _set_policy(self, request: Request) -> Json:
        machine, body = self.find(request, "running", "paused", "stopped"), await request.json()
        machine.data["policy"].update(body)
        if "timeout_seconds" in body:
            seconds = min(body["timeout_seconds"], self._emulator.longest_ttl)
            machine.data["policy"]["timeout_seconds"] = seconds
            await _restart_clock(machine)
        return {"id": machine.id, "lifecycle_policy": self._describe(machine)["lifecycle_policy"]}

    async def _set_labels(self, request: Request) -> Json:
        machine = self.find(request, "booting", "running", "paused", "stopped")
        machine.data["labels"] = (await request.json())["labels"]
        return {"id": machine.id, "labels": machine.data["labels"]}

    async def _network_policy(self, request: Request) -> Response:
        policy = self.find(request).data["body"].get("network_policy")
        return _revision({"desired": policy and {"version": 2, "allow_cidrs": [], **policy}})

    async def _secrets(self, request: Request) -> Response:
        bindings = self.find(request).data["body"].get("secrets", [])
        return _revision({"secrets": [each["name"] for each in bindings], "bindings": bindings})

    async def _capture(self, request: Request) -> Json:
        machine, body = self.find(request, "running"), await request.json()
        snapshot = await asyncio.to_thread(self._emulator.machines.snapshot, machine)
        operation = self._images.add(body.get("name"), "capture")
        self._images.contents[operation["id"]] = {"snapshot": snapshot}
        return operation

    async def _mint(self, request: Request) -> Json:
        machine, body = self.find(request), await request.json()
        return self._token(machine, body["ports"][0] if body.get("ports") else "toolbox")

    async def _port(self, request: Request) -> Json:
        exposed: Json | None = self.find(request).data["ports"].get(request.path_params["port"])
        if not exposed:
            raise Refusal(404, "NOT_FOUND", "The port is not exposed")
        return exposed

    async def _expose(self, request: Request) -> Json:
        machine, port = self.find(request, "running"), request.path_params["port"]
        if port in _RESERVED_PORTS:
            raise Refusal(400, "BAD_REQUEST", f"Port {port} is reserved")
        token = self._token(machine, port)["access_token"]
        url = await open_gate(machine, port, "X-Daytona-Preview-Token", token)
        exposed = {"port": port, "public": False, "url": url, "created_at": timestamp(time.time())}
        machine.data["ports"][port] = exposed
        return exposed

    def _token(self, machine: Machine, scope: object) -> Json:
        token = machine.data["tokens"].setdefault(scope, secrets.token_hex(16))
        expires = timestamp(time.time() + 3600)
        return {
            "access_token": token,
            "expires_at": expires,
            "operations": [],
            "token_type": "Bearer",
        }

    def _describe(self, machine: Machine) -> Json:
        body, policy = machine.data["body"], machine.data["policy"]
        sizes = {"cpu": 1, "cores_max": 1, "memory_mib": 1024, "disk_mib": 3072}
        return {
            **{name: body.get(name, default) for name, default in sizes.items()},
            "id": machine.id,
            "name": body.get("name", machine.id),
            "status": status_of(machine),
            "error": machine.data["error"],
            "class": "linux",
            "region_id": body.get("region_id", "us"),
            "port_map": [],
            "labels": machine.data["labels"],
            "image": {"id": machine.data["image"].get("id", "img_default")},
            "gpu_type": body.get("gpu_type"),
            "gpu_count": body.get("gpu"),
            "updated_at": timestamp(machine.created if machine.alive else machine.expires),
            "persistent": body.get("persistent", False),
            "created_at": timestamp(machine.created),
            "toolbox_proxy_url": f"{self._emulator.url}/toolbox",
            "lifecycle_policy": {
                **{name: value for name, value in policy.items() if value != -1},
                "wake_on_request": False,
                "timeout_at": timestamp(machine.data["deadline"]),
            },
        }


async def _restart_clock(machine: Machine) -> None:
    policy = machine.data["policy"]
    armed = machine.data["status"] == "running" and policy["on_timeout"] == "delete"
    await asyncio.to_thread(machine.extend, policy["timeout_seconds"] if armed else _PAUSED_TTL)
    machine.data["deadline"] = machine.expires


def _revision(fields: Json) -> Response:
    return JSONResponse({**fields, "desired_revision": 1}, headers={"ETag": '"1"'})


def _egress(policy: Json) -> bool | list[str]:
    ranges = policy.get("allow_cidrs", [])
    if any(":" in each for each in ranges):
        raise Refusal(400, "BAD_REQUEST", "allow_cidrs takes only IPv4")
    return [*(policy.get("allow_domains") or ()), *ranges] if policy.get("block_all") else True
