"""The life of a devbox, and its tunnel."""

from __future__ import annotations

import asyncio
import re
import secrets

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from sandplug.testing.emulation import Machine
from sandplug.testing.emulation.forwarding import forward
from sandplug.testing.emulation.rebooting import reboot

from ._account import Account, View, find, new_view, passing
from ._settings import Settings

HOME = "/home/sandbox"
PROGRAMS = "/var/tmp/.runloop"
_SUDO = b"""#!/bin/sh
[ "$1 $2" = "-n install" ] || { echo "sudo: only install is emulated" >&2; exit 1; }
chmod u+w /workspace; shift; exec "$@"
"""
_SUSPENDED_SECONDS = 30 * 86400  # The API promises no end to a suspended devbox.


class Devboxes:
    """`views` holds every devbox, ended ones too, and `requests` the create behind each."""

    def __init__(self, emulator: Settings, account: Account) -> None:
        self.views: dict[str, View] = {}
        self.requests: dict[str, View] = {}
        self._emulator = emulator
        self._account = account

    async def running(self, request: Request) -> Machine:
        """The devbox that a request names, which this counts as a use of."""
        view, machine = self._find(request.path_params["id"], "running")
        if idle := _idle_seconds(view["launch_parameters"]):
            await asyncio.to_thread(machine.extend, idle)
        return machine

    async def create(self, request: Request) -> View:
        """A repeated request makes a second devbox, whatever its `x-request-id`."""
        body = {"launch_parameters": {}, "metadata": {}, **await request.json()}
        launch = body["launch_parameters"]
        _check_launch(launch)
        image, policy = self._account.check_source(body), launch.get("network_policy_id")
        if len(self._emulator.machines.living()) >= self._emulator.most_devboxes:
            raise HTTPException(429, "The account's quota of concurrent devboxes is used up")
        view = new_view("dbx", launch_parameters=launch, metadata=body["metadata"], tunnel=None)
        if "tunnel" in body:
            view["tunnel"] = _tunnel(body["tunnel"])
        account = launch.get("user_parameters", {}).get("username")
        machine = await asyncio.to_thread(
            self._emulator.machines.create,
            view["id"],
            ttl=_life_seconds(launch),
            env=image.env | body.get("environment_variables", {}),
            egress=self._account.egress(policy),
            workdir=image.workdir or HOME,
            snapshot=image.snapshot,
            user=account,
        )
        machine.surroundings["user"] = account
        machine.data |= {"image": image, "policy": policy}
        if not account:
            await asyncio.to_thread(_confine, machine, has_sudo=self._emulator.has_sudo)
        self.views[view["id"]], self.requests[view["id"]] = view, body
        if not self._emulator.boots:
            view |= {"status": "failure", "failure_reason": "health_check_failed"}
            await asyncio.to_thread(machine.end)
            return {**view, "status": "provisioning", "failure_reason": None}
        return passing(view, "provisioning", "running")

    async def list(self, request: Request) -> View:
        views = {devbox_id: self._find(devbox_id)[0] for devbox_id in self.views}
        return self._account.page(request, "devboxes", views)

    async def retrieve(self, request: Request) -> View:
        return self._find(request.path_params["id"])[0]

    async def shutdown(self, request: Request) -> View:
        view, machine = self._find(request.path_params["id"])
        if not machine.alive:
            raise HTTPException(400, "The devbox has ended already")
        saving = any(
            (snapshot["source_devbox_id"], snapshot["status"]) == (machine.id, "in_progress")
            for snapshot in self._account.snapshots.values()
        )
        if saving and request.query_params.get("force") != "true":
            raise HTTPException(409, "A snapshot is in progress")
        view |= {"status": "shutdown", "shutdown_reason": "api_shutdown"}
        await asyncio.to_thread(machine.end)
        return view

    async def suspend(self, request: Request) -> View:
        view, machine = self._find(request.path_params["id"], "running")
        view["status"] = "suspending"
        await asyncio.to_thread(machine.extend, _SUSPENDED_SECONDS)
        machine = await asyncio.to_thread(reboot, self._emulator.machines, machine)
        if view["status"] == "shutdown":
            await asyncio.to_thread(machine.end)
            return view
        return passing(view, "suspending", "suspended")

    async def resume(self, request: Request) -> View:
        view, machine = self._find(request.path_params["id"], "suspended")
        passing(view, "resuming", "running")
        await asyncio.to_thread(machine.extend, _life_seconds(view["launch_parameters"]))
        return view

    async def snapshot(self, request: Request) -> View:
        return await self._account.take_snapshot(await self.running(request), await request.json())

    async def enable_tunnel(self, request: Request) -> View:
        body = await request.json()
        view, _ = self._find(request.path_params["id"], "running")
        if view["tunnel"]:
            raise HTTPException(409, "The devbox has a tunnel already")
        view["tunnel"] = tunnel = _tunnel(body)
        return tunnel

    async def tunnel(self, request: Request) -> Response:
        tunnelled = {v["tunnel"]["tunnel_key"]: v for v in self.views.values() if v["tunnel"]}
        view, machine = self._find(find(tunnelled, request.path_params["key"])["id"], "running")
        token = view["tunnel"]["auth_token"]
        if token and request.headers.get("x-runloop-tunnel-authorization") != f"Bearer {token}":
            raise HTTPException(401, "The tunnel needs its token")
        port = request.path_params["port"]
        if not await asyncio.to_thread(_listens_everywhere, machine, port):
            raise HTTPException(502, f"Nothing answers on 0.0.0.0:{port}")
        return await forward(request, machine, port, request.path_params["path"])

    def _find(self, devbox_id: str, status: str | None = None) -> tuple[View, Machine]:
        view, machine = find(self.views, devbox_id), self._emulator.machines.get(devbox_id)
        assert machine
        if not machine.alive and view["status"] not in ("shutdown", "failure"):
            view |= {"status": "shutdown", "shutdown_reason": "ttl_expired"}
        if status not in (None, view["status"]):
            # One answer for every cause, as the API documents none.
            raise HTTPException(400, "The devbox is not in a state for that")
        return view, machine


def _confine(machine: Machine, *, has_sudo: bool) -> None:
    """Runloop's account cannot write outside its home. Here that is only /workspace."""
    stand_in = 'mkdir -p "${0%/*}" && cat >"$0" && chmod +x "$0"' if has_sudo else 'rm -f "$0"'
    script = f'[ "$(ls -A /workspace)" ] || chmod a-w /workspace; {stand_in}'
    machine.sandbox.run(["sh", "-c", script, f"{PROGRAMS}/sudo"], stdin=_SUDO, check=True)


def _listens_everywhere(machine: Machine, port: int) -> bool:
    """A tunnel does not reach a server that is bound to loopback."""
    sockets = machine.sandbox.run("cat /proc/net/tcp /proc/net/tcp6").stdout.decode()
    return bool(re.search(rf": 0+:{port:04X} \S+ 0A ", sockets))


def _tunnel(body: View) -> View:
    mode = body.get("auth_mode") or "open"
    token = secrets.token_hex(16) if mode == "authenticated" else None
    return {"auth_mode": mode, "auth_token": token, "tunnel_key": secrets.token_hex(12)}


def _idle_seconds(launch: View) -> int | None:
    policy = launch.get("lifecycle", {}).get("after_idle") or launch.get("after_idle") or {}
    return policy.get("idle_time_seconds")


def _life_seconds(launch: View) -> int:
    return _idle_seconds(launch) or launch.get("keep_alive_time_seconds") or 3600


def _check_launch(launch: View) -> None:
    lifetime = launch.get("keep_alive_time_seconds", 3600)
    if not (isinstance(lifetime, int) and 0 < lifetime <= 172_800):
        raise HTTPException(400, "keep_alive_time_seconds must be a whole number up to 172800")
    if launch.get("resource_size_request") != "CUSTOM_SIZE":
        return
    cores, gib = launch.get("custom_cpu_cores", 0), launch.get("custom_gb_memory", 0)
    if not (
        cores in (0.5, 1, *range(2, 17, 2))
        and gib in (1, *range(2, 65, 2))
        and 2 <= gib / cores <= 8
        and launch.get("custom_disk_size", 2) in range(2, 65, 2)
    ):
        raise HTTPException(400, "That custom size is not on offer")
