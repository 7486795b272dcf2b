"""The `local` and `host` providers."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from .._config.plugins import hookimpl
from .._errors import ConfigError, SandboxError, SandboxGoneError, UnsupportedError
from .._lifecycle import marks
from .._provider.base import Launch, Provider
from .._provider.capabilities import Capabilities
from .._provider.connection import Request
from .._provider.options import Options
from .._results import SandboxInfo, SnapshotInfo
from . import launching, mounts, state
from .keeper.plan import Refusal
from .options import LocalOptions

if os.name == "posix":
    from . import snapshots
    from .connection import KeeperConnection, status

OptionsT = TypeVar("OptionsT", bound=Options)

_MISSING = "not installed"
_ELSEWHERE = "Use docker or a cloud provider instead, or host, which does not isolate."
_NAMESPACES = (
    "It needs unprivileged user namespaces: check the sysctls user.max_user_namespaces and, on "
    "Ubuntu, kernel.apparmor_restrict_unprivileged_userns; inside a container, its seccomp profile."
)
_MOUNT_RULES = (
    " A target inside a read-only folder must exist already, and a file cannot cover a folder."
)


class _KeeperProvider(Provider[OptionsT]):
    def attach(self, sandbox_id: str) -> KeeperConnection:
        folder = f"{state.state_folder(self.name)}/{sandbox_id}"
        if not state.is_id(sandbox_id):
            raise state.gone(folder)
        return KeeperConnection(folder, status(folder)[0])

    def list(self, labels: Mapping[str, str]) -> Iterator[SandboxInfo]:
        root = state.state_folder(self.name)
        state.remove_old_crash_notes(root)
        for name in filter(state.is_id, os.listdir(root)):
            with contextlib.suppress(SandboxGoneError):
                record, expires = status(f"{root}/{name}")
                mark, created = record["mark"], record["created"]
                yield SandboxInfo(name, mark, "running", created, expires, record["labels"])

    def _start(
        self, launch: Launch, folder: str, record: dict[str, Any], **plan: Any
    ) -> KeeperConnection:
        record |= {
            "version": 1,
            "features": ["terminal"],
            "mark": launch.mark,
            "labels": dict(launch.labels),
            "created": time.time(),
            "env": self.options.env,
        }
        plan |= {
            "folder": folder,
            "record": json.dumps(record).encode(),
            "ttl": self.options.ttl,
            "owner": None if launch.keep else os.getpid(),
            "env": {os.fsencode(name): os.fsencode(value) for name, value in plan["env"].items()},
        }
        return KeeperConnection(folder, record, launching.start_keeper(plan))


class LocalProvider(_KeeperProvider[LocalOptions]):
    """Linux namespaces on this machine."""

    name = "local"
    options_model = LocalOptions
    capabilities = Capabilities(
        options=frozenset({"labels", "memory", "network", "ports"}),
        expiry="lifetime",
        snapshot=True,
        endpoint=True,
        extend=True,
    )

    def create(self, launch: Launch) -> KeeperConnection:
        if sys.platform != "linux":
            raise UnsupportedError(
                f"local needs Linux namespaces; this is {sys.platform}. {_ELSEWHERE}"
            )
        causes = []
        for engine in self._engines:
            try:
                return self._create_with(engine, launch)
            except Refusal as refusal:
                causes.append(f"{engine}: {str(refusal).removeprefix(f'{engine}: ')}")
        cause = "; ".join(causes)
        chosen = [name for name in ("mounts", "rootfs") if getattr(self.options, name)]
        if chosen and not all(map(_trouble_with, self._engines)):
            raise ConfigError(
                f"local works here, but not with the given {' and '.join(chosen)} ({cause})."
                + _MOUNT_RULES * bool(self.options.mounts)
            )
        if all(each.endswith(_MISSING) for each in causes):
            remedy = "Install bubblewrap or util-linux."
        else:
            remedy = _NAMESPACES
        raise UnsupportedError(f"local cannot isolate here ({cause}). {remedy} {_ELSEWHERE}")

    @property
    def _engines(self) -> tuple[str, ...]:
        return ("bwrap", "unshare") if self.options.engine == "auto" else (self.options.engine,)

    def _create_with(self, engine: str, launch: Launch) -> KeeperConnection:
        options = self.options
        program = shutil.which(engine)
        if not program:
            raise Refusal(_MISSING)
        folder = f"{state.state_folder(self.name)}/{state.new_id()}"
        workdir = options.workdir or mounts.WORKSPACE
        shares = options.shares
        for _, source, _ in shares:
            if not os.path.exists(source):
                raise ConfigError(f"Cannot mount {source}: it no longer exists.")
        saved = snapshots.selection(workdir, [target for _, _, target in shares])
        if options.snapshot:
            archive = str(snapshots.locate(options.snapshot).resolve())
            shares.append(("ro", archive, snapshots.MOUNT_POINT))
        files = mounts.etc_files(network=bool(options.network))
        env = {"PATH": mounts.search_path(options.rootfs), "HOME": mounts.HOME, "USER": "sandbox"}
        connection = self._start(
            launch,
            folder,
            {"workdir": workdir, "saved": saved},
            engine=engine,
            program=os.path.abspath(program),
            folders=[*mounts.FOLDERS],
            files=files,
            mounts=mounts.build(folder, [*files], options.rootfs, workdir, shares),
            env=env | {"LANG": "C.UTF-8"},
            user=None if os.geteuid() else launching.unused_user(),
            network=bool(options.network),
            memory=options.memory,
            processes=options.processes,
        )
        try:
            if options.snapshot:
                snapshots.restore(folder, saved)
            if options.workdir:
                connection.make_workdir()
        except BaseException:
            connection.destroy()
            raise
        return connection

    def list_snapshots(self) -> Iterator[SnapshotInfo]:
        return snapshots.listed()

    def delete_snapshot(self, snapshot_id: str) -> None:
        snapshots.delete(snapshot_id)

    def diagnose(self) -> Iterator[tuple[bool, str]]:
        troubles = {engine: _trouble_with(engine) for engine in self._engines}
        works = not all(troubles.values())
        for engine, trouble in troubles.items():
            if not trouble:
                yield True, f"engine={engine} starts a sandbox and runs a command"
            elif works:
                yield True, f"engine={engine} does not work, and is not needed"
            else:
                yield False, f"engine={engine}: {trouble}"


class HostProvider(_KeeperProvider[Options]):
    """A scratch folder on this machine, with no isolation."""

    name = "host"
    capabilities = Capabilities(
        options=frozenset({"labels", "ports"}),
        expiry="lifetime",
        isolated=False,
        endpoint=True,
        extend=True,
    )

    def create(self, launch: Launch) -> KeeperConnection:
        folder = f"{state.state_folder(self.name)}/{state.new_id()}"
        env = {"HOME": f"{folder}/home", "TMPDIR": f"{folder}/tmp", "LANG": "C.UTF-8"}
        try:
            if self.options.workdir:
                os.makedirs(self.options.workdir, exist_ok=True)
            return self._start(
                launch,
                folder,
                {"workdir": self.options.workdir or f"{folder}/workspace", "saved": []},
                engine=None,
                user=None,
                folders=["workspace", "home", "tmp"],
                files={},
                env=env | {"PATH": os.environ.get("PATH", os.defpath)},
            )
        except (Refusal, OSError) as error:
            raise ConfigError(f"host cannot start: {error}.") from error

    def diagnose(self) -> Iterator[tuple[bool, str]]:
        trouble = _trouble_running(HostProvider(Options()))
        yield not trouble, trouble or "runs a command, and does not isolate"


def _trouble_with(engine: str) -> str | None:
    """What keeps the engine from starting a sandbox that has no options."""
    return _trouble_running(LocalProvider(LocalOptions(engine=engine)))


def _trouble_running(provider: Provider[Any]) -> str | None:
    """What keeps a new sandbox of this provider from running a command."""
    try:
        connection = provider.create(marks.new_launch({}, keep=False))
        try:
            output = connection.run(Request(command="echo $((6 * 7))", timeout=60)).output
        finally:
            connection.destroy()
    except (SandboxError, TimeoutError) as error:
        return str(error)
    return None if output == b"42\n" else f"its shell answered {output[:200]!r} to a test"


@hookimpl
def sandplug_providers() -> list[type[Provider[Any]]]:
    return [LocalProvider, HostProvider]
