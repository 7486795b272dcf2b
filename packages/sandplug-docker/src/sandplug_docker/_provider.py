"""The `docker` provider."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping

from sandplug import SandboxError, SandboxInfo, SnapshotInfo
from sandplug.provider import Capabilities, Connection, Launch, Provider

from . import _containers, _images
from ._address import find_engine
from ._connection import ArchiveConnection, ExecConnection
from ._engine import Engine
from ._launching import start_container
from ._options import DockerOptions


class DockerProvider(Provider[DockerOptions]):
    """Containers on a Docker or Podman engine."""

    name = "docker"
    options_model = DockerOptions
    capabilities = Capabilities(
        options=frozenset(
            {"image", "dockerfile", "user", "labels", "cpu", "memory", "volumes"}
            | {"network", "hidden_env", "ports"}
        ),
        allow_list=True,
        expiry="lifetime",
        snapshot=True,
        endpoint=True,
        extend=True,
        pause=True,
    )
    ready_seconds = 60.0

    @functools.cached_property
    def _engine(self) -> Engine:
        return Engine(find_engine(self.options))

    @property
    def location(self) -> Mapping[str, str]:
        return self._engine.address.location

    def create(self, launch: Launch) -> Connection:
        return self.attach(start_container(self._engine, self.options, launch))

    def attach(self, sandbox_id: str) -> Connection:
        container = _containers.find(self._engine, sandbox_id)
        if _containers.is_transparent(container.record.runtime):
            return ArchiveConnection(self._engine, container)
        self.capabilities = dataclasses.replace(self.capabilities, snapshot=False)
        return ExecConnection(self._engine, container)

    def list(self, labels: Mapping[str, str]) -> Iterator[SandboxInfo]:
        return _containers.listed(self._engine, labels)

    def list_snapshots(self) -> Iterator[SnapshotInfo]:
        return _images.list_snapshots(self._engine)

    def delete_snapshot(self, snapshot_id: str) -> None:
        _images.delete_snapshot(self._engine, snapshot_id)

    def diagnose(self) -> Iterator[tuple[bool, str]]:
        try:
            address = self._engine.address
            if not address.is_local:
                yield True, f"will use the engine at {address.url}, which was not contacted"
                return
            about = self._engine.call("GET", "/version", timeout=10)
        except SandboxError as error:
            yield False, str(error)
        else:
            system, version = about.get("Os"), about.get("Version")
            yield system == "linux", f"engine {version} at {address.url} runs {system} containers"
