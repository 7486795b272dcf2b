"""Creates and finds devboxes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sandplug import (
    AuthError,
    ConfigError,
    ProviderError,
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
    wait_until,
)

from ._connection import ASLEEP, SNAPSHOT_METADATA, Devbox
from ._errors import CREDENTIALS, translated
from ._options import RunloopOptions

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
        options=frozenset({"image", "labels", "cpu", "memory", "network", "ports"}),
        expiry="lifetime",
        allow_list=True,
        snapshot=True,
        endpoint=True,
        pause=True,
    )
    emulator = "sandplug_runloop.emulator:RunloopEmulator"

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
        pool = DefaultHttpxClient(http2=False, limits=httpx.Limits(max_connections=None))
        # The SDK would send a create again. The core retries what is safe to repeat.
        return Runloop(bearer_token=key, base_url=self._url, max_retries=0, http_client=pool)

    @translated()
    def create(self, launch: Launch) -> Devbox:
        try:
            with translated():
                devboxes = self._client.get().devboxes
                view = devboxes.create(metadata=dict(launch.labels), **self._create_arguments())
        except SandboxGoneError as error:
            raise ConfigError(f"Check the snapshot, blueprint, secrets and URL. {error}") from error
        return Devbox(self._client, view, self.capabilities)

    @translated()
    def attach(self, sandbox_id: str) -> Devbox:
        view = self._client.get().devboxes.retrieve(sandbox_id)
        return Devbox(self._client, view, self.capabilities)

    @translated()
    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        # Without a status, the listing holds every devbox that the account has ever had.
        pages = functools.partial(self._client.get().devboxes.list, limit=_PAGE)
        found = {
            view.id: _info(view)
            for status in _LIVING.split()
            for view in pages(status=status, include_total_count=False)
        }
        return found.values()

    @translated()
    def list_snapshots(self) -> Iterable[SnapshotInfo]:
        return [
            SnapshotInfo(view.id, view.create_time_ms / 1000)
            for view in self._client.get().devboxes.list_disk_snapshots(limit=_PAGE)
            if SNAPSHOT_METADATA.items() <= (view.metadata or {}).items()
        ]

    def delete_snapshot(self, snapshot_id: str) -> None:
        """One that sandplug did not take is left alone."""
        if snapshot_id in [info.id for info in self.list_snapshots()]:
            with contextlib.suppress(SandboxGoneError), translated():
                self._client.get().devboxes.delete_disk_snapshot(snapshot_id)

    def diagnose(self) -> Iterable[tuple[bool, str]]:
        yield bool(self._key), "An API key is set." if self._key else f"Set {CREDENTIALS}."

    def close(self) -> None:
        if client := self._client.take():
            client.close()

    def _create_arguments(self) -> dict[str, Any]:
        options, launch = self.options, self.options.launch_parameters()
        arguments: dict[str, Any] = {"launch_parameters": launch}
        if blueprint := self._blueprint(options.image) if options.image else options.blueprint:
            key = "blueprint_id" if blueprint.startswith("bpt_") else "blueprint_name"
            arguments[key] = blueprint
        if options.snapshot:
            arguments["snapshot_id"] = options.snapshot
        if options.network not in (None, True):
            launch["network_policy_id"] = self._policy()
        if options.secrets:
            arguments["secrets"] = options.secrets
        if options.public_ports:
            arguments["tunnel"] = {"auth_mode": "open"}
        return arguments

    def _blueprint(self, image: str) -> str:
        """The id of the image's blueprint, which is built on first use."""
        blueprints = self._client.get().blueprints
        architecture = self.options.architecture or "x86_64"
        name = _name_for(image, architecture)
        known = (
            view
            for view in blueprints.list(name=name)
            if view.name == name and view.status != "failed" and view.state != "deleted"
        )
        blueprint = next(known, None) or blueprints.create(
            name=name, dockerfile=f"FROM {image}", launch_parameters={"architecture": architecture}
        )

        @translated()
        def built() -> bool:
            status = blueprints.retrieve(blueprint.id).status
            if status == "failed":
                raise ProviderError(f"Runloop cannot build {image}: see the log of {blueprint.id}.")
            return status == "build_complete"

        wait_until(built, seconds=1800, what=f"Runloop to build {image}")
        return blueprint.id

    def _policy(self) -> str:
        """Devboxes with the same rules share a policy: one that expires cannot delete its own."""
        policies, egress = self._client.get().network_policies, self.options.egress()
        name = _name_for(egress)
        for policy in policies.list(name=name):
            # Someone may have edited it since.
            if policy.name == name and _granted(policy.egress.to_dict()) == _granted(egress):
                return policy.id
        return policies.create(name=name, allow_all=False, **egress).id


def _granted(rules: Any) -> Any:
    """Rules without their empty and false entries."""
    if isinstance(rules, dict):
        return {name: _granted(value) for name, value in rules.items() if value}
    return sorted(map(_granted, rules), key=str) if isinstance(rules, list) else rules


def _name_for(*content: object) -> str:
    return "sandplug-" + hashlib.sha256(repr(content).encode()).hexdigest()[:24]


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
