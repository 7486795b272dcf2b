"""The handle on one Daytona sandbox."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sandplug import Endpoint, ProviderError, SandboxError, SandboxGoneError, UnsupportedError
from sandplug.provider import (
    MARK_LABEL,
    Background,
    Capabilities,
    Connection,
    Limits,
    PerProcess,
    Reply,
    Request,
    Stream,
    SupportsAsyncio,
    SupportsEndpoint,
    SupportsExtend,
    SupportsPause,
    SupportsPreparation,
    SupportsRecordedOptions,
    SupportsSnapshot,
    SupportsSnapshotLabels,
    SupportsStreams,
    SupportsTransfer,
    explaining,
)

from . import _secrets, _snapshots
from ._client import Clients
from ._errors import translated
from ._processes import Process, Terminal

if TYPE_CHECKING:
    from daytona import v2

VOLUMES_LABEL = "sandplug-volumes"  # The API does not tell a sandbox's volumes.
ENDED = ("destroying", "destroyed")
ASLEEP = ("pausing", "paused", "stopping", "stopped")
_CHANGE_SECONDS = 600


class DaytonaConnection(
    Connection,
    SupportsAsyncio,
    SupportsEndpoint,
    SupportsExtend,
    SupportsPause,
    SupportsPreparation,
    SupportsRecordedOptions,
    SupportsSnapshot,
    SupportsSnapshotLabels,
    SupportsStreams,
    SupportsTransfer,
):
    # A process's log drops its oldest frames past a size that is not published, so replies stay
    # small. There is no stdin: it would take more requests than a file upload does.
    limits = Limits(command_bytes=120_000, reply_bytes=512 * 1024, any_user=True)

    def __init__(
        self,
        sandbox: v2.Sandbox,
        clients: Clients,
        capabilities: Capabilities,
        labels: Mapping[str, str],
    ) -> None:
        self.id = sandbox.id
        self.paused = sandbox.state in ASLEEP
        self._clients = clients
        self._capabilities = capabilities
        self._labels = labels
        self._sandbox = PerProcess(lambda: clients.api.get(self.id))
        self._sandbox.put(sandbox)

    @property
    def native(self) -> v2.Sandbox:
        return self._sandbox.get()

    def prepare(self) -> Capabilities:
        is_fixed = self.native.persistent is False or VOLUMES_LABEL in self._labels
        pause = self._capabilities.pause and not is_fixed
        # A native fork would share its parent's secrets, which go with the parent.
        native_fork = pause and _secrets.COUNT_LABEL not in self._labels
        return dataclasses.replace(self._capabilities, pause=pause, native_fork=native_fork)

    def run(self, request: Request) -> Reply:
        with self._calling():
            return _reply(self.native.exec(**_arguments(request)), request)

    async def arun(self, request: Request) -> Reply:
        async def run() -> Reply:
            sandbox = await self._clients.sandbox(self.id)
            return _reply(await sandbox.exec(**_arguments(request)), request)

        return await Background().acall(run(), explain=self._calling)

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        with self._calling():
            sandbox = Background().call(self._clients.sandbox(self.id))
        process = Terminal(sandbox, *pty) if pty else Process(sandbox)
        return process.open_stream(argv, self, self._calling)

    def put_file(self, path: str, data: bytes) -> None:
        with self._calling():
            # Atomic, since a resent copy may overlap with the first, or with the file's reader.
            self.native.fs.write_bytes(path, data, atomic=True)

    def get_file(self, path: str, limit: int) -> bytes:
        with self._calling():
            return self.native.fs.read_bytes(path, max_response_bytes=limit)

    def snapshot(self) -> str:
        return self.labelled_snapshot({})

    def labelled_snapshot(self, labels: Mapping[str, str]) -> str:
        with self._calling():
            return _snapshots.save(self._clients.api, self.native, labels)

    def recorded_options(self) -> Mapping[str, Any]:
        with self._calling():
            self._state()
            sandbox, policy = self.native, self.native.get_network_policy().desired
            has_secrets = _secrets.COUNT_LABEL in self._labels
            hidden = _secrets.hosts_by_variable(self._clients.api, sandbox) if has_secrets else {}
        lifecycle, network = sandbox.lifecycle_policy, None
        if policy and policy.block_all:
            network = (*(policy.allow_domains or ()), *policy.allow_cidrs)
        recorded = {
            "network": True if network is None else network,
            "hidden_env": hidden,
            "volumes": json.loads(self._labels.get(VOLUMES_LABEL, "{}")),
            "cpu": sandbox.cpu,
            "memory": sandbox.memory_mib and sandbox.memory_mib * 2**20,
            "disk": sandbox.disk_mib and sandbox.disk_mib * 2**20,
            "gpu": sandbox.gpu_type and f"{sandbox.gpu_type}:{sandbox.gpu_count or 1}",
            "persistent": sandbox.persistent,
            "region": sandbox.region,
            "ttl": lifecycle and lifecycle.timeout_seconds,
            "idle_timeout": lifecycle and lifecycle.idle_expiry_seconds,
        }
        return {name: value for name, value in recorded.items() if value is not None}

    def endpoint(self, port: int) -> Endpoint:
        with self._calling():
            link = self.native.ports.preview_link(port)
        headers = {"X-Daytona-Preview-Token": link.token} if link.token else {}
        return Endpoint(link.url, headers, link.expires_at.timestamp() if link.expires_at else None)

    def extend(self, ttl: float) -> None:
        with self._calling():
            policy = self.native.update_lifecycle_policy(timeout_seconds=math.ceil(ttl))
        if (granted := policy.timeout_seconds or ttl) < ttl:
            raise ProviderError(f"Daytona extended the sandbox by only {granted} s.")

    @translated()
    def pause(self) -> None:
        state = self._settled_state()
        if self.native.persistent is False:
            raise UnsupportedError("Daytona pauses only sandboxes created with persistent=on.")
        if state not in ASLEEP:
            self.native.pause(timeout=_CHANGE_SECONDS)

    @translated()
    def resume(self) -> None:
        state = self._settled_state()
        if state == "paused":
            self.native.resume(timeout=_CHANGE_SECONDS)
        elif state == "stopped":
            self.native.start(timeout=_CHANGE_SECONDS)

    @translated()
    def destroy(self) -> None:
        from daytona.v2 import ConflictError, NotFoundError

        try:
            self.native.delete(timeout=_CHANGE_SECONDS)
        except (ConflictError, NotFoundError) as error:  # Gone, on its way out, or in mid-change.
            with contextlib.suppress(SandboxGoneError):
                self._state()
                raise ProviderError(f"Daytona: {error.message}", retryable=True) from error
        count = int(self._labels.get(_secrets.COUNT_LABEL, 0))
        _secrets.delete(self._clients.api, self._labels.get(MARK_LABEL, ""), count)

    @translated()
    def _state(self) -> str:
        self.native.refresh_data()
        check_exists(self.native)
        return self.native.state

    def _settled_state(self) -> str:
        if (state := self._state()) in ("pausing", "stopping"):
            self.native.wait(
                until="paused" if state == "pausing" else "stopped", timeout=_CHANGE_SECONDS
            )
        return self.native.state

    def _usability(self) -> str:
        if (state := self._state()) == "error":
            raise ProviderError(f"Daytona sandbox {self.id} has failed: {self.native.error}")
        return plain_state(state)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """A 404 or 409 looks the same for a sandbox that is starting, paused, broken or gone."""
        with explaining(self._usability, raced=_was_not_running), translated():
            yield


def plain_state(state: str) -> str:
    return "paused" if state in ASLEEP else "running" if state == "started" else state


def check_exists(sandbox: v2.Sandbox) -> None:
    """A deleted sandbox stays readable for a while. Its last change was the deletion."""
    if sandbox.state not in ENDED:
        return
    policy, ended = sandbox.lifecycle_policy, sandbox.updated_at
    reason, why = None, "was deleted or reached its ttl"
    if policy and policy.timeout_at and ended:
        if ended >= min(policy.timeout_at, policy.idle_timeout_at or policy.timeout_at):
            reason, why = "expired", "reached its ttl or idle_timeout"
        else:
            reason, why = "removed", "was deleted"
    raise SandboxGoneError(f"Daytona sandbox {sandbox.id} {why}.", reason=reason)


def _was_not_running(error: SandboxError) -> bool:
    return getattr(error.__cause__, "code", None) == "SANDBOX_NOT_RUNNING"


def _arguments(request: Request) -> dict[str, Any]:
    # `timeout` alone would stop the wait and leave the process running.
    limits = {"timeout": request.timeout, "execution_timeout": request.timeout}
    return {"argv": request.argv, "user": request.user, **limits}


def _reply(result: v2.ProcessResult, request: Request) -> Reply:
    if result.reason == "timed_out":
        raise TimeoutError(f"no answer within {request.timeout:.0f} s")
    return Reply(result.stdout)
