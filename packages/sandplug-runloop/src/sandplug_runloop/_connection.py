"""One devbox."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sandplug import (
    ConfigError,
    Endpoint,
    ProviderError,
    SandboxError,
    SandboxGoneError,
    UnsupportedError,
)
from sandplug.provider import (
    Capabilities,
    Connection,
    Limits,
    PerProcess,
    Reply,
    Request,
    Stream,
    StreamLease,
    SupportsEndpoint,
    SupportsPause,
    SupportsPreparation,
    SupportsRecordedOptions,
    SupportsSnapshot,
    SupportsSnapshotLabels,
    SupportsStreams,
    SupportsTransfer,
    TextStream,
    explaining,
    read_up_to,
    retrying,
    wait_until,
)

from . import _policies
from ._errors import id_of, translated
from ._executions import Execution
from ._options import POLICY_LABEL, RunloopOptions, options_behind

if TYPE_CHECKING:
    from runloop_api_client import Runloop
    from runloop_api_client.resources import DevboxesResource
    from runloop_api_client.types import DevboxView

logger = logging.getLogger("sandplug.runloop")

ASLEEP = ("suspending", "suspended")
SNAPSHOT_METADATA = {"sandplug": "1"}
_CHANGE_SECONDS = 600
_GONE_REASONS = {
    "api_shutdown": "removed",
    "idle": "expired",
    "keep_alive_timeout": "expired",
    "ttl_expired": "expired",
    "out_of_memory": "out-of-memory",
}
# The file is gone from the disk before the command starts.
_WITH_STDIN = "exec <{path}; rm -f {path}\n{command}"
_MAKE_WORKDIR = """folder={}
mkdir -p "$folder" && [ -w "$folder" ] || {{ [ -z "$(ls -A "$folder" 2>/dev/null)" ] &&
  sudo -n install -d -o "$(id -u)" -g "$(id -g)" "$folder"; }} || [ -d "$folder" ] && echo made"""


class Devbox(
    Connection,
    SupportsEndpoint,
    SupportsPause,
    SupportsPreparation,
    SupportsRecordedOptions,
    SupportsSnapshot,
    SupportsSnapshotLabels,
    SupportsStreams,
    SupportsTransfer,
):
    limits = Limits(command_bytes=120_000, stdin_bytes=4 * 2**20, logs_commands=True)

    def __init__(
        self,
        client: PerProcess[Runloop],
        view: DevboxView,
        options: RunloopOptions,
        capabilities: Capabilities,
    ) -> None:
        self.native = _living(view)
        self.id = view.id
        self.paused = view.status in ASLEEP
        self._options = options
        self._capabilities = capabilities
        self._client = client

    def run(self, request: Request) -> Reply:
        deadline, command = time.monotonic() + request.timeout, request.command
        if request.stdin:  # Through a file, since Runloop's log keeps the text of commands.
            path = f"/tmp/.sandplug-stdin-{os.urandom(16).hex()}"
            self.put_file(path, request.stdin)
            command = _WITH_STDIN.format(path=path, command=command)
        with self._explained():
            execution = Execution.start(self._api, self.id, command, deadline)
        try:
            return Reply(execution.output(deadline, self.limits.reply_bytes))
        except SandboxError as error:  # It has started, so this must not pass for a refusal.
            raise ProviderError(str(error), retryable=True) from error

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        if pty:
            raise UnsupportedError("Runloop's terminals run only an interactive bash.")
        lease = StreamLease(self)
        with self._explained():
            command = TextStream.command(argv, lease)
            view = self._api.execute_async(self.id, command=command, attach_stdin=True)
            execution = Execution(self._api, self.id, view)
        return TextStream(execution.updates(None), execution.send, lease)

    def put_file(self, path: str, data: bytes) -> None:
        with self._explained():
            self._api.upload_file(self.id, path=path, file=data)

    def get_file(self, path: str, limit: int) -> bytes:
        download = self._api.with_streaming_response.download_file
        with self._explained(), download(self.id, path=path) as response:
            return read_up_to(response.iter_bytes(), limit)

    def destroy(self) -> None:
        with contextlib.suppress(SandboxGoneError):
            try:
                with translated():
                    self._api.shutdown(self.id, force="true")
            except (ProviderError, SandboxGoneError) as error:
                self._look()  # A refusal is fine if the devbox has ended already.
                if isinstance(error, SandboxGoneError):  # A 404, for a devbox that lives.
                    raise ProviderError(str(error), retryable=True) from error
                error.retryable |= _raced(error)
                raise
        if policy_id := (self.native.metadata or {}).get(POLICY_LABEL):
            try:
                _policies.delete(self.client, policy_id)
            except SandboxError as error:
                logger.warning("Network policy %s is left for `reap`: %s", policy_id, error)

    def prepare(self) -> Capabilities:
        if self.native.status not in ("running", *ASLEEP):
            try:
                self._reach("running")
            except SandboxGoneError as error:
                raise ProviderError(f"The devbox did not start. {error}") from error
        if self._options.workdir and not (self.paused or self._options.needs_root):
            self._make_workdir(self._options.workdir)
        return self._capabilities

    @translated()
    def recorded_options(self) -> Mapping[str, Any]:
        view = self._look()
        network = _policies.as_option(self.client, view.launch_parameters.network_policy_id)
        return {**options_behind(view), "network": network}

    def pause(self) -> None:
        self._reach("suspended", self._api.suspend, "running")

    def resume(self) -> None:
        self._reach("running", self._api.resume, "suspended")

    def snapshot(self) -> str:
        return self.labelled_snapshot({})

    def labelled_snapshot(self, labels: Mapping[str, str]) -> str:
        metadata = {**labels, **SNAPSHOT_METADATA}
        with self._explained():
            snapshot_id = id_of(self._api.snapshot_disk_async(self.id, metadata=metadata))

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
        domain = self.client.base_url.host.removeprefix("api.")
        form = os.environ.get("SANDPLUG_RUNLOOP_TUNNEL_URL", "https://{port}-{key}.tunnel.{domain}")
        url = form.format(port=port, key=id_of(tunnel, "tunnel_key"), domain=domain)
        if not tunnel.auth_token:
            return Endpoint(url)
        return Endpoint(url, {"X-Runloop-Tunnel-Authorization": f"Bearer {tunnel.auth_token}"})

    @property
    def client(self) -> Runloop:
        return self._client.get()

    @property
    def _api(self) -> DevboxesResource:
        return self.client.devboxes

    def _make_workdir(self, workdir: str) -> None:
        """Runloop's account may write only to its home, but has sudo on the stock image."""
        request = Request(command=_MAKE_WORKDIR.format(shlex.quote(workdir)), timeout=60)
        if not str(retrying(lambda: self.run(request)).output).endswith("made\n"):
            raise ConfigError(
                f"Runloop's account `user` cannot make {workdir} on this image. "
                "Set user=root, or choose a workdir in its home."
            )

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

    def _state(self) -> str:
        status = self._look().status
        return "paused" if status in ASLEEP else status

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        with explaining(self._state, raced=_raced), translated():
            yield


def _raced(error: SandboxError) -> bool:
    return getattr(error.__cause__, "status_code", None) == 409


def _living(view: DevboxView) -> DevboxView:
    devbox_id, status = id_of(view), id_of(view, "status")
    if status in ("shutdown", "failure"):
        cause = view.failure_reason or view.shutdown_reason or status
        reason = _GONE_REASONS.get(cause, "failed" if status == "failure" else None)
        raise SandboxGoneError(f"Devbox {devbox_id} has ended ({cause}).", reason=reason)
    return view
