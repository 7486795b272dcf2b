"""Creates and finds E2B sandboxes."""

from __future__ import annotations

import json
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from sandplug import ConfigError, ProviderError, SandboxGoneError, SandboxInfo, SnapshotInfo
from sandplug.provider import MARK_LABEL, Capabilities, Launch, Provider, first_secret, split_hosts

from . import _templates
from ._errors import CREDENTIALS, translated
from ._options import E2BOptions

if TYPE_CHECKING:
    from ._connection import E2BConnection

_building = threading.Lock()  # A second build of a template would cancel the first.


class E2BProvider(Provider[E2BOptions]):
    """E2B's cloud sandboxes, which can be paused and extended."""

    name = "e2b"
    options_model = E2BOptions
    capabilities = Capabilities(
        options=frozenset(
            {"image", "dockerfile", "cpu", "memory", "labels", "network", "ports"}
            | {"hidden_env", "user", "volumes"}
        ),
        expiry="lifetime",
        allow_list=True,
        snapshot=True,
        endpoint=True,
        extend=True,
        pause=True,
    )
    emulator = "sandplug_e2b.emulator:E2BEmulator"
    checks = "sandplug_e2b._checks:Checks"

    def __init__(self, options: E2BOptions) -> None:
        super().__init__(options)
        self._allowed = sum(split_hosts(options.network), list[str]())

    @translated()
    def create(self, launch: Launch) -> E2BConnection:
        import e2b

        from ._connection import RECORD_LABEL, E2BConnection

        options, access, network = self.options, self._access(), self._network()
        template = _templates.template_name(options)
        sizes: dict[str, Any] = {
            "cpu_count": options.cpu and math.ceil(options.cpu),
            "memory_mb": options.memory and math.ceil(options.memory / 2**27) * 128,
        }
        if options.volumes:
            existing = {volume.name for volume in e2b.Volume.list(**access)}
            for name in set(options.volumes.values()) - existing:
                e2b.Volume.create(name, **access)

        def start() -> e2b.Sandbox | None:
            try:
                return e2b.Sandbox.create(
                    template,
                    timeout=math.ceil(options.ttl),
                    metadata={**launch.labels, RECORD_LABEL: json.dumps(options.recorded())},
                    envs=options.stand_ins(),
                    allow_internet_access=options.network is not False,
                    network=network,
                    volume_mounts=dict(options.volumes),
                    idempotency_key=launch.mark,
                    **(sizes | access),
                )
            except e2b.SandboxException as error:
                if error.status_code != 404:
                    raise
                if not options.needs_build:
                    raise ConfigError(f"E2B could not start {template}: {error}") from error
                return None

        if not (sandbox := start()):
            with _building:
                if not (sandbox := start()):
                    _templates.build(options, template, sizes | access)
        if not (sandbox := sandbox or start()):
            raise ProviderError(f"E2B does not find {template} after its build.", retryable=True)
        connection = E2BConnection(sandbox.sandbox_id, options, access)
        connection.native = sandbox
        return connection

    @translated()
    def attach(self, sandbox_id: str) -> E2BConnection:
        from ._connection import E2BConnection

        if not (sandbox_id.isascii() and sandbox_id.replace("-", "").isalnum()):
            raise SandboxGoneError(f"E2B has no sandbox {sandbox_id!r}.")
        connection = E2BConnection(sandbox_id, self.options, self._access())
        connection.connect(wake=False)
        return connection

    @translated()
    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        import e2b

        pages = e2b.Sandbox.list(e2b.SandboxQuery(metadata=dict(labels)), **self._access())
        return [
            SandboxInfo(
                each.sandbox_id,
                mark=each.metadata.get(MARK_LABEL),
                state=each.state.value,
                created=each.started_at.timestamp(),
                expires=(each.paused_expires_at or each.end_at).timestamp(),
                labels=each.metadata,
            )
            for each in _items(pages)
        ]

    @translated()
    def list_snapshots(self) -> Iterable[SnapshotInfo]:
        import e2b

        return [
            SnapshotInfo(each.snapshot_id, labels=labels)
            for each in _items(e2b.Sandbox.list_snapshots(**self._access()))
            if (labels := _templates.snapshot_labels(next(iter(each.names), ""))) is not None
        ]

    @translated()
    def delete_snapshot(self, snapshot_id: str) -> None:
        """A template that is not one of our snapshots is left alone."""
        import e2b

        if snapshot_id in (each.id for each in self.list_snapshots()):
            e2b.Sandbox.delete_snapshot(snapshot_id, **self._access())

    def diagnose(self) -> Iterable[tuple[bool, str]]:
        yield True, f"e2b {version('e2b')}"
        has_key = bool(self.options.api_key or os.getenv(CREDENTIALS, "").strip())
        yield has_key, "Credentials are set." if has_key else f"No credentials. Set {CREDENTIALS}."

    def _access(self) -> dict[str, Any]:
        """With `E2B_DEBUG`, the SDK would create nothing and run commands on this machine."""
        key = first_secret(self.options.api_key, os.getenv(CREDENTIALS), credentials=CREDENTIALS)
        return {"api_key": key, "domain": self.options.domain, "debug": False}

    def _network(self) -> Any:
        rules = {
            host: [{"transform": {"headers": {k: v.get_secret_value() for k, v in named.items()}}}]
            for host, named in self.options.injected_headers().items()
        }
        allowed = [*dict.fromkeys([*self._allowed, *rules])]
        limits = {"allow_out": allowed, "deny_out": ["0.0.0.0/0"]} if self._allowed else {}
        return {"allow_public_traffic": False, **limits, **({"rules": rules} if rules else {})}


def _items(pages: Any) -> Iterator[Any]:
    while pages.has_next:
        yield from pages.next_items()
