"""One LangSmith sandbox."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from sandplug import Endpoint, ProviderError, SandboxError, SandboxGoneError
from sandplug.provider import Connection, Limits, PerProcess, Reply, Request, wait_until

from . import _snapshots
from ._errors import status_of, translated

if TYPE_CHECKING:
    from langsmith.sandbox import CommandHandle, Sandbox, Sandboxes

ASLEEP = ("stopped", "failed")  # Both can be started, and both exist until they are deleted.
_CHANGE_SECONDS = 600
_TOKEN_SECONDS = 3600


class Box(Connection):
    # The SDK decodes output lossily, so `exact` stays off and the core sends base64.
    limits = Limits(command_bytes=120_000, reply_bytes=4 * 2**20)

    def __init__(self, client: PerProcess[Sandboxes], box: Sandbox) -> None:
        self.id = box.name
        self.paused = box.status in ASLEEP
        self._client = client
        self._box = PerProcess(lambda: client.get().get_sandbox(self.id))
        self._box.put(_living(box))

    @property
    def native(self) -> Sandbox:
        return self._box.get()

    def run(self, request: Request) -> Reply:
        with self._explained():
            box = self.native if self.native.dataplane_url else self._look()
            # The sandbox keeps each reply for `ttl_seconds`, in case a broken stream resumes.
            command = box.run(
                request.command,
                shell="/bin/sh",
                timeout=math.ceil(request.timeout),
                ttl_seconds=60,
                wait=False,
            )
        try:
            with translated(), command:
                return Reply(_output(command, self.limits.reply_bytes))
        except SandboxError as error:  # It has started, so this must not pass for a refusal.
            raise ProviderError(str(error), retryable=True) from error

    def put_file(self, path: str, data: bytes) -> None:
        with self._explained():
            self.native.write(path, data)

    def get_file(self, path: str, limit: int) -> bytes:
        try:
            with self._explained():
                return bytes(self.native.read_range(path, start=0, end=limit - 1).content)
        except ProviderError as error:
            if status_of(error) == 416:  # An empty file has no range.
                return b""
            raise

    def destroy(self) -> None:
        with contextlib.suppress(SandboxGoneError), self._explained():
            self._client.get().delete_sandbox(self.id)

    def pause(self) -> None:
        client, box = self._client.get(), self._look()
        # A paused sandbox must last for its `ttl`, not just for the minute of an expired one.
        if 0 < (box.delete_after_stop_seconds or 0) < (box.idle_ttl_seconds or 0):
            with self._explained():
                client.update_sandbox(self.id, delete_after_stop_seconds=box.idle_ttl_seconds)
        self._reach("stopped", ("ready",), client.stop_sandbox)

    def resume(self) -> None:
        self._reach("ready", ASLEEP, self._client.get().start_sandbox)

    def snapshot(self) -> str:
        with self._explained():
            return _snapshots.capture(self._client.get(), self.id)

    def endpoint(self, port: int) -> Endpoint:
        with self._explained():
            service = self._client.get().service(self.id, port, expires_in_seconds=_TOKEN_SECONDS)
        headers = {"X-Langsmith-Sandbox-Service-Token": service.token}
        return Endpoint(service.service_url.rstrip("/"), headers, epoch(service.expires_at))

    def _reach(self, goal: str, starts: tuple[str, ...], change: Callable[[str], object]) -> None:
        """Stopping and starting are refused when repeated, so each follows a look at the status."""

        def reached() -> bool:
            status = self._look().status
            if status in starts:
                try:
                    with self._explained():
                        change(self.id)
                except ProviderError as error:
                    if status_of(error) != 400:
                        raise
                    raise ProviderError(str(error), retryable=True) from error
            return status == goal or (status in ASLEEP and goal in ASLEEP)

        wait_until(reached, seconds=_CHANGE_SECONDS, what=f"sandbox {self.id} to be {goal}")

    @translated()
    def _look(self) -> Sandbox:
        self._box.put(box := _living(self._client.get().get_sandbox(self.id)))
        return box

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """The SDK words every 404 as a missing file or command, even if the sandbox has gone."""
        try:
            with translated():
                yield
        except (SandboxGoneError, ProviderError) as error:
            # A conflict is a race with another change, which may be the deletion.
            if isinstance(error, ProviderError) and status_of(error) != 409:
                raise
            self._look()
            raise ProviderError(str(error), retryable=True) from error


def _output(command: CommandHandle, limit: int) -> str:
    chunks, size = [], 0
    for chunk in command:
        chunks.append(chunk)
        if (size := size + len(chunk.data)) > limit:
            command.kill()
            break
    # Standard error goes first, so that none of it lands inside the core's frame.
    chunks.sort(key=lambda chunk: chunk.stream == "stdout")
    return "".join(chunk.data for chunk in chunks)


def _living(box: Sandbox) -> Sandbox:
    if not box.name:
        raise ProviderError("LangSmith's reply names no sandbox.", retryable=True)
    if box.status == "deleting":
        raise SandboxGoneError(f"Sandbox {box.name} is being deleted.")
    return box


def epoch(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None
