"""Creates and finds Modal sandboxes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from sandplug import ConfigError, ProviderError, SandboxGoneError, SandboxInfo, SnapshotInfo
from sandplug.provider import MARK_LABEL, Capabilities, Launch, PerProcess, Provider, split_hosts

from ._client import CREDENTIALS, OTHER_CREDENTIALS, connect, translated
from ._connection import ModalConnection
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
        ),
        expiry="lifetime",
        allow_list=True,
        snapshot=True,
        endpoint=True,
    )
    ready_seconds = 300.0
    works_at_exit = False
    emulator = "sandplug_modal.emulator:ModalEmulator"

    def __init__(self, options: ModalOptions) -> None:
        super().__init__(options)
        self._allowed = split_hosts(options.network)
        self._client = PerProcess(lambda: connect(options))
        self._found_app: modal.App | None = None

    @translated()
    def create(self, launch: Launch) -> ModalConnection:
        import modal

        options = self.options
        memory = options.memory and math.ceil(options.memory / 2**20)
        try:
            sandbox = modal.Sandbox.create(
                "sleep",
                "infinity",  # A sandbox ends with its main process.
                app=self._app,
                image=self._image(),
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
                **self._network(),
            )
        except (modal.exception.NotFoundError, modal.exception.ConflictError) as error:
            raise ProviderError(f"Modal could not start the sandbox: {error}") from error
        return ModalConnection(sandbox, self._client, self.options.environment)

    @translated()
    def attach(self, sandbox_id: str) -> ModalConnection:
        import modal

        client = self._client.get()
        try:
            sandbox = modal.Sandbox.from_id(sandbox_id, client)  # This sends nothing.
        except modal.exception.InvalidError as error:
            raise SandboxGoneError(f"Modal has no sandbox {sandbox_id!r}.") from error
        connection = ModalConnection(sandbox, self._client, self.options.environment)
        connection.check_alive()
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

    def _image(self) -> modal.Image:
        import modal

        name, snapshot = self.options.image, self.options.snapshot
        if snapshot:
            try:
                return modal.Image.from_id(snapshot, self._client.get()).build(self._app)
            except modal.exception.NotFoundError as error:
                raise ConfigError(f"Modal has no snapshot {snapshot!r}.") from error
        if not name:
            return modal.Image.debian_slim()
        if name.startswith("im-") and name[3:].isalnum():
            image = modal.Image.from_id(name, self._client.get())
        else:
            image = modal.Image.from_registry(name)
        return image.entrypoint([])  # Our command replaces CMD, but an ENTRYPOINT would stay.

    def _network(self) -> dict[str, Any]:
        from modal import OutboundPolicy, OutboundRoute

        domains, ranges = self._allowed
        routes = [OutboundRoute.tls(domains=domains)] if domains else []
        routes += [OutboundRoute.ip(cidrs=ranges)] if ranges else []
        if not routes:
            return {"block_network": self.options.network is False}
        return {"outbound_policy": OutboundPolicy(routes=[*routes, OutboundRoute.any().block()])}


def _describe(sandbox: modal.Sandbox) -> SandboxInfo | None:
    import modal

    try:
        status, tags = sandbox.status(), sandbox.get_tags()
    except modal.exception.NotFoundError:
        return None
    if status.termination_reason:
        return None
    ready = status.state.value == "ready"
    return SandboxInfo(
        sandbox.object_id,
        mark=tags.get(MARK_LABEL),
        state="running" if ready else "starting",
        # The SDK tells only when the present state began, which settles once it is ready.
        created=status.since.timestamp() if ready else None,
        expires=status.deadline.timestamp() if status.deadline else None,
        labels=tags,
    )
