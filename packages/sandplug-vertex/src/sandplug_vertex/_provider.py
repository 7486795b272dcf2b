"""Creating, finding and listing sandboxes."""

from __future__ import annotations

import builtins
import importlib.metadata
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sandplug import ConfigError, ProviderError, SandboxInfo, SnapshotInfo
from sandplug.provider import Launch, Provider, Request

from . import _account, _kinds, _names, _parents
from ._code import JavaScriptConnection, PythonConnection
from ._connection import ShellConnection, Unanswered, VertexConnection, describe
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
    checks = "sandplug_vertex._checks:Checks"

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
        if options.snapshot or options.template:
            kind = "snapshot" if options.snapshot else "template"
            name = self._origin(getattr(options, kind), kind)
            engine, config[f"sandbox_environment_{kind}"] = _names.parse(name, kind).engine, name
        else:
            template = None if options.kind == "code" else _kinds.template_config(options)
            engine = _parents.ensure_engine(self.service())
            if template:
                name = _parents.ensure_template(self.service(), engine, template)
                config["sandbox_environment_template"] = name
        service = self.service()
        try:
            operation = service.call(
                service.sandboxes.create,
                name=engine,
                spec=_kinds.sandbox_spec(options),
                config={**config, "wait_for_completion": False},
            )
        except ProviderError as error:
            if not error.retryable and (used := config.get("sandbox_environment_template")):
                found = service.find(service.templates, used)  # `reap` may just have deleted it.
                error.retryable = not found or state_of(found) in _parents.ENDED
            raise
        # The SDK has no public way to ask about this operation.
        get = service.sandboxes._get_sandbox_operation
        made = service.finish(operation, get, "start a sandbox")
        return _connect(service, made.name, _kinds.variant(options), "running")

    def attach(self, sandbox_id: str) -> VertexConnection:
        sandbox_id = self._in_full(sandbox_id, "sandbox")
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
        snapshot_id = self._in_full(snapshot_id, "snapshot")
        service = self.service(_names.parse(snapshot_id, "snapshot"))
        if found := service.find(service.snapshots, snapshot_id):
            _parents.require_ours(found)
            service.remove(service.snapshots, snapshot_id)

    def reap_resources(self, is_orphan: Callable[[str], bool]) -> None:
        """A template has no owner. The one that this spec gives a `warm_pool` is wanted."""
        options, spared = self.options, None
        if options.warm_pool:
            spared = _parents.template_title(options.kind, _kinds.template_config(options))
        _parents.reap_templates(self.service(), spared)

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

    def _in_full(self, name: str, kind: str) -> str:
        """A short name is in the configured project and region, and by default in our engine."""
        if not _names.is_short(name, kind):
            return name
        service = self.service()
        if name.startswith("reasoningEngines/"):
            return f"projects/{service.account.project}/locations/{service.account.location}/{name}"
        if not (engines := _parents.find_engines(service)):
            raise ConfigError(f"Give the full name of {kind} {name}, or set engine.")
        return f"{engines[0].name}/{_names.COLLECTIONS[kind]}/{name.rpartition('/')[2]}"

    def _origin(self, reference: str, kind: str) -> str:
        """The full name of the snapshot or template to start from."""
        service = self.service(_names.parse(name := self._in_full(reference, kind), kind))
        found = service.find(service.snapshots if kind == "snapshot" else service.templates, name)
        if not found or (kind == "template" and state_of(found) in _parents.ENDED):
            raise ConfigError(f"The {kind} {name} has expired, was deleted or never existed.")
        kind_of = _parents.kind_of_child if kind == "snapshot" else _kinds.variant_of_template
        if (actual := kind_of(found)) not in (None, self.options.kind):
            raise ConfigError(f"That {kind} is of a {actual} sandbox. Set kind={actual}.")
        engine = _names.parse(found.name, kind).engine
        # In any other engine, listing and reaping would not see the sandbox.
        if engine not in [each.name for each in _parents.find_engines(self.service())]:
            raise ConfigError(f"That {kind} belongs to another engine. Set engine={engine}.")
        return str(found.name)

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
    if template:
        return _kinds.variant_of_template(template)
    name = sandbox.sandbox_environment_snapshot
    snapshot = name and service.find(service.snapshots, name)
    if variant := snapshot and _parents.kind_of_child(snapshot):
        return str(variant)
    # What it came from is gone, as after a fork. Only a shell sandbox runs a command.
    try:
        shell = ShellConnection(service, sandbox.name, "shell", state_of(sandbox))
        shell.run(Request(command="true", timeout=60))
    except Unanswered as error:
        if getattr(error.__cause__, "retryable", False):
            raise
        return "container"
    return "shell"
