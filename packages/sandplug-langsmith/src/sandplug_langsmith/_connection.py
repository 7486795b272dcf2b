"""One LangSmith sandbox."""

from __future__ import annotations

import base64
import contextlib
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sandplug import Endpoint, ProviderError, SandboxError, SandboxGoneError, UnsupportedError
from sandplug.provider import (
    Capabilities,
    Connection,
    Limits,
    PerProcess,
    Reply,
    Request,
    Stream,
    SupportsEndpoint,
    SupportsPause,
    SupportsPreparation,
    SupportsRecordedOptions,
    SupportsSnapshot,
    SupportsSnapshotLabels,
    SupportsStreams,
    SupportsTransfer,
    explaining,
    wait_until,
)

from . import _snapshots, _streams
from ._api import Api, View, epoch, status_of, translated
from ._options import LangSmithOptions, allow_list_of, options_behind

if TYPE_CHECKING:
    from langsmith.sandbox import CommandHandle, Sandbox

ASLEEP = ("stopped", "failed")  # Both can be started, and both exist until they are deleted.
_CHANGE_SECONDS = 600
_TOKEN_SECONDS = 3600
# The history keeps a command's text but not its variables, so stdin travels in one of those.
_STDIN = "SANDPLUG_STDIN"
_WITH_STDIN = f'printf %s "${_STDIN}" | base64 -d 2>/dev/null | (unset {_STDIN}\n{{}}\n)'


class Box(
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
    # The SDK decodes output lossily, so `exact` stays off and the core sends base64.
    limits = Limits(
        command_bytes=120_000,
        reply_bytes=4 * 2**20,
        stdin_bytes=90_000,
        any_user=True,
        logs_commands=True,
        free_stdin=True,
    )

    def __init__(
        self,
        api: PerProcess[Api],
        view: View,
        options: LangSmithOptions,
        capabilities: Capabilities,
    ) -> None:
        self.id = view["name"]
        self.paused = view.get("status") in ASLEEP
        self._api = api
        self._view = _living(view)
        self._options = options
        self._capabilities = capabilities

    @property
    def native(self) -> Sandbox:
        from langsmith.sandbox import Sandbox

        view = self._view if self._view.get("dataplane_url") else self._look()
        return Sandbox.from_dict(view, self._api.get().sdk, auto_delete=False)

    def prepare(self) -> Capabilities:
        """LangSmith may accept a setting and drop it. The core destroys a sandbox that fails."""
        asked, view = self._options, self._view
        wanted, granted = asked.allow_list(), allow_list_of(view)
        if wanted and {host.lower() for host in granted} != {host.lower() for host in wanted}:
            raise UnsupportedError(
                f"LangSmith did not apply network: the sandbox may reach "
                f"{', '.join(granted[:5]) or 'any host'}. Below the Enterprise plan it puts a list "
                "of its own in place of yours. Ask LangSmith to lift that, or drop the option."
            )
        if asked.hidden_env and not (view.get("proxy_config") or {}).get("rules"):
            raise UnsupportedError("LangSmith dropped the proxy rules that hidden_env needs.")
        if asked.volumes.keys() - {each.get("mount_path") for each in view.get("volumes") or ()}:
            raise UnsupportedError("LangSmith attached no volume. Have them enabled first.")
        return self._capabilities

    def recorded_options(self) -> Mapping[str, Any]:
        return options_behind(self._look())

    def run(self, request: Request) -> Reply:
        text, config = request.command, dict[str, Any]()
        if request.user:
            config["user"] = request.user
        if request.stdin:
            text = _WITH_STDIN.format(text)
            config["env_vars"] = {_STDIN: base64.b64encode(request.stdin).decode()}
        with self._explained():
            # The sandbox keeps each reply for `ttl_seconds`, in case a broken stream resumes.
            command = self.native.run(
                text,
                shell="/bin/sh",
                run_config=config or None,
                timeout=math.ceil(request.timeout),
                ttl_seconds=60,
                wait=False,
            )
        try:
            with translated(), command:
                return Reply(_output(command, self.limits.reply_bytes))
        except SandboxError as error:  # It has started, so this must not pass for a refusal.
            raise ProviderError(str(error), retryable=True) from error

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        if pty:
            raise UnsupportedError("LangSmith's terminals carry only text, and have no size.")
        with self._explained():
            url = str(self.native.dataplane_url)
            return _streams.start(self._api.get().http, url, f"exec {shlex.join(argv)}")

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
        with contextlib.suppress(SandboxGoneError):
            self._call("DELETE")

    def pause(self) -> None:
        view = self._look()
        # A paused sandbox must last for its `ttl`, not just for the minute of an expired one.
        ttl = view.get("idle_ttl_seconds") or 0
        if 0 < (view.get("delete_after_stop_seconds") or 0) < ttl:
            self._call("PATCH", json={"delete_after_stop_seconds": ttl})
        self._change("stop", leaving=("ready",), until=ASLEEP)

    def resume(self) -> None:
        self._change("start", leaving=ASLEEP, until=("ready",))

    def snapshot(self) -> str:
        return self.labelled_snapshot({})

    def labelled_snapshot(self, labels: Mapping[str, str]) -> str:
        with self._explained():
            return _snapshots.capture(self._api.get(), self.id, labels)

    def endpoint(self, port: int) -> Endpoint:
        wanted = {"port": port, "expires_in_seconds": _TOKEN_SECONDS}
        service = self._call("POST", "service-url", json=wanted, expect="service_url")
        headers = {"X-Langsmith-Sandbox-Service-Token": service["token"]}
        return Endpoint(service["service_url"].rstrip("/"), headers, epoch(service["expires_at"]))

    def _change(self, action: str, *, leaving: Sequence[str], until: Sequence[str]) -> None:
        """Stopping and starting are refused when repeated, so each follows a look at the status."""

        def reached() -> bool:
            status = self._look().get("status")
            if status in leaving:
                try:
                    self._call("POST", action, json={}, timeout=120)
                except ProviderError:
                    if self._view.get("status") in leaving:  # Or else someone was quicker.
                        raise
            return status in until

        wait_until(reached, seconds=_CHANGE_SECONDS, what=f"sandbox {self.id} to {action}")

    def _call(self, method: str, *path: str, **parts: Any) -> View:
        with self._explained():
            return self._api.get().call(method, "boxes", self.id, *path, **parts)

    def _look(self) -> View:
        self._view = _living(self._api.get().call("GET", "boxes", self.id, expect="name"))
        return self._view

    def _state(self) -> str:
        status = self._look().get("status")
        # Any request wakes one that has stopped.
        return "running" if status in ("ready", *ASLEEP) else "starting"

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """The SDK words every 404 as a missing file or command, even if the sandbox has gone."""
        # A conflict is a race with another change, which may be the deletion.
        with explaining(self._state, raced=lambda error: status_of(error) == 409), translated():
            yield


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


def _living(view: View) -> View:
    if view.get("status") == "deleting":
        raise SandboxGoneError(f"Sandbox {view['name']} is being deleted.")
    return view
