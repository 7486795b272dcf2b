"""One devbox."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sandplug import Endpoint, ProviderError, SandboxError, SandboxGoneError
from sandplug.provider import (
    Capabilities,
    Connection,
    Limits,
    PerProcess,
    Reply,
    Request,
    read_up_to,
    wait_until,
)

from ._errors import translated

if TYPE_CHECKING:
    from runloop_api_client import Runloop
    from runloop_api_client.resources import DevboxesResource
    from runloop_api_client.types import DevboxAsyncExecutionDetailView as Execution
    from runloop_api_client.types import DevboxView

ASLEEP = ("suspending", "suspended")
SNAPSHOT_METADATA = {"sandplug": "1"}
_LONGEST_HOLD = 25  # Seconds that Runloop holds a request for a command's end.
_CHANGE_SECONDS = 600
# Runloop returns the last 100 lines, and no ceiling is documented for asking for more.
# The core's replies are base64, so a character outside that alphabet can stand for a line's end.
_IN_ONE_LINE = "(\n{}\n) 2>&1 | tr '\\n' '~'"


class Devbox(Connection):
    limits = Limits(command_bytes=120_000)

    def __init__(
        self, client: PerProcess[Runloop], view: DevboxView, capabilities: Capabilities
    ) -> None:
        self.id = view.id
        self.native = _living(view)
        self.paused = view.status in ASLEEP
        self._capabilities = capabilities
        self._client = client

    def run(self, request: Request) -> Reply:
        deadline = time.monotonic() + request.timeout
        with self._explained():
            execution = self._api.execute(
                self.id,
                command=_IN_ONE_LINE.format(request.command),
                optimistic_timeout=_hold(deadline),
                timeout=_hold(deadline) + self.limits.latency_seconds,
            )
        try:
            with translated():
                output = self._output(self._finished(execution, deadline), request.timeout)
        except SandboxError as error:  # It has started, so this must not pass for a refusal.
            raise ProviderError(str(error), retryable=True) from error
        return Reply(output.replace("~", "\n"))

    def put_file(self, path: str, data: bytes) -> None:
        with self._explained():
            self._api.upload_file(self.id, path=path, file=data)

    def get_file(self, path: str, limit: int) -> bytes:
        download = self._api.with_streaming_response.download_file
        with self._explained(), download(self.id, path=path) as response:
            return read_up_to(response.iter_bytes(), limit)

    def destroy(self) -> None:
        # A refusal is fine if the devbox has ended already, which `_explained` finds out.
        with contextlib.suppress(SandboxGoneError), self._explained(needs_waking=False):
            self._api.shutdown(self.id, force="true")

    def prepare(self) -> Capabilities:
        if self.native.status not in ("running", *ASLEEP):
            try:
                self._reach("running")
            except SandboxGoneError as error:
                raise ProviderError(f"The devbox did not start. {error}") from error
        return self._capabilities

    def pause(self) -> None:
        self._reach("suspended", self._api.suspend, "running")

    def resume(self) -> None:
        self._reach("running", self._api.resume, "suspended")

    def snapshot(self) -> str:
        with self._explained():
            snapshot_id = self._api.snapshot_disk_async(self.id, metadata=SNAPSHOT_METADATA).id

        @translated()
        def saved() -> bool:
            progress = self._api.disk_snapshots.query_status(snapshot_id)
            if progress.status in ("error", "deleted"):
                reason = progress.error_message or progress.status
                raise ProviderError(f"Snapshot {snapshot_id} failed: {reason}")
            return progress.status == "complete"

        wait_until(saved, seconds=1800, what=f"snapshot {snapshot_id}")
        return snapshot_id

    def endpoint(self, port: int) -> Endpoint:
        with self._explained():
            # A tunnel is public unless it is asked to be otherwise.
            tunnel = self._look().tunnel or self._api.enable_tunnel(
                self.id, auth_mode="authenticated"
            )
        domain = self._client.get().base_url.host.removeprefix("api.")
        form = os.environ.get("SANDPLUG_RUNLOOP_TUNNEL_URL", "https://{port}-{key}.tunnel.{domain}")
        url = form.format(port=port, key=tunnel.tunnel_key, domain=domain)
        if not tunnel.auth_token:
            return Endpoint(url)
        return Endpoint(url, {"X-Runloop-Tunnel-Authorization": f"Bearer {tunnel.auth_token}"})

    @property
    def _api(self) -> DevboxesResource:
        return self._client.get().devboxes

    def _finished(self, execution: Execution, deadline: float) -> Execution:
        """Runloop has no deadline for a command, and the SDK's wait ends at 120 s with no kill."""
        from runloop_api_client import APIStatusError

        if not (execution_id := execution.execution_id):
            raise ProviderError("Runloop's reply names no command.", retryable=True)
        while execution.status != "completed":
            if time.monotonic() >= deadline:
                self._api.executions.kill(execution_id, devbox_id=self.id, kill_process_group=True)
                raise TimeoutError("it was stopped at its deadline")
            try:
                execution = self._api.wait_for_command(
                    execution_id,
                    devbox_id=self.id,
                    statuses=["completed"],
                    timeout_seconds=_hold(deadline),
                    timeout=_hold(deadline) + self.limits.latency_seconds,
                )
            except APIStatusError as error:
                if error.status_code != 408:  # Which means "not yet".
                    raise
        return execution

    def _output(self, execution: Execution, timeout: float) -> str:
        if not execution.stdout_truncated:
            return execution.stdout or ""
        # The raw form, because the other one reconnects for ever and may repeat a chunk.
        updates = self._api.executions.with_raw_response.stream_stdout_updates
        with updates(execution.execution_id, devbox_id=self.id, timeout=timeout).parse() as stream:
            chunks = (chunk.output.encode(errors="replace") for chunk in stream)
            return read_up_to(chunks, self.limits.reply_bytes).decode(errors="replace")

    def _reach(
        self, goal: str, change: Callable[[str], object] | None = None, start: str = ""
    ) -> None:
        """Wait for the status `goal`, asking for `change` whenever the status is `start`."""

        def reached() -> bool:
            status = self._look().status
            if change and status == start:
                try:
                    with translated():
                        change(self.id)
                except ProviderError:
                    if self._look().status == start:  # Or else someone was quicker.
                        raise
            return status == goal

        wait_until(reached, seconds=_CHANGE_SECONDS, what=f"devbox {self.id} to be {goal}")

    @translated()
    def _look(self) -> DevboxView:
        self.native = view = _living(self._api.retrieve(self.id))
        return view

    @contextlib.contextmanager
    def _explained(self, *, needs_waking: bool = True) -> Iterator[None]:
        """A refusal does not say whether the devbox has ended, is asleep or is yet to start."""
        try:
            with translated():
                yield
        except (ProviderError, SandboxGoneError) as error:
            if isinstance(error, ProviderError) and error.retryable:
                raise
            status = self._look().status
            if needs_waking and status in ASLEEP:
                raise ProviderError(f"Devbox {self.id} is paused: call resume().") from error
            # A devbox that exists can give these in a race with a change, or with its boot.
            raced = getattr(error.__cause__, "status_code", None) in (404, 409)
            raise ProviderError(str(error), retryable=raced or status != "running") from error


def _hold(deadline: float) -> int:
    return max(min(int(deadline - time.monotonic()), _LONGEST_HOLD), 1)


def _living(view: DevboxView) -> DevboxView:
    if not view.id:
        raise ProviderError("Runloop's reply names no devbox.", retryable=True)
    if view.status in ("shutdown", "failure"):
        reason = view.failure_reason or view.shutdown_reason or view.status
        raise SandboxGoneError(f"Devbox {view.id} has ended ({reason}).")
    return view
