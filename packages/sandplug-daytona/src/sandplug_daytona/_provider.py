"""Creates and finds Daytona sandboxes."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from sandplug import (
    ConfigError,
    ProviderError,
    SandboxError,
    SandboxGoneError,
    SandboxInfo,
    SnapshotInfo,
)
from sandplug.provider import MARK_LABEL, Capabilities, Launch, Provider, retrying, split_hosts

from . import _secrets, _snapshots
from ._client import Clients
from ._connection import ENDED, VOLUMES_LABEL, DaytonaConnection, check_exists, plain_state
from ._errors import CREDENTIALS, translated
from ._images import find_image
from ._options import DaytonaOptions

if TYPE_CHECKING:
    from daytona import v2

logger = logging.getLogger("sandplug")


class DaytonaProvider(Provider[DaytonaOptions]):
    """Daytona's cloud sandboxes (v2), which can be paused, extended and forked."""

    name = "daytona"
    options_model = DaytonaOptions
    capabilities = Capabilities(
        options=frozenset(
            {"image", "cpu", "memory", "gpu", "labels", "network", "ports", "idle_timeout"}
            | {"dockerfile", "hidden_env", "user", "volumes"}
        ),
        expiry="lifetime",
        allow_list=True,
        snapshot=True,
        endpoint=True,
        extend=True,
        pause=True,
        native_fork=True,
    )
    ready_seconds = 300.0
    works_at_exit = False
    emulator = "sandplug_daytona.emulator:DaytonaEmulator"
    checks = "sandplug_daytona._checks:Checks"

    def __init__(self, options: DaytonaOptions) -> None:
        super().__init__(options)
        self._network = _network_policy(options)
        self._clients = Clients(options)
        self._image: str | None = None
        self._unclaimed_mark: str | None = None  # Of secrets that no sandbox is known to have.
        pause = not (options.gpu or options.volumes or options.persistent is False)
        self.capabilities = dataclasses.replace(
            self.capabilities, pause=pause, native_fork=pause and not options.hidden_env
        )

    @translated()
    def create(self, launch: Launch) -> DaytonaConnection:
        from daytona.v2 import NotFoundError, SandboxTerminalStateError, VolumeMount

        api, options, labels = self._clients.api, self.options, dict(launch.labels)
        options.hidden_values()  # A missing one is refused before any build.
        # A second attempt must name the same image, or its idempotency key is refused.
        self._image = self._image or find_image(api, options)
        settings = {"labels": labels, "idempotency_key": launch.mark, **self._settings()}
        if options.volumes:
            labels[VOLUMES_LABEL] = json.dumps(options.volumes)
            settings["volumes"] = [
                VolumeMount(volume_id=api.volumes.get(name, create=True).id, mount_path=path)
                for path, name in options.volumes.items()
            ]
        if options.hidden_env:
            labels[_secrets.COUNT_LABEL] = str(len(options.hidden_env))
            self._unclaimed_mark = launch.mark
            settings["secrets"] = _secrets.store(api, launch.mark, options)
        try:
            if options.gpu and self._image:
                kind, _, count = options.gpu.lower().partition(":")
                sandbox = api.create_gpu(
                    self._image, gpu_type=kind, gpu_count=int(count or 1), **settings
                )
            else:
                persistent = options.persistent or self.capabilities.pause
                sandbox = api.create(self._image, persistent=persistent, **settings)
        except SandboxTerminalStateError as error:
            self._discard(error.sandbox_id)
            raise
        except NotFoundError as error:
            raise ConfigError(f"Daytona could not create it: {error.message}") from error
        self._check_ttl(sandbox)
        return self._connect(sandbox, labels)

    @translated()
    def fork(self, sandbox_id: str, launch: Launch) -> DaytonaConnection:
        """The request takes neither labels nor a lifetime, so at first the mark is in the name."""
        source = self._clients.api.get(sandbox_id)
        check_exists(source)
        source.exec(argv=["sync"])  # Only the disk is copied, and not what is still in memory.
        fork = source.fork(name=launch.mark, memory=False, idempotency_key=launch.mark)
        try:
            if fork.state in ("error", *ENDED):
                raise ProviderError(f"Daytona could not fork the sandbox: {fork.error}")
            fork.update_lifecycle_policy(**self._lifecycle())
            fork.set_labels(launch.labels)
        except BaseException:
            self._discard(fork.id)
            raise
        self._check_ttl(fork)
        return self._connect(fork, launch.labels)

    @translated()
    def attach(self, sandbox_id: str) -> DaytonaConnection:
        sandbox = self._clients.api.get(sandbox_id)
        check_exists(sandbox)
        return self._connect(sandbox, sandbox.labels or {})

    @translated()
    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        found = self._clients.api.search_iter(labels=dict(labels) or None, limit=100)
        return [_describe(sandbox) for sandbox in found if sandbox.state not in ENDED]

    @translated()
    def list_snapshots(self) -> Iterable[SnapshotInfo]:
        return _snapshots.list_all(self._clients.api)

    @translated()
    def delete_snapshot(self, snapshot_id: str) -> None:
        _snapshots.delete(self._clients.api, snapshot_id)

    @translated()
    def reap_resources(self, is_orphan: Callable[[str], bool]) -> None:
        """Secrets, and forks whose maker died before it could label them."""
        api = self._clients.api
        _secrets.delete_orphans(api, is_orphan)
        for sandbox in tuple(api.search_iter(name_prefix="sp1-", limit=100)):
            name, is_labelled = sandbox.name or "", MARK_LABEL in (sandbox.labels or {})
            if not is_labelled and Launch.is_mark(name) and is_orphan(name):
                self._discard(sandbox.id)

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
        with contextlib.closing(self._clients):
            if mark := self._unclaimed_mark:
                self._unclaimed_mark, count = None, len(self.options.hidden_env)
                self._clean_up(lambda: _secrets.delete(self._clients.api, mark, count))

    def _connect(self, sandbox: v2.Sandbox, labels: Mapping[str, str]) -> DaytonaConnection:
        self._unclaimed_mark = None
        return DaytonaConnection(sandbox, self._clients, self.capabilities, labels)

    def _check_ttl(self, sandbox: v2.Sandbox) -> None:
        """A plan may shorten it. That is refused, unless the ttl was only our default."""
        wanted, policy = math.ceil(self.options.ttl), sandbox.lifecycle_policy
        if not policy or (granted := policy.timeout_seconds or wanted) >= wanted:
            return
        if "ttl" in self.options.model_fields_set:
            self._discard(sandbox.id)
            raise ConfigError(f"Daytona allows this account a ttl of at most {granted} s.")
        logger.warning("Daytona has cut the ttl of sandbox %s to %s s.", sandbox.id, granted)

    def _discard(self, sandbox_id: str) -> None:
        """The listing in which the core looks for strays may not have it yet."""
        self._clean_up(lambda: self._clients.api.delete(sandbox_id))

    def _clean_up(self, delete: Callable[[], None]) -> None:
        """After a failure, which a second one must not hide."""
        try:
            retrying(translated()(delete))
        except SandboxGoneError:
            pass
        except SandboxError as error:
            logger.warning("Something is left on Daytona for reap() to find: %s", error)

    def _lifecycle(self) -> dict[str, Any]:
        """Whatever is left out comes from the project's defaults, and those pause by default."""
        from daytona.v2 import DISABLED

        idle = self.options.idle_timeout
        return {
            "timeout_seconds": math.ceil(self.options.ttl),
            "on_timeout": "delete",
            "idle_expiry_seconds": math.ceil(idle or DISABLED),
            **({"on_idle_timeout": "delete"} if idle else {}),
        }

    def _settings(self) -> dict[str, Any]:
        from daytona.v2 import Resources

        options = self.options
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
        settings = {"resources": resources, "region": options.region}
        return {"lifecycle_policy": self._lifecycle(), **settings, **self._network}


def _network_policy(options: DaytonaOptions) -> dict[str, Any]:
    if options.network is None:
        return {}
    domains, ranges = split_hosts(options.network)
    if wrong := next((each for each in ranges if ":" in each), None):
        raise ConfigError(f"Daytona's allow-list takes no IPv6 address, such as {wrong}.")
    if domains or ranges:
        hidden = (host for name in options.hidden_env for host in options.hidden_hosts(name))
        domains = list(dict.fromkeys([*domains, *hidden]))
    if domains and ranges:
        warnings.warn(
            f"Beside a domain, Daytona keeps ports 80 and 443 closed for {', '.join(ranges)}. "
            "List web servers by name.",
            stacklevel=1,
        )
    allowed = {"allow_domains": domains, "allow_cidrs": ranges}
    policy = {name: hosts for name, hosts in allowed.items() if hosts}
    return {"network_policy": {"block_all": options.network is not True, **policy}}


def _mebibytes(size: int | None) -> int | None:
    return size and math.ceil(size / 2**20)


def _describe(sandbox: v2.Sandbox) -> SandboxInfo:
    labels, policy = sandbox.labels or {}, sandbox.lifecycle_policy
    # A new fork may still carry its parent's labels.
    is_fork = Launch.is_mark(sandbox.name or "")
    return SandboxInfo(
        sandbox.id,
        mark=sandbox.name if is_fork else labels.get(MARK_LABEL),
        state=plain_state(sandbox.state),
        created=sandbox.created_at.timestamp() if sandbox.created_at else None,
        expires=policy.timeout_at.timestamp() if policy and policy.timeout_at else None,
        labels=labels,
    )
