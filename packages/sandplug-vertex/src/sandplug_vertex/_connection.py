"""A sandbox's life cycle, which all kinds share, and the shell kind's commands."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable
from typing import Any

from sandplug import (
    Capabilities,
    Endpoint,
    ProviderError,
    QuotaExceededError,
    SandboxGoneError,
    UnsupportedError,
)
from sandplug.provider import (
    Connection,
    Limits,
    Reply,
    Request,
    SupportsEndpoint,
    SupportsPause,
    SupportsPreparation,
    SupportsSnapshot,
)

from . import _kinds, _names, _parents
from ._handle import VertexHandle
from ._ports import Ports
from ._service import Service, Throttled, duration, state_of, ticks, within

_UNDELIVERED = "Unable to reach the sandbox environment"
_CHANGING = frozenset({"provisioning", "pausing", "resuming", "stopping"})
_LONGEST_CALL = 570  # The service gives up near 600 s.


class Unanswered(ProviderError):
    """A request that may have run."""

    def __init__(self, message: str) -> None:
        super().__init__(message, retryable=True)


def describe(service: Service, name: str) -> Any:
    """The service's record of a sandbox that has not ended."""
    found = service.find(service.sandboxes, name)
    if not found:
        raise SandboxGoneError(f"Sandbox {name} has expired, was deleted or never existed.")
    if state_of(found) in _parents.ENDED:
        reason = "failed" if state_of(found) == "terminated" else "removed"
        if found.expire_time and found.expire_time.timestamp() <= time.time():
            reason = "expired"
        raise SandboxGoneError(f"Sandbox {name} has ended ({reason}).", reason=reason)
    return found


class VertexConnection(
    Connection, SupportsEndpoint, SupportsPause, SupportsPreparation, SupportsSnapshot
):
    """Serves as it is for the kinds that offer only ports."""

    _wakes = False

    def __init__(self, service: Service, name: str, variant: str, state: str) -> None:
        self.id = name
        self._ports = Ports(service, self._describe, variant)
        self.native = VertexHandle(service, self._describe, self._ports)
        self.paused = state == "paused"
        self._service = service
        self._variant = variant
        self._is_changing = state in _CHANGING

    def prepare(self) -> Capabilities:
        _kinds.check_settings(self._service.options, _kinds.CAPABILITIES[self._variant])
        if self._is_changing:
            self.paused = self._settled_state() == "paused"
        return _kinds.CAPABILITIES[self._variant]

    def run(self, request: Request) -> Reply:
        raise UnsupportedError(f"A {self._variant} sandbox has no shell.")

    def endpoint(self, port: int) -> Endpoint:
        return self._ports.endpoint(port)

    def pause(self) -> None:
        self._change(self._service.sandboxes.pause, "paused", "pause a sandbox")

    def resume(self) -> None:
        self._change(self._service.sandboxes.resume, "running", "resume a sandbox")
        self._ports.forget_tokens()  # It may be in another place now.

    def snapshot(self) -> str:
        service, snapshots = self._service, self._service.snapshots
        if self._settled_state() != "running":
            raise ProviderError("Vertex AI cannot snapshot a paused sandbox. Resume it first.")
        title = _parents.child_name(self._variant, os.urandom(16))
        config = {
            "display_name": title,
            "ttl": duration(service.options.snapshot_ttl),
            "wait_for_completion": False,
        }
        try:
            operation = service.call(
                snapshots.create, source_sandbox_environment_name=self.id, config=config
            )
        except ProviderError as error:
            made = self._find_snapshot(title) if error.retryable else None
            if not made:
                raise
        else:
            get = snapshots.get_sandbox_snapshot_operation
            made = service.finish(operation, get, "take a snapshot")
        return str(made.name)

    def destroy(self) -> None:
        service = self._service
        try:
            operation = service.delete(service.sandboxes, self.id)
        except ProviderError as error:
            if error.retryable:
                raise
            self._settled_state()  # The service refuses while it provisions.
            operation = service.delete(service.sandboxes, self.id)

        def has_ended() -> bool:
            found = service.find(service.sandboxes, self.id)
            if not found or state_of(found) in _parents.ENDED:
                return True
            return service.is_deleted(self.id, operation)

        if operation and not operation.done:
            service.until(has_ended, "delete a sandbox")

    def close(self) -> None:
        self._ports.close()

    def _describe(self) -> Any:
        return describe(self._service, self.id)

    def _settled_state(self) -> str:
        def settled() -> str | None:
            state = state_of(self._describe())
            return None if state in _CHANGING else state

        return self._service.until(settled, "start or stop a sandbox")

    def _change(self, method: Callable[..., Any], goal: str, task: str) -> None:
        service = self._service

        def attempt() -> bool:
            if self._settled_state() != goal:
                try:
                    operation = service.call(
                        method, name=self.id, config={"wait_for_completion": False}
                    )
                except ProviderError:
                    if self._settled_state() == goal:  # Our lost request, or someone else's.
                        return True
                    raise
                service.finish(operation, service.sandboxes._get_sandbox_operation, task)
            return True

        service.until(attempt, task)

    def _find_snapshot(self, title: str) -> Any:
        """After a lost reply, so that a snapshot is not billed unknown to its maker."""
        service, engine = self._service, _names.parse(self.id, "sandbox").engine
        for _ in ticks(3):
            for each in service.children(service.snapshots, engine):
                if each.display_name == title:
                    return each
        return None

    def _execute(self, method: Callable[..., Any], seconds: float, **arguments: Any) -> Any:
        """Send a request, and again only while it cannot have run."""
        deadline = time.monotonic() + seconds
        for _ in ticks(seconds):
            config = within(max(deadline - time.monotonic(), 1))
            try:
                return self._service.call(method, name=self.id, config=config, **arguments)
            except ProviderError as error:
                failure = error
            except ValueError as error:
                raise Unanswered(f"Vertex AI sent no result: {error}") from error
            if isinstance(failure, Throttled | QuotaExceededError):
                raise failure
            # A sandbox that has expired answers 400, and one that is paused 503 while it wakes.
            state = "running"
            with contextlib.suppress(ProviderError):
                state = state_of(self._describe())
            if _UNDELIVERED not in str(failure) and not (self._wakes and state != "running"):
                raise Unanswered(str(failure)) from failure
        raise ProviderError(f"The sandbox is not ready. {failure}", retryable=True) from failure


class ShellConnection(VertexConnection):
    # A reply may hold 2 MB, as JSON inside base64.
    limits = Limits(command_bytes=128 * 1024 - 1, reply_bytes=1_400_000, call_seconds=540)
    _wakes = True

    def run(self, request: Request) -> Reply:
        result = self._execute(
            self._service.sandboxes.execute_bash,
            request.timeout,
            command=request.command,
            timeout=min(math.ceil(request.timeout), _LONGEST_CALL),
        )
        return Reply((result.get("stdout") or "") + (result.get("stderr") or ""))
