"""The API's routes for sandboxes and volumes."""

from __future__ import annotations

import asyncio
import dataclasses
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, unquote

from starlette.requests import Request
from starlette.responses import Response

from sandplug.testing.emulation import Machine

from ._service import Json, Refusal, Service
from ._templates import Template, Templates, page

_FOREVER = 30 * 86400
_STOCK_ACCOUNT = "sandbox"  # A machine's own account stands for the one that E2B calls `user`.


class Sandboxes:
    """`Machine.data` has the create request as `body`. An ended sandbox leaves no trace."""

    def __init__(self, emulator: Service, templates: Templates) -> None:
        self._emulator = emulator
        self._templates = templates
        self._volumes: dict[str, Json] = {}
        self._creating = asyncio.Lock()

    def routes(self) -> dict[str, Callable[..., Any]]:
        return {
            "POST /v2/sandboxes 201": self._create,
            "GET /v2/sandboxes": self._list,
            "POST /v2/sandboxes/{id}/connect": self._connect,
            "GET /sandboxes/{id}": self._get,
            "DELETE /sandboxes/{id}": self._kill,
            "POST /sandboxes/{id}/timeout": self._set_timeout,
            "POST /sandboxes/{id}/pause": self._pause,
            "PUT /sandboxes/{id}/paused-retention": self._set_retention,
            "POST /sandboxes/{id}/snapshots 201": self._snapshot,
            "GET /volumes": self._list_volumes,
            "POST /volumes 201": self._create_volume,
        }

    async def _create(self, request: Request) -> Json:
        body, key = await request.json(), request.headers.get("idempotency-key", object())
        async with self._creating:
            machine = next((m for m in self._emulator.living() if m.data["key"] == key), None)
            machine = machine or await self._boot(body, key)
        return _access(machine)

    async def _boot(self, body: Json, key: object) -> Machine:
        emulator, template = self._emulator, self._templates.find(body["templateID"])
        volumes = {mount["path"]: mount["name"] for mount in body.get("volumeMounts", ())}
        if not (image := template.image):
            raise Refusal(404, f"tag 'default' does not exist for template '{template.name}'")
        if any(body.get(name, size) != size for name, size in template.sizes.items()):
            raise Refusal(400, f"The template has the fixed size {template.sizes}")
        if missing := set(volumes.values()) - self._volumes.keys():
            raise Refusal(400, f"Volume '{min(missing)}' not found")
        if sum(not machine.data["paused"] for machine in emulator.living()) >= emulator.quota:
            raise Refusal(429, "you have reached the maximum number of concurrent E2B sandboxes")
        machine = await asyncio.to_thread(
            emulator.machines.create,
            f"i{secrets.token_hex(10)}",
            ttl=self._timeout(body),
            env=image.env | body.get("envVars", {}),
            workdir=image.workdir,
            snapshot=image.snapshot,
            user="root",
            egress=_egress(body),
            volumes=volumes,
        )
        if image.user == "user" and await asyncio.to_thread(_settle_in, machine):
            machine.data.update(user=_STOCK_ACCOUNT, home=f"/home/{_STOCK_ACCOUNT}")
        tokens = {"token": secrets.token_hex(16), "traffic_token": secrets.token_hex(16)}
        machine.data.update(tokens, key=key, template=template, paused=False, retention=None)
        machine.data.update(image=image, body=body)
        return machine

    async def _list(self, request: Request) -> Response:
        pairs = parse_qsl(request.query_params.get("metadata", ""), keep_blank_values=True)
        wanted = {unquote(name): unquote(value) for name, value in pairs}.items()
        found = [_describe(machine) for machine in reversed(self._emulator.living())]
        found = [each for each in found if wanted <= each["metadata"].items()]
        return page(request, found, self._emulator.page_size)

    async def _connect(self, request: Request) -> Json:
        """It resumes a paused sandbox, and never shortens the life of a running one."""
        machine, seconds = self._find(request), self._timeout(await request.json())
        if machine.data["paused"] or machine.expires < time.time() + seconds:
            await asyncio.to_thread(machine.extend, seconds)
        machine.data["paused"] = False
        return _access(machine)

    async def _get(self, request: Request) -> Json:
        return _describe(self._find(request))

    async def _kill(self, request: Request) -> None:
        await asyncio.to_thread(self._find(request).end)

    async def _set_timeout(self, request: Request) -> None:
        machine = self._find(request, running=True)
        await asyncio.to_thread(machine.extend, self._timeout(await request.json()))

    async def _pause(self, request: Request) -> None:
        if (machine := self._find(request)).data["paused"]:
            raise Refusal(409, "The sandbox is already paused")
        machine.data["paused"] = True
        await asyncio.to_thread(machine.extend, machine.data["retention"] or _FOREVER)

    async def _set_retention(self, request: Request) -> None:
        seconds = (await request.json())["pausedRetentionSeconds"]
        if seconds is not None and seconds < 3600:
            raise Refusal(400, "The retention must be at least 1 hour")
        self._find(request).data["retention"] = seconds

    async def _snapshot(self, request: Request) -> Json:
        """Processes are never kept."""
        machine, body = self._find(request, running=True), await request.json()
        if body.get("memory") is False and not self._emulator.filesystem_snapshots:
            raise Refusal(400, "Filesystem-only snapshots are not enabled for this team")
        saved = await asyncio.to_thread(self._emulator.machines.snapshot, machine)
        image = dataclasses.replace(machine.data["image"], snapshot=saved)
        name, sizes = body.get("name", secrets.token_hex(10)), machine.data["template"].sizes
        return self._templates.add(Template(name, sizes, image, is_snapshot=True)).as_snapshot()

    async def _list_volumes(self, _: Request) -> list[Json]:
        return list(self._volumes.values())

    async def _create_volume(self, request: Request) -> Json:
        if (name := (await request.json())["name"]) in self._volumes:
            raise Refusal(400, f"Volume '{name}' already exists")
        self._volumes[name] = {"volumeID": secrets.token_hex(8), "name": name}
        return {**self._volumes[name], "token": secrets.token_hex(8)}

    def _find(self, request: Request, *, running: bool = False) -> Machine:
        machine = self._emulator.machines.get(request.path_params["id"])
        if not (machine and machine.alive) or (running and machine.data["paused"]):
            raise Refusal(404, f"Sandbox {request.path_params['id']} not found")
        return machine

    def _timeout(self, body: Json) -> int:
        if (seconds := int(body.get("timeout", 300))) > self._emulator.longest_ttl:
            hours = self._emulator.longest_ttl // 3600
            raise Refusal(400, f"Timeout cannot be greater than {hours} hours")
        return seconds


def _settle_in(machine: Machine) -> bool:
    """Gives that account the home, and nothing else. False where a machine has only one uid."""
    return machine.sandbox.execute(f"chown -R {_STOCK_ACCOUNT}: ~").exit_code == 0


def _egress(body: Json) -> bool | list[str]:
    """What is allowed wins over what is denied, and limits nothing by itself."""
    network = body.get("network", {})
    if body.get("allow_internet_access") is False or "0.0.0.0/0" in network.get("denyOut", ()):
        return list(network.get("allowOut", ()))
    return True


def _identity(machine: Machine) -> Json:
    ids = {"sandboxID": machine.id, "templateID": machine.data["template"].id}
    return {**ids, "clientID": "6532622b", "envdVersion": "0.6.2"}


def _access(machine: Machine) -> Json:
    tokens = {"envdAccessToken": "token", "trafficAccessToken": "traffic_token"}
    return _identity(machine) | {name: machine.data[key] for name, key in tokens.items()}


def _describe(machine: Machine) -> Json:
    is_paused, retention = machine.data["paused"], machine.data["retention"]
    started, ends = (datetime.fromtimestamp(at, UTC) for at in (machine.created, machine.expires))
    return {
        **_identity(machine),
        **machine.data["template"].sizes,
        "diskSizeMB": 10240,
        "metadata": machine.data["body"].get("metadata", {}),
        "state": "paused" if is_paused else "running",
        "startedAt": started.isoformat(),
        "endAt": (started if is_paused else ends).isoformat(),
        "pausedRetentionSeconds": retention,
        "expiresAt": ends.isoformat() if is_paused and retention else None,
    }
