"""The handle on one Daytona sandbox."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sandplug import Endpoint, ProviderError, SandboxError, SandboxGoneError, UnsupportedError
from sandplug.provider import Connection, Limits, PerProcess, Reply, Request

from ._errors import translated

if TYPE_CHECKING:
    from daytona import Daytona, v2

SNAPSHOT_PREFIX = "sandplug-snapshot-"
ENDED = ("destroying", "destroyed")
ASLEEP = ("pausing", "paused", "stopping", "stopped")
_CHANGE_SECONDS = 600


class DaytonaConnection(Connection):
    # A process's log drops its oldest frames past a size that is not published, so replies stay
    # small. There is no stdin: it would take more requests than a file upload does.
    limits = Limits(command_bytes=120_000, reply_bytes=512 * 1024)

    def __init__(self, sandbox: v2.Sandbox, client: PerProcess[Daytona]) -> None:
        self.id = sandbox.id
        self.paused = sandbox.state in ASLEEP
        self._client = client
        self._sandbox = PerProcess(lambda: client.get().v2.get(self.id))
        self._sandbox.put(sandbox)

    @property
    def native(self) -> v2.Sandbox:
        return self._sandbox.get()

    def run(self, request: Request) -> Reply:
        seconds = request.timeout
        with self._calling():
            # `timeout` alone would stop the wait and leave the process running.
            result = self.native.exec(argv=request.argv, timeout=seconds, execution_timeout=seconds)
        if result.reason == "timed_out":
            raise TimeoutError(f"no answer within {seconds:.0f} s")
        return Reply(result.stdout)

    def put_file(self, path: str, data: bytes) -> None:
        with self._calling():
            # Atomic, since a resent copy may overlap with the first, or with the file's reader.
            self.native.fs.write_bytes(path, data, atomic=True)

    def get_file(self, path: str, limit: int) -> bytes:
        with self._calling():
            return self.native.fs.read_bytes(path, max_response_bytes=limit)

    def snapshot(self) -> str:
        """An image: what Daytona calls a snapshot could not take a new size or network policy."""
        with self._calling():
            images = self._client.get().v2.images
            image = self.native.capture_image(name=SNAPSHOT_PREFIX + os.urandom(8).hex())
            image = images.get(image.id, wait="ready", timeout=_CHANGE_SECONDS)
            if image.status != "ready":
                images.delete(image.id)
                raise ProviderError(f"Daytona could not save the snapshot: {image.error}")
        return image.id

    def endpoint(self, port: int) -> Endpoint:
        with self._calling():
            link = self.native.ports.preview_link(port)
        headers = {"X-Daytona-Preview-Token": link.token} if link.token else {}
        return Endpoint(link.url, headers, link.expires_at.timestamp() if link.expires_at else None)

    def extend(self, ttl: float) -> None:
        with self._calling():
            self.native.update_lifecycle_policy(timeout_seconds=math.ceil(ttl))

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
            self._state()
            raise ProviderError(f"Daytona: {error.message}", retryable=True) from error

    @translated()
    def _state(self) -> str:
        self.native.refresh_data()
        if self.native.state in ENDED:
            raise SandboxGoneError(f"Daytona sandbox {self.id} was deleted or reached its ttl.")
        return self.native.state

    def _settled_state(self) -> str:
        if (state := self._state()) in ("pausing", "stopping"):
            self.native.wait(
                until="paused" if state == "pausing" else "stopped", timeout=_CHANGE_SECONDS
            )
        return self.native.state

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """A 404 or 409 looks the same for a sandbox that is starting, paused, broken or gone."""
        try:
            with translated():
                yield
        except SandboxError as error:
            cause = error.__cause__
            if getattr(cause, "status_code", None) not in (404, 409):
                raise
            state = self._state()
            if state == "error":
                message = f"Daytona sandbox {self.id} has failed: {self.native.error}"
                raise ProviderError(message) from cause
            if state in ASLEEP:
                raise ProviderError(f"The sandbox is {state}. Call resume() first.") from cause
            starting = getattr(cause, "code", None) == "SANDBOX_NOT_RUNNING"
            if starting or isinstance(error, SandboxGoneError):
                raise ProviderError(str(error), retryable=True) from cause
            raise
