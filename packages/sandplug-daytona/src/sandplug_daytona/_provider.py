"""Creates and finds Daytona sandboxes."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from sandplug import ConfigError, SandboxGoneError, SandboxInfo, SnapshotInfo
from sandplug.provider import (
    MARK_LABEL,
    Capabilities,
    Launch,
    PerProcess,
    Provider,
    first_secret,
    split_hosts,
)

from ._connection import ASLEEP, ENDED, SNAPSHOT_PREFIX, DaytonaConnection
from ._errors import CREDENTIALS, translated
from ._options import DaytonaOptions

if TYPE_CHECKING:
    from daytona import Daytona, v2

_PULL_SECONDS = 1800
_CONNECTIONS = 1000  # Each running command holds one, and a kill must never queue behind them.


class DaytonaProvider(Provider[DaytonaOptions]):
    """Daytona's cloud sandboxes (v2), which can be paused and extended."""

    name = "daytona"
    options_model = DaytonaOptions
    capabilities = Capabilities(
        options=frozenset(
            {"image", "cpu", "memory", "gpu", "labels", "network", "ports", "idle_timeout"}
        ),
        expiry="lifetime",
        allow_list=True,
        snapshot=True,
        endpoint=True,
        extend=True,
        pause=True,
    )
    ready_seconds = 300.0
    works_at_exit = False
    emulator = "sandplug_daytona.emulator:DaytonaEmulator"

    def __init__(self, options: DaytonaOptions) -> None:
        super().__init__(options)
        self._allowed = split_hosts(options.network)
        self._client = PerProcess(self._connect)
        self._image: str | None = None
        if options.gpu or options.persistent is False:
            self.capabilities = dataclasses.replace(self.capabilities, pause=False)

    @translated()
    def create(self, launch: Launch) -> DaytonaConnection:
        from daytona.v2 import NotFoundError, SandboxTerminalStateError

        client, gpu = self._client.get().v2, self.options.gpu
        # A second attempt must name the same image, or its idempotency key is refused.
        self._image = self._image or self._find_image()
        settings = {"labels": launch.labels, "idempotency_key": launch.mark, **self._settings()}
        try:
            if gpu and self._image:
                kind, _, count = gpu.lower().partition(":")
                sandbox = client.create_gpu(
                    self._image, gpu_type=kind, gpu_count=int(count or 1), **settings
                )
            else:
                sandbox = client.create(self._image, persistent=self.capabilities.pause, **settings)
        except SandboxTerminalStateError as error:
            # The listing in which the core looks for strays may not have it yet.
            with contextlib.suppress(Exception):
                client.delete(error.sandbox_id)
            raise
        except NotFoundError as error:
            raise ConfigError(f"Daytona could not create it: {error.message}") from error
        return DaytonaConnection(sandbox, self._client)

    @translated()
    def attach(self, sandbox_id: str) -> DaytonaConnection:
        sandbox = self._client.get().v2.get(sandbox_id)
        if sandbox.state in ENDED:  # It stays readable for a while.
            raise SandboxGoneError(f"Daytona sandbox {sandbox_id} was deleted or reached its ttl.")
        return DaytonaConnection(sandbox, self._client)

    @translated()
    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        found = self._client.get().v2.search_iter(labels=dict(labels) or None, limit=100)
        return [_describe(sandbox) for sandbox in found if sandbox.state not in ENDED]

    @translated()
    def list_snapshots(self) -> Iterable[SnapshotInfo]:
        return [
            SnapshotInfo(image.id, image.created_at.timestamp() if image.created_at else None)
            for image in self._client.get().v2.images.iter()
            if (image.name or "").startswith(SNAPSHOT_PREFIX)
        ]

    @translated()
    def delete_snapshot(self, snapshot_id: str) -> None:
        """An image that is not one of our snapshots is left alone."""
        from daytona.v2 import NotFoundError

        images = self._client.get().v2.images
        with contextlib.suppress(NotFoundError):
            if (images.get(snapshot_id).name or "").startswith(SNAPSHOT_PREFIX):
                images.delete(snapshot_id)

    def diagnose(self) -> Iterable[tuple[bool, str]]:
        yield True, f"daytona {version('daytona')}"
        secrets = (os.getenv(name, "").strip() for name in (CREDENTIALS, "DAYTONA_JWT_TOKEN"))
        if self.options.api_key or any(secrets):
            yield True, "Credentials are set."
        else:
            yield False, f"No credentials. Set {CREDENTIALS}."
        if os.getenv("DAYTONA_API_URL") and not os.getenv("DAYTONA_V2_API_URL"):
            yield False, "The SDK ignores DAYTONA_API_URL. Set DAYTONA_V2_API_URL instead."

    def close(self) -> None:
        if client := self._client.take():
            client.close()

    def _connect(self) -> Daytona:
        import daytona

        config = daytona.DaytonaConfig(
            # The SDK checks the secrets that it finds itself.
            api_key=first_secret(self.options.api_key, credentials="the api_key option"),
            connection_pool_maxsize=_CONNECTIONS,
            events=daytona.v2.SandboxEventsConfig(enabled=False),  # Long polls need no websocket.
        )
        return daytona.Daytona(config)

    def _find_image(self) -> str | None:
        from daytona.v2 import NotFoundError

        name, images = self.options.image, self._client.get().v2.images
        if not name or name.startswith("img_"):
            return name or self.options.snapshot
        if ":" not in name and "/" not in name:
            with contextlib.suppress(NotFoundError):
                return images.get(name).id
        return images.pull(name, region=self.options.region, timeout=_PULL_SECONDS).id

    def _settings(self) -> dict[str, Any]:
        from daytona.v2 import DISABLED, Resources

        options, (domains, ranges) = self.options, self._allowed
        # Whatever is left out here comes from the project's defaults, and those pause by default.
        lifecycle = {"timeout_seconds": math.ceil(options.ttl), "on_timeout": "delete"}
        lifecycle["idle_expiry_seconds"] = math.ceil(options.idle_timeout or DISABLED)
        if options.idle_timeout:
            lifecycle["on_idle_timeout"] = "delete"
        memory, disk = _mebibytes(options.memory), _mebibytes(options.disk)
        # A size alone is only a reservation, and the bill could grow past it.
        resources = Resources(
            cpu=options.cpu,
            cpu_max=options.cpu and math.ceil(options.cpu * 2) / 2,
            memory_mib=memory,
            memory_max_mib=memory,
            disk_mib=disk,
            disk_max_mib=disk,
        )
        settings = {"lifecycle_policy": lifecycle, "resources": resources, "region": options.region}
        if options.network is not None:
            allowed = {"allow_domains": domains, "allow_cidrs": ranges}
            policy = {name: hosts for name, hosts in allowed.items() if hosts}
            settings["network_policy"] = {"block_all": options.network is not True, **policy}
        return settings


def _mebibytes(size: int | None) -> int | None:
    return size and math.ceil(size / 2**20)


def _describe(sandbox: v2.Sandbox) -> SandboxInfo:
    labels, policy, state = sandbox.labels or {}, sandbox.lifecycle_policy, sandbox.state
    return SandboxInfo(
        sandbox.id,
        mark=labels.get(MARK_LABEL),
        state="paused" if state in ASLEEP else "running" if state == "started" else state,
        created=sandbox.created_at.timestamp() if sandbox.created_at else None,
        expires=policy.timeout_at.timestamp() if policy and policy.timeout_at else None,
        labels=labels,
    )
