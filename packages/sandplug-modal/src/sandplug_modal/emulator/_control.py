"""The control plane: apps, stored objects and sandboxes. Methods are named for their RPCs."""

from __future__ import annotations

import asyncio
import base64
import json
import re
import secrets
import string
import time
from typing import Any

from grpclib import GRPCError, Status
from modal_proto import api_pb2

from sandplug.testing.emulation import Machine, open_gate

from ._images import Images
from ._service import Fields, Service

_GPU = re.compile(r"T4|L4|L40S|A10G?|A100(-[48]0GB)?|H100!?|H200|B200|ANY")
_SHORTEST_TTL, _LONGEST_TTL = 10, 24 * 3600
_TAG = re.compile(r"[\w.-]{1,63}", re.A)


def new_token() -> str:
    """Shaped like a JWT, since the SDK reads the expiry from it."""
    claims = json.dumps({"exp": int(time.time()) + 30 * 86400}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode()}.{secrets.token_hex(8)}"


class ControlPlane:
    """`Machine.data` has a sandbox's `definition`, `tags`, `app_id` and `dockerfile`.

    A test may put an `ending` there, as a termination reason and a message, before it ends one.
    """

    def __init__(self, emulator: Service, images: Images) -> None:
        self.emulator = emulator
        self.images = images
        self._volumes: set[str] = set()
        self._dicts: dict[str, Fields] = {}
        self._secrets: dict[str, dict[str, str]] = {}
        self._creating = asyncio.Lock()

    def find(self, sandbox_id: str) -> Machine:
        machine = self.emulator.machines.get(sandbox_id)
        if not machine:
            raise GRPCError(Status.NOT_FOUND, f"No Sandbox with ID '{sandbox_id}' found")
        return machine

    async def AuthTokenGet(self, _: Any) -> Fields:
        return {"token": new_token()}

    async def EnvironmentGetOrCreate(self, _: Any) -> Fields:
        settings = {"image_builder_version": self.emulator.builder_version}
        return {"environment_id": "en-main", "metadata": {"name": "main", "settings": settings}}

    async def AppGetOrCreate(self, request: Any) -> Fields:
        if request.environment_name not in ("", "main"):
            raise GRPCError(Status.NOT_FOUND, f"Environment '{request.environment_name}' not found")
        return {"app_id": f"ap-{request.app_name}"}

    async def SecretGetOrCreate(self, request: Any) -> Fields:
        self._secrets[secret_id := f"st-{secrets.token_hex(11)}"] = dict(request.env_dict)
        return {"secret_id": secret_id}

    async def VolumeGetOrCreate(self, request: Any) -> Fields:
        name = request.deployment_name
        if name not in self._volumes and not request.object_creation_type:
            raise GRPCError(Status.NOT_FOUND, f"Volume '{name}' not found")
        self._volumes.add(name)
        return {"volume_id": f"vo-{name}", "metadata": {"name": name}}

    async def DictGetOrCreate(self, request: Any) -> Fields:
        name = request.deployment_name
        if name not in self._dicts and not request.object_creation_type:
            raise GRPCError(Status.NOT_FOUND, f"Dict '{name}' not found")
        metadata = {"name": name, "creation_info": {"created_at": time.time()}}
        return self._dicts.setdefault(name, {"dict_id": f"di-{name}", "metadata": metadata})

    async def DictList(self, request: Any) -> Fields:
        before = request.pagination.created_before or time.time()
        found = [
            {"name": name, **entry}
            for name, entry in reversed(self._dicts.items())
            if entry["metadata"]["creation_info"]["created_at"] < before
        ]
        return {"dicts": found[: request.pagination.max_objects]}

    async def DictDelete(self, request: Any) -> None:
        self._dicts.pop(request.dict_id.removeprefix("di-"), None)

    async def SandboxCreate(self, request: Any) -> Fields:
        """The older backend, which GPUs use. The SDK tells it by an id of 22 characters."""
        stored = (self._secrets[name] for name in request.definition.secret_ids)
        env = {name: value for secret in stored for name, value in secret.items()}
        machine = await asyncio.shield(self._create(f"sb-{secrets.token_hex(11)}", request, env))
        return {"sandbox_id": machine.id, "metadata": {"app_id": request.app_id}}

    async def SandboxCreateV2(self, request: Any) -> Fields:
        if request.definition.resources.gpu_config.count:
            raise GRPCError(Status.INVALID_ARGUMENT, "GPUs are not supported by V2 Sandboxes")
        env = variables_of(request)
        machine = await asyncio.shield(self._create(f"sb-{secrets.token_hex(13)}", request, env))
        return {
            "sandbox_id": machine.id,
            "task_id": f"ta-{machine.id}",
            "metadata": {"app_id": request.app_id},
            "command_router_access": self._access(machine),
        }

    async def SandboxGetTaskId(self, request: Any) -> Fields:
        return {"task_id": f"ta-{self.find(request.sandbox_id).id}"}

    async def SandboxGetCommandRouterAccess(self, request: Any) -> Fields:
        return self._access(self._running(request.sandbox_id))

    async def TaskGetCommandRouterAccess(self, request: Any) -> Fields:
        return self._access(self._running(request.task_id.removeprefix("ta-")))

    async def SandboxTerminate(self, request: Any) -> None:
        machine = self.find(request.sandbox_id)
        if machine.alive:
            machine.data["ending"] = "user_terminated", None
        await asyncio.to_thread(machine.end)

    async def SandboxWait(self, request: Any) -> Fields:
        machine, deadline = self.find(request.sandbox_id), time.time() + request.timeout
        while machine.alive and time.time() < deadline:
            await asyncio.sleep(0.05)
        ending = "TERMINATED" if "ending" in machine.data else "TIMEOUT"
        result = {} if machine.alive else {"status": f"GENERIC_STATUS_{ending}"}
        return {"result": result, "metadata": {"app_id": machine.data["app_id"]}}

    async def SandboxGetStatus(self, request: Any) -> Fields:
        machine = self.find(request.sandbox_id)
        if not machine.alive:
            is_early = machine.expires < machine.created + machine.data["definition"].timeout_secs
            timer = "idle_timeout" if is_early else "timeout"
            reason, message = machine.data.get("ending", (timer, None))
            ended = {"termination_reason": f"TERMINATION_REASON_{reason.upper()}"}
            ended |= {"state": "STATE_TERMINATED", "message": message}
            return {"status": {**ended, "since": _timestamp(machine.expires)}}
        ready = machine.data["ready"]
        state, since = ("READY", ready) if time.time() >= ready else ("STARTING", machine.created)
        status = {"state": f"STATE_{state}", "since": _timestamp(since)}
        return {"status": {**status, "is_running": state == "READY"}}

    async def SandboxTagsSet(self, request: Any) -> None:
        """What the SDK asks of an app's tags is asked of ours. Users' labels pass as they are."""
        tags = _tags(request)
        if not all(_TAG.fullmatch(tags[name]) for name in tags if name.startswith("sandplug")):
            raise GRPCError(Status.INVALID_ARGUMENT, "Invalid tag value")
        self._running(request.sandbox_id).data["tags"] = tags

    async def SandboxTagsGet(self, request: Any) -> Fields:
        tags = self.find(request.sandbox_id).data["tags"]
        return {"tags": [{"tag_name": name, "tag_value": tags[name]} for name in tags]}

    async def SandboxListPage(self, request: Any) -> Fields:
        wanted = _tags(request).items()
        found = [
            machine
            for machine in reversed(self.emulator.machines.living())
            if machine.data.get("app_id") == request.app_id
            and wanted <= machine.data["tags"].items()
            and machine.created < float(request.page_token or "inf")
        ]
        page = found[: self.emulator.page_size]
        return {
            "sandboxes": [{"sandbox": {"id": machine.id}} for machine in page],
            "next_page_token": repr(page[-1].created) if len(page) < len(found) else "",
        }

    async def SandboxCreateConnectToken(self, request: Any) -> Fields:
        machine, token = self._running(request.sandbox_id), new_token()
        access = machine.data["definition"].network_access
        if access.network_access_type == api_pb2.NetworkAccess.BLOCKED:
            raise GRPCError(Status.INVALID_ARGUMENT, "The Sandbox's network is blocked")
        url = await open_gate(machine, request.port, "Authorization", f"Bearer {token}")
        return {"url": url, "token": token}

    SandboxCreateConnectTokenV2 = SandboxCreateConnectToken
    SandboxGetTaskIdV2 = SandboxGetTaskId
    SandboxTagsGetV2 = SandboxTagsGet
    SandboxTagsSetV2 = SandboxTagsSet
    SandboxTerminateV2 = SandboxTerminate
    SandboxWaitV2 = SandboxWait

    async def _create(self, sandbox_id: str, request: Any, env: dict[str, str]) -> Machine:
        """The idempotency key is ignored: that only a name is unique is all that is confirmed."""
        definition, machines = request.definition, self.emulator.machines
        image = self.images.find(definition.image_id)
        _check(definition)
        proxy = _header_rules(request)
        volumes = {m.mount_path: m.volume_id.removeprefix("vo-") for m in definition.volume_mounts}
        async with self._creating:
            if len(machines.living()) >= self.emulator.quota:
                raise GRPCError(Status.RESOURCE_EXHAUSTED, "Too many concurrent Sandboxes")
            taken = {(m.data["app_id"], m.data["definition"].name) for m in machines.living()}
            if definition.name and (request.app_id, definition.name) in taken:
                raise GRPCError(Status.ALREADY_EXISTS, "A Sandbox with this name is running")
            machine = await asyncio.to_thread(
                machines.create,
                sandbox_id,
                ttl=definition.timeout_secs,
                env=image.env | env,
                workdir=definition.workdir or image.workdir,
                snapshot=image.snapshot,
                user="root",
                egress=_egress(definition),
                volumes=volumes,
            )
            machine.data.update(
                definition=definition,
                dockerfile=image.dockerfile,
                image=image,
                proxy=proxy,
                app_id=request.app_id,
                tags=_tags(request),
                jwt=new_token(),
                ready=time.time() + self.emulator.boot_seconds,
            )
        if definition.idle_timeout_secs:
            machine.end_when_idle(definition.idle_timeout_secs)
        if image.has_entrypoint or not definition.entrypoint_args:
            machine.data["ending"] = "exited", None
            await asyncio.to_thread(machine.end)
        return machine

    def _running(self, sandbox_id: str) -> Machine:
        machine = self.find(sandbox_id)
        if not machine.alive:
            raise GRPCError(Status.FAILED_PRECONDITION, "Sandbox has already finished")
        return machine

    def _access(self, machine: Machine) -> Fields:
        return {"url": self.emulator.url, "jwt": machine.data["jwt"]}


def variables_of(request: Any) -> dict[str, str]:
    return {k: v for source in request.secret_sources for k, v in source.env.contents.items()}


def _check(definition: Any) -> None:
    gpu = definition.resources.gpu_config
    if gpu.count and not _GPU.fullmatch(gpu.gpu_type):
        raise GRPCError(Status.INVALID_ARGUMENT, f"'{gpu.gpu_type}' is not a valid GPU type")
    if not _SHORTEST_TTL <= definition.timeout_secs <= _LONGEST_TTL:
        raise GRPCError(Status.INVALID_ARGUMENT, "Timeout must be between 10s and 86400s")


def _egress(definition: Any) -> bool | list[str]:
    if definition.network_access.network_access_type == api_pb2.NetworkAccess.BLOCKED:
        return False
    routes = definition.outbound_policy.routes
    if not (routes and routes[-1].any.redirect.HasField("block")):
        return True
    return [cidr for route in routes for cidr in route.ip.cidrs]  # A domain opens only port 443.


def _header_rules(request: Any) -> list[tuple[str, dict[str, str]]]:
    """For each domain of each route, in order, the headers that the proxy sets."""
    stored = getattr(request, "outbound_policy_ephemeral_secrets", {})
    rules = []
    for route in request.definition.outbound_policy.routes:
        headers = {}
        for each in route.https.header_replacements:
            if each.ephemeral_secret_ref and each.ephemeral_secret_ref not in stored:
                raise GRPCError(Status.INVALID_ARGUMENT, "The policy names an unknown Secret")
            values = stored[each.ephemeral_secret_ref].contents if each.ephemeral_secret_ref else {}
            for name, template in each.headers.items():
                headers[name] = string.Template(template).safe_substitute(values)
        rules += [(domain, headers) for domain in (*route.https.domains, *route.tls.domains)]
    return rules


def _tags(request: Any) -> dict[str, str]:
    return {tag.tag_name: tag.tag_value for tag in request.tags}


def _timestamp(seconds: float) -> Fields:
    return {"seconds": int(seconds), "nanos": int(seconds % 1 * 1e9)}
