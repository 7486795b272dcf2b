"""Creates and finds Modal sandboxes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from sandplug import ConfigError, ProviderError, SandboxGoneError, SandboxInfo, SnapshotInfo
from sandplug.provider import MARK_LABEL, Capabilities, Launch, PerProcess, Provider, split_hosts

from . import _records
from ._client import CREDENTIALS, OTHER_CREDENTIALS, connect, translated
from ._connection import RECORD_TAG, ModalConnection
from ._images import build_image
from ._options import ModalOptions
from ._snapshots import Snapshots

if TYPE_CHECKING:
    import modal


class ModalProvider(Provider[ModalOptions]):
    """Modal's cloud sandboxes, with GPUs."""

    name = "modal"
    options_model = ModalOptions
    capabilities = Capabilities(
        options=frozenset(
            {"image", "cpu", "memory", "gpu", "labels", "network", "ports", "idle_timeout"}
            | {"dockerfile", "hidden_env", "user", "volumes"}
        ),
        expiry="lifetime",
        allow_list=True,
        snapshot=True,
        endpoint=True,
    )
    ready_seconds = 300.0
    works_at_exit = False
    emulator = "sandplug_modal.emulator:ModalEmulator"
    checks = "sandplug_modal._checks:Checks"

    def __init__(self, options: ModalOptions) -> None:
        super().__init__(options)
        self._allowed = split_hosts(options.network)
        self._client = PerProcess(lambda: connect(options))
        self._found_app: modal.App | None = None

    @translated()
    def create(self, launch: Launch) -> ModalConnection:
        import modal

        options, network = self.options, self._network()
        memory = options.memory and math.ceil(options.memory / 2**20)
        try:
            sandbox = modal.Sandbox.create(
                "sleep",
                "infinity",  # A sandbox ends with its main process.
                app=self._app,
                image=build_image(options, self._app, self._client.get()),
                env=dict(options.stand_ins()),
                volumes={path: self._volume(name) for path, name in options.volumes.items()},
                name=launch.mark,  # Names are unique, so a resent request cannot make a second.
                tags=dict(launch.labels),
                timeout=math.ceil(options.ttl),
                idle_timeout=math.ceil(options.idle_timeout) if options.idle_timeout else None,
                # One number would be only a request, and the bill could grow past it.
                cpu=(options.cpu, options.cpu) if options.cpu else None,
                memory=(memory, memory) if memory else None,
                gpu=options.gpu,
                region=options.region,
                client=self._client.get(),
                **network,
            )
        except (modal.exception.NotFoundError, modal.exception.ConflictError) as error:
            raise ProviderError(f"Modal could not start the sandbox: {error}") from error
        connection = ModalConnection(sandbox, self._client, options.environment)
        connection.store_record(options.recorded(), launch.labels)
        return connection

    @translated()
    def attach(self, sandbox_id: str) -> ModalConnection:
        import modal

        client = self._client.get()
        try:
            sandbox = modal.Sandbox.from_id(sandbox_id, client)  # This sends nothing.
        except modal.exception.InvalidError as error:
            raise SandboxGoneError(f"Modal has no sandbox {sandbox_id!r}.") from error
        connection = ModalConnection(sandbox, self._client, self.options.environment)
        connection.state()
        return connection

    @translated()
    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        import modal

        found = modal.Sandbox.list(
            app_id=self._app.app_id, tags=dict(labels), client=self._client.get()
        )
        with ThreadPoolExecutor(16) as pool:  # Each takes two requests of its own.
            return [info for info in pool.map(_describe, found) if info]

    @translated()
    def list_snapshots(self) -> Iterable[SnapshotInfo]:
        return self._snapshots.list()

    @translated()
    def delete_snapshot(self, snapshot_id: str) -> None:
        self._snapshots.delete(snapshot_id)

    def diagnose(self) -> Iterable[tuple[bool, str]]:
        import modal
        from modal.config import config

        yield True, f"modal {modal.__version__}"
        paired = all((config[name] or "").strip() for name in ("token_id", "token_secret"))
        if self.options.token_id or paired or any(map(config.get, OTHER_CREDENTIALS)):
            yield True, "Credentials are set."
        else:
            yield False, f"No credentials. Set {CREDENTIALS}."

    @property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self._client.get(), self.options.environment)

    @property
    def _app(self) -> modal.App:
        import modal

        try:
            self._found_app = self._found_app or modal.App.lookup(
                self.options.app,
                create_if_missing=True,
                environment_name=self.options.environment,
                client=self._client.get(),
            )
        except modal.exception.NotFoundError as error:
            raise ConfigError(f"Check the Modal environment: {error}") from error
        except modal.exception.ConnectionError as error:
            # Not retryable: the SDK has tried for a minute, and each further try would take one.
            raise ProviderError(f"Modal cannot be reached: {error}") from error
        return self._found_app

    def _volume(self, name: str) -> modal.Volume:
        import modal

        return modal.Volume.from_name(
            name,
            create_if_missing=True,
            environment_name=self.options.environment,
            client=self._client.get(),
        )

    def _network(self) -> dict[str, Any]:
        """The first route that matches a connection handles it."""
        from modal import OutboundPolicy, OutboundRoute, Secret

        domains, ranges = self._allowed
        routes = [
            OutboundRoute.https(
                domains=[host],
                header_replacements=[
                    {
                        # It travels with the policy. Modal does not store it.
                        "secret": Secret.from_dict({"VALUE": value.get_secret_value()}),
                        "headers": {header: "$VALUE"},
                    }
                    for header, value in headers.items()
                ],
            )
            for host, headers in self.options.injected_headers().items()
        ]
        if domains:
            routes.append(OutboundRoute.tls(domains=domains))
        if ranges:
            routes.append(OutboundRoute.ip(cidrs=ranges))
        if not routes:
            return {"block_network": self.options.network is False}
        routes.append(OutboundRoute.any().block() if domains or ranges else OutboundRoute.any())
        decrypts = bool(self.options.hidden_env)
        return {"outbound_policy": OutboundPolicy(routes=routes, allow_tls_decryption=decrypts)}


def _describe(sandbox: modal.Sandbox) -> SandboxInfo | None:
    import modal

    try:
        status, tags = sandbox.status(), sandbox.get_tags()
    except modal.exception.NotFoundError:
        return None
    if status.termination_reason:
        return None
    # The SDK tells only when the present state began, which settles once it is ready.
    began = status.since.timestamp() if status.state.value == "ready" else None
    ttl = _records.join(tags, RECORD_TAG).get("ttl")
    return SandboxInfo(
        sandbox.object_id,
        mark=tags.get(MARK_LABEL),
        state="running" if began else "starting",
        created=began,
        expires=began + ttl if began and ttl else None,
        labels=tags,
    )
