"""Creates and finds LangSmith sandboxes."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping

from sandplug import (
    AuthError,
    ConfigError,
    ProviderError,
    SandboxGoneError,
    SandboxInfo,
    SnapshotInfo,
)
from sandplug.provider import MARK_LABEL, Capabilities, Launch, PerProcess, Provider, first_secret

from . import _images, _snapshots, _volumes
from ._api import CREDENTIALS, Api, View, epoch, status_of
from ._connection import ASLEEP, Box
from ._options import LangSmithOptions


class LangSmithProvider(Provider[LangSmithOptions]):
    """Sandboxes on LangSmith."""

    name = "langsmith"
    options_model = LangSmithOptions
    capabilities = Capabilities(
        options=frozenset(
            {"image", "dockerfile", "labels", "cpu", "memory", "network", "ports"}
            | {"user", "volumes", "hidden_env"}
        ),
        expiry="idle",
        allow_list=True,
        snapshot=True,
        endpoint=True,
        pause=True,
    )
    emulator = "sandplug_langsmith.emulator:LangSmithEmulator"
    checks = "sandplug_langsmith._checks:Checks"

    def __init__(self, options: LangSmithOptions) -> None:
        super().__init__(options)
        # Read here, because the SDK remembers the first values that it sees.
        self._keys = options.api_key, _setting("SANDBOX_API_KEY"), _setting("API_KEY")
        self._endpoint = options.endpoint or _setting("ENDPOINT")
        self._api = PerProcess(self._connect)

    def _connect(self) -> Api:
        key, endpoint = first_secret(*self._keys, credentials=CREDENTIALS), self._endpoint
        if not (key or _has_login()):
            raise AuthError(f"LangSmith's API key is missing. Set {CREDENTIALS}.")
        from langsmith.sandbox import Sandboxes

        root = endpoint and re.sub(r"(/api(/v1|/v2/sandboxes)?)?/*$", "", endpoint, count=1)
        # The SDK would send a create again. The core retries what is safe to repeat.
        sdk = Sandboxes(
            api_endpoint=root and f"{root}/api/v2/sandboxes", api_key=key, max_retries=0, timeout=60
        )
        return Api(sdk)

    def create(self, launch: Launch) -> Box:
        options, api, seconds = self.options, self._api.get(), int(self.ready_seconds)
        # A create has no idempotency key, but a name can be taken only once.
        fields = {"name": launch.mark, "labels": dict(launch.labels), **options.create_fields()}
        fields |= {"wait_for_ready": True, "timeout": seconds}
        try:
            if snapshot := _images.snapshot_for(api, options, launch.mark):
                fields["snapshot"] = snapshot
            for name in options.volumes.values():
                _volumes.ensure(api, name, options.volume_size)
            view = api.call("POST", "boxes", json=fields, expect="name", timeout=seconds + 30)
        except SandboxGoneError as error:
            raise ConfigError(f"Check the snapshot and the endpoint. {error}") from error
        except ProviderError as error:
            if status_of(error) == 409:
                with contextlib.suppress(SandboxGoneError):  # The conflict was not over the name.
                    return self.attach(launch.mark)
            raise
        return self._box(view)

    def attach(self, sandbox_id: str) -> Box:
        return self._box(self._api.get().call("GET", "boxes", sandbox_id, expect="name"))

    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        wanted = [f"{name}={value}" for name, value in labels.items()]
        return [
            SandboxInfo(
                id=view["name"],
                mark=(view.get("labels") or {}).get(MARK_LABEL),
                state="paused" if view.get("status") in ASLEEP else "running",
                created=epoch(view.get("created_at")),
                labels=view.get("labels") or {},
            )
            for view in self._api.get().listing("boxes", label=wanted)
            if view.get("status") != "deleting"
        ]

    def list_snapshots(self) -> Iterable[SnapshotInfo]:
        return _snapshots.listed(self._api.get())

    def delete_snapshot(self, snapshot_id: str) -> None:
        _snapshots.delete(self._api.get(), snapshot_id)

    def reap_resources(self, is_orphan: Callable[[str], bool]) -> None:
        _images.reap_builders(self._api.get(), is_orphan)

    def diagnose(self) -> Iterable[tuple[bool, str]]:
        if any(self._keys) or _has_login():
            yield True, "An API key is set." if any(self._keys) else "A login profile is present."
        else:
            yield False, f"Set {CREDENTIALS}."

    def close(self) -> None:
        if api := self._api.take():
            api.sdk.close()

    def _box(self, view: View) -> Box:
        return Box(self._api, view, self.options, self.capabilities)


def _setting(name: str) -> str | None:
    values = (
        os.environ.get(f"{prefix}_{name}", "").strip() for prefix in ("LANGSMITH", "LANGCHAIN")
    )
    return next(filter(None, values), None)


def _has_login() -> bool:
    """Whether `langsmith auth login` has left a profile for the SDK to use."""
    path = os.environ.get("LANGSMITH_CONFIG_FILE") or "~/.langsmith/config.json"
    return os.path.isfile(os.path.expanduser(path))
