"""Creates and finds devboxes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sandplug import (
    AuthError,
    ConfigError,
    SandboxError,
    SandboxGoneError,
    SandboxInfo,
    SnapshotInfo,
)
from sandplug.provider import (
    MARK_LABEL,
    Capabilities,
    Launch,
    PerProcess,
    Provider,
    first_secret,
)

from . import _blueprints, _policies
from ._connection import ASLEEP, SNAPSHOT_METADATA, Devbox
from ._errors import CREDENTIALS, every, require_an_object, translated
from ._options import POLICY_LABEL, USER_LABEL, RunloopOptions

if TYPE_CHECKING:
    from runloop_api_client import Runloop
    from runloop_api_client.types import DevboxView

# In the order of a devbox's life, so that one which moves on during a listing is still met.
_LIVING: Any = "queued provisioning initializing resuming running suspending suspended resuming"
_PAGE = 500


class RunloopProvider(Provider[RunloopOptions]):
    """Devboxes on Runloop."""

    name = "runloop"
    options_model = RunloopOptions
    capabilities = Capabilities(
        options=frozenset(
            {"image", "dockerfile", "labels", "cpu", "memory", "network", "ports", "user"}
        ),
        expiry="lifetime",
        allow_list=True,
        snapshot=True,
        endpoint=True,
        pause=True,
    )
    emulator = "sandplug_runloop.emulator:RunloopEmulator"
    checks = "sandplug_runloop._checks:Checks"

    def __init__(self, options: RunloopOptions) -> None:
        super().__init__(options)
        self.capabilities = dataclasses.replace(self.capabilities, expiry=options.expiry)
        self._key = options.api_key or os.environ.get("RUNLOOP_API_KEY", "").strip()
        self._url = options.base_url or os.environ.get("RUNLOOP_BASE_URL")
        self._client = PerProcess(self._connect)

    def _connect(self) -> Runloop:
        if not (key := first_secret(self._key, credentials=CREDENTIALS)):
            raise AuthError(f"Runloop's API key is missing. Set {CREDENTIALS}.")
        import httpx
        from runloop_api_client import DefaultHttpxClient, Runloop

        # One pool that grows with the calls in flight, in place of the SDK's 26 capped ones.
        pool = DefaultHttpxClient(
            http2=False,
            limits=httpx.Limits(max_connections=None),
            event_hooks={"response": [require_an_object]},
        )
        # The SDK would send a create again. The core retries what is safe to repeat.
        return Runloop(bearer_token=key, base_url=self._url, max_retries=0, http_client=pool)

    @translated()
    def create(self, launch: Launch) -> Devbox:
        client, fields = self._client.get(), self._create_fields(launch)
        if self.options.network not in (None, True):
            policy_id = _policies.ensure(client, launch.mark, self.options.network)
            fields["launch_parameters"]["network_policy_id"] = policy_id
            fields["metadata"][POLICY_LABEL] = policy_id
        try:
            with translated():
                view = client.devboxes.create(**fields)
        except SandboxError as error:
            # After a lost reply a devbox may be using the policy, so that one is left to `reap`.
            if POLICY_LABEL in fields["metadata"] and not getattr(error, "retryable", False):
                with contextlib.suppress(SandboxError), translated():
                    client.network_policies.delete(policy_id)
            if isinstance(error, SandboxGoneError):
                message = f"Check the snapshot, blueprint, secrets and URL. {error}"
                raise ConfigError(message) from error
            raise
        return Devbox(self._client, view, self.options, self.capabilities)

    @translated()
    def attach(self, sandbox_id: str) -> Devbox:
        view = self._client.get().devboxes.retrieve(sandbox_id)
        return Devbox(self._client, view, self.options, self.capabilities)

    @translated()
    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        # Without a status, the listing holds every devbox that the account has ever had.
        pages = functools.partial(self._client.get().devboxes.list, limit=_PAGE)
        found = {
            view.id: _info(view)
            for status in _LIVING.split()
            for view in every(pages(status=status, include_total_count=False), "devboxes")
        }
        return found.values()

    @translated()
    def list_snapshots(self) -> Iterable[SnapshotInfo]:
        listing = self._client.get().devboxes.list_disk_snapshots(limit=_PAGE)
        return [
            SnapshotInfo(
                view.id,
                view.create_time_ms / 1000,
                dict(view.metadata.items() - SNAPSHOT_METADATA.items()),
            )
            for view in every(listing, "snapshots")
            if SNAPSHOT_METADATA.items() <= (view.metadata or {}).items()
        ]

    def delete_snapshot(self, snapshot_id: str) -> None:
        """One that sandplug did not take is left alone."""
        if snapshot_id in [info.id for info in self.list_snapshots()]:
            with contextlib.suppress(SandboxGoneError), translated():
                self._client.get().devboxes.delete_disk_snapshot(snapshot_id)

    @translated()
    def reap_resources(self, is_orphan: Callable[[str], bool]) -> None:
        _policies.reap(self._client.get(), is_orphan, {info.mark for info in self.list({})})

    def diagnose(self) -> Iterable[tuple[bool, str]]:
        yield bool(self._key), "An API key is set." if self._key else f"Set {CREDENTIALS}."

    def close(self) -> None:
        if client := self._client.take():
            client.close()

    def _create_fields(self, launch: Launch) -> dict[str, Any]:
        options = self.options
        fields: dict[str, Any] = {
            "launch_parameters": options.launch_parameters(),
            "metadata": dict(launch.labels),
        }
        if blueprint := _blueprints.blueprint_for(self._client.get(), options):
            fields["blueprint_id" if blueprint.startswith("bpt_") else "blueprint_name"] = blueprint
        if options.snapshot:
            fields["snapshot_id"] = options.snapshot
        if options.user:
            fields["metadata"][USER_LABEL] = options.user
        if options.secrets:
            fields["secrets"] = options.secrets
        if options.public_ports:
            fields["tunnel"] = {"auth_mode": "open"}
        return fields


def _info(view: DevboxView) -> SandboxInfo:
    labels, created = view.metadata or {}, view.create_time_ms / 1000
    launch = view.launch_parameters
    idles = launch.after_idle or (launch.lifecycle and launch.lifecycle.after_idle)
    lifetime = None if idles or view.status in ASLEEP else launch.keep_alive_time_seconds
    return SandboxInfo(
        id=view.id,
        mark=labels.get(MARK_LABEL),
        state="paused" if view.status in ASLEEP else "running",
        created=created,
        expires=created + lifetime if lifetime else None,
        labels=labels,
    )
