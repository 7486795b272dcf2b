"""Creating, finding and listing sandboxes."""

from __future__ import annotations

import builtins
import importlib.metadata
import os
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandplug import ConfigError, SandboxInfo, SnapshotInfo
from sandplug.provider import Launch, Provider

from . import _account, _kinds, _names, _parents
from ._code import JavaScriptConnection, PythonConnection
from ._connection import ShellConnection, VertexConnection, describe
from ._options import VertexOptions
from ._service import Service, duration, seconds, state_of

_CONNECTIONS = {
    "shell": ShellConnection,
    "python": PythonConnection,
    "javascript": JavaScriptConnection,
}
_MARK = re.compile(r"sp\d+-[a-z0-9-]+")


class VertexProvider(Provider[VertexOptions]):
    """Vertex AI Agent Engine sandboxes: a shell, an interpreter, a container or a browser."""

    name = "vertex"
    options_model = VertexOptions
    capabilities = _kinds.EVERYTHING
    emulator = "sandplug_vertex.emulator:VertexEmulator"

    def __init__(self, options: VertexOptions) -> None:
        super().__init__(options)
        _kinds.check(options)
        self.capabilities = _kinds.CAPABILITIES[_kinds.variant(options)]
        self.ready_seconds = min(options.start_timeout, 180)
        self._engine = None
        if options.engine and "/" in options.engine:
            self._engine = _names.parse(options.engine, "engine")
            if options.location not in (None, self._engine.location):
                raise ConfigError(f"That engine is in {self._engine.location}. Drop the location.")
        self._services: dict[str | None, Service] = {}
        self._lock = threading.Lock()

    def create(self, launch: Launch) -> VertexConnection:
        options = self.options
        # Sandboxes have no labels, so the display name carries the mark.
        config = {"display_name": launch.mark, "ttl": duration(options.ttl)}
        if options.snapshot:
            engine = self._engine_of_snapshot(options.snapshot)
            config["sandbox_environment_snapshot"] = options.snapshot
        elif options.kind == "code":
            engine = _parents.ensure_engine(self.service())
        else:
            template = _kinds.template_config(options)
            engine = _parents.ensure_engine(self.service())
            name = _parents.ensure_template(self.service(), engine, template)
            config["sandbox_environment_template"] = name
        service = self.service()
        operation = service.call(
            service.sandboxes.create,
            name=engine,
            spec=_kinds.sandbox_spec(options),
            config={**config, "wait_for_completion": False},
        )
        # The SDK has no public way to ask about this operation.
        get = service.sandboxes._get_sandbox_operation
        made = service.finish(operation, get, "start a sandbox")
        return _connect(service, made.name, _kinds.variant(options), "running")

    def attach(self, sandbox_id: str) -> VertexConnection:
        service = self.service(_names.parse(sandbox_id, "sandbox"))
        found = describe(service, sandbox_id)
        return _connect(service, found.name, _variant_of(service, found), state_of(found))

    def list(self, labels: Mapping[str, str]) -> Iterator[SandboxInfo]:
        for each in self._children(self.service().sandboxes):
            if state_of(each) not in _parents.ENDED:
                yield SandboxInfo(
                    id=each.name,
                    mark=each.display_name if _MARK.fullmatch(each.display_name or "") else None,
                    state=state_of(each),
                    created=seconds(each.create_time),
                    expires=seconds(each.expire_time),
                )

    def list_snapshots(self) -> Iterator[SnapshotInfo]:
        for each in filter(_parents.kind_of_child, self._children(self.service().snapshots)):
            yield SnapshotInfo(each.name, seconds(each.create_time))

    def delete_snapshot(self, snapshot_id: str) -> None:
        service = self.service(_names.parse(snapshot_id, "snapshot"))
        if found := service.find(service.snapshots, snapshot_id):
            _parents.require_ours(found)
            service.remove(service.snapshots, snapshot_id)

    def diagnose(self) -> Iterator[tuple[bool, str]]:
        try:
            version = importlib.metadata.version("google-cloud-aiplatform")
        except importlib.metadata.PackageNotFoundError:
            yield False, "google-cloud-aiplatform is not installed."
        else:
            yield True, f"google-cloud-aiplatform {version} is installed."
        yield self._diagnose_credentials()
        project = _account.configured_project(self.options) or "that of the credentials"
        yield True, f"The project is {project}, in {_account.find_location(self.options)}."

    def close(self) -> None:
        while self._services:
            self._services.popitem()[1].close()

    def service(self, name: _names.Name | None = None) -> Service:
        """The client for a resource's region, or else for the configured project and region."""
        name = name or self._engine
        key = name.location if name else None
        with self._lock:
            home = self._services.get(None)
            if home and home.account.location == key:
                return home
            if key not in self._services:
                self._services[key] = Service(self.options, name)
            return self._services[key]

    def _children(self, module: Any) -> builtins.list[Any]:
        service = self.service()
        engines = _parents.find_engines(service)
        return [each for engine in engines for each in service.children(module, engine.name)]

    def _engine_of_snapshot(self, name: str) -> str:
        service, kind = self.service(), self.options.kind
        place = _names.parse(name, "snapshot")
        found = self.service(place).find(self.service(place).snapshots, name)
        if not found:
            raise ConfigError(f"The snapshot {name} has expired, was deleted or never existed.")
        if (actual := _parents.kind_of_child(found)) not in (None, kind):
            raise ConfigError(f"That snapshot is of a {actual} sandbox. Set kind={actual}.")
        engine = _names.parse(found.name, "snapshot").engine
        # In any other engine, listing and reaping would not see the sandbox.
        if engine not in [each.name for each in _parents.find_engines(service)]:
            raise ConfigError(f"That snapshot belongs to another engine. Set engine={engine}.")
        return engine

    def _diagnose_credentials(self) -> tuple[bool, str]:
        if url := os.environ.get(_account.EMULATOR_URL):
            return True, f"Requests go to the emulator at {url}."
        if self.options.credentials or self.options.access_token:
            return True, "Credentials are given as an option."
        folder = os.environ.get("CLOUDSDK_CONFIG") or (
            f"{os.environ.get('APPDATA') or os.path.expanduser('~/.config')}/gcloud"
        )
        path = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or (
            f"{folder}/application_default_credentials.json"
        )
        if Path(path).is_file():
            return True, f"Credentials come from {path}."
        return False, (
            f"There is no {path}. Unless this machine is on Google Cloud, check "
            f"{_account.DEFAULT_CREDENTIALS}."
        )


def _connect(service: Service, name: str, variant: str, state: str) -> VertexConnection:
    return _CONNECTIONS.get(variant, VertexConnection)(service, name, variant, state)


def _variant_of(service: Service, sandbox: Any) -> str:
    if variant := _kinds.variant_of_spec(sandbox.spec):
        return variant
    name = sandbox.sandbox_environment_template
    template = name and service.find(service.templates, name)
    return _kinds.variant_of_template(template) if template else "container"
