"""Creates and finds LangSmith sandboxes."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from sandplug import (
    AuthError,
    ConfigError,
    ProviderError,
    SandboxGoneError,
    SandboxInfo,
    SnapshotInfo,
)
from sandplug.provider import MARK_LABEL, Capabilities, Launch, PerProcess, Provider, first_secret

from . import _snapshots
from ._connection import ASLEEP, Box, epoch
from ._errors import CREDENTIALS, status_of, translated
from ._options import LangSmithOptions

if TYPE_CHECKING:
    from langsmith.sandbox import Sandboxes

_PAGE = 100


class LangSmithProvider(Provider[LangSmithOptions]):
    """Sandboxes on LangSmith."""

    name = "langsmith"
    options_model = LangSmithOptions
    capabilities = Capabilities(
        options=frozenset({"image", "labels", "cpu", "memory", "network", "ports"}),
        expiry="idle",
        allow_list=True,
        snapshot=True,
        endpoint=True,
        pause=True,
    )
    emulator = "sandplug_langsmith.emulator:LangSmithEmulator"

    def __init__(self, options: LangSmithOptions) -> None:
        super().__init__(options)
        # Read here, because the SDK remembers the first values that it sees.
        self._keys = options.api_key, _setting("SANDBOX_API_KEY"), _setting("API_KEY")
        self._endpoint = options.endpoint or _setting("ENDPOINT")
        self._client = PerProcess(self._connect)

    def _connect(self) -> Sandboxes:
        key, endpoint = first_secret(*self._keys, credentials=CREDENTIALS), self._endpoint
        if not (key or _has_login()):
            raise AuthError(f"LangSmith's API key is missing. Set {CREDENTIALS}.")
        from langsmith.sandbox import Sandboxes

        root = endpoint and re.sub(r"(/api(/v1|/v2/sandboxes)?)?/*$", "", endpoint, count=1)
        # The SDK would send a create again. The core retries what is safe to repeat.
        return Sandboxes(
            api_endpoint=root and f"{root}/api/v2/sandboxes", api_key=key, max_retries=0, timeout=60
        )

    def create(self, launch: Launch) -> Box:
        options, client = self.options, self._client.get()
        snapshot = options.snapshot
        if options.image:
            snapshot = _snapshots.of_image(client, options.image, options)
        try:
            with translated():
                # A create has no idempotency key, but a name can be taken only once.
                box = client.create_sandbox(
                    name=launch.mark,
                    labels=dict(launch.labels),
                    snapshot=snapshot,
                    timeout=int(self.ready_seconds),
                    **options.create_arguments(),
                )
        except SandboxGoneError as error:
            raise ConfigError(f"Check the snapshot and the endpoint. {error}") from error
        except ProviderError as error:
            if status_of(error) == 409:
                with contextlib.suppress(SandboxGoneError):  # The conflict was not over the name.
                    return self.attach(launch.mark)
            raise
        return Box(self._client, box)

    @translated()
    def attach(self, sandbox_id: str) -> Box:
        return Box(self._client, self._client.get().get_sandbox(sandbox_id))

    @translated()
    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        # The SDK's `list_sandboxes` stops after the first page.
        wanted = [f"{name}={value}" for name, value in labels.items()]
        return [
            SandboxInfo(
                id=box.name,
                mark=(box.labels or {}).get(MARK_LABEL),
                state="paused" if box.status in ASLEEP else "running",
                created=epoch(box.created_at),
                labels=box.labels or {},
            )
            for box in self._client.get().boxes.list(label=wanted, page_size=_PAGE)
            if box.name and box.status != "deleting"
        ]

    @translated()
    def list_snapshots(self) -> Iterable[SnapshotInfo]:
        snapshots, prefix = self._client.get().snapshots, _snapshots.CAPTURED
        return [
            SnapshotInfo(snapshot.id, epoch(snapshot.created_at))
            for snapshot in snapshots.list(name_contains=prefix, page_size=_PAGE)
            if snapshot.id
            and snapshot.status != "deleting"
            and (snapshot.name or "").startswith(prefix)
        ]

    def delete_snapshot(self, snapshot_id: str) -> None:
        """One that `snapshot` did not take is left alone."""
        with contextlib.suppress(SandboxGoneError), translated():
            snapshot = self._client.get().get_snapshot(snapshot_id)
            if snapshot.name.startswith(_snapshots.CAPTURED):
                self._client.get().delete_snapshot(snapshot.id)

    def diagnose(self) -> Iterable[tuple[bool, str]]:
        if any(self._keys) or _has_login():
            yield True, "An API key is set." if any(self._keys) else "A login profile is present."
        else:
            yield False, f"Set {CREDENTIALS}."

    def close(self) -> None:
        if client := self._client.take():
            client.close()


def _setting(name: str) -> str | None:
    values = (
        os.environ.get(f"{prefix}_{name}", "").strip() for prefix in ("LANGSMITH", "LANGCHAIN")
    )
    return next(filter(None, values), None)


def _has_login() -> bool:
    """Whether `langsmith auth login` has left a profile for the SDK to use."""
    path = os.environ.get("LANGSMITH_CONFIG_FILE") or "~/.langsmith/config.json"
    return os.path.isfile(os.path.expanduser(path))
