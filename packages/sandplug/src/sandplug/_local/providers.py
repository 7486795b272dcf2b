"""The `local` and `host` providers."""

from __future__ import annotations

import contextlib
import copy
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from .._config.plugins import hookimpl
from .._errors import ConfigError, SandboxError, SandboxGoneError, UnsupportedError
from .._lifecycle import marks
from .._provider.base import MARK_LABEL, Launch, Provider
from .._provider.capabilities import Capabilities
from .._provider.connection import Request
from .._provider.options import Options
from .._results import SandboxInfo, SnapshotInfo
from . import state
from .keeper.plan import NATIVE, Refusal
from .options import LocalOptions

if os.name == "posix":
    from . import creating, diagnosis, snapshots
    from .connection import KeeperConnection, start, status

OptionsT = TypeVar("OptionsT", bound=Options)

_ELSEWHERE = "Use docker or a cloud provider instead, or host, which does not isolate."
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


class LocalProvider(_KeeperProvider[LocalOptions]):
    """Linux namespaces on this machine."""

    name = "local"
    options_model = LocalOptions
    capabilities = Capabilities(
        options=frozenset(
            {
                "cpu",
                "dockerfile",
                "hidden_env",
                "image",
                "labels",
                "memory",
                "network",
                "ports",
                "user",
                "volumes",
            }
        ),
        allow_list=True,
        native_fork=True,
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
        options = self.options
        saved_image = snapshots.image_of(options.snapshot) if options.snapshot else None
        if saved_image:  # It is the snapshot's own that counts, whatever `image` says.
            seed = str(snapshots.locate(options.snapshot or ""))
            return self._create_on_image(launch, saved_image, seed)
        if options.image or options.dockerfile:
            if options.snapshot:
                raise ConfigError(
                    "That snapshot is of a sandbox without an image. Leave image out."
                )
            return self._create_on_image(launch, None, None)
        return self._create(launch, self._engines, None)

    def fork(self, sandbox_id: str, launch: Launch) -> KeeperConnection:
        folder = f"{state.state_folder(self.name)}/{sandbox_id}"
        record = status(folder)[0]
        if "image" not in record:
            snapshot = snapshots.save(folder, record["saved"], {MARK_LABEL: launch.mark})
            restorer = copy.copy(self)
            restorer.options = self.options.model_copy(update={"snapshot": snapshot})
            try:
                return restorer.create(launch)
            finally:
                snapshots.delete(snapshot)
        child = self._create_on_image(launch, record["image"], f"{folder}/upper")
        try:
            state.check_serving(folder)
        except BaseException:
            child.destroy()
            raise
        return child

    @property
    def _engines(self) -> tuple[str, ...]:
        if self.options.user not in (None, "sandbox", "1000", "1000:1000"):
            return (NATIVE,)
        return ("bwrap", "unshare") if self.options.engine == "auto" else (self.options.engine,)

    def _create_on_image(
        self, launch: Launch, saved: dict[str, Any] | None, seed: str | None
    ) -> KeeperConnection:
        from .images import obtaining
        from .images.store import Image, Store

        if self.options.rootfs:
            raise ConfigError("That snapshot has an image of its own. Leave rootfs out.")
        try:
            store = Store()
        except Refusal as refusal:
            raise UnsupportedError(f"local cannot run images: {refusal}. {_ELSEWHERE}") from None
        with store.locked():
            if saved:
                image = obtaining.recover(store, Image.from_json(saved))
            elif self.options.dockerfile:
                from .images.building import build

                image = build(store, self.options.dockerfile)
            else:
                image = obtaining.obtain(store, self.options.image or "")
            root = creating.Root(image, store.lowers(image.layers), seed)
            return self._create(launch, (NATIVE,), root)

    def _create(
        self, launch: Launch, engines: tuple[str, ...], root: creating.Root | None
    ) -> KeeperConnection:
        causes = []
        for engine in engines:
            try:
                return creating.create(self.options, launch, engine, root, self.name)
            except Refusal as refusal:
                causes.append(f"{engine}: {str(refusal).removeprefix(f'{engine}: ')}")
        cause = "; ".join(causes)
        chosen = [name for name in ("mounts", "rootfs", "volumes") if getattr(self.options, name)]
        if chosen and "overlay" not in cause and not all(map(_trouble_with, engines)):
            rules = "" if chosen == ["rootfs"] else _MOUNT_RULES
            raise ConfigError(
                f"local works here, but not with the given {' and '.join(chosen)} ({cause}).{rules}"
            )
        if all(each.endswith(creating.MISSING) for each in causes):
            remedy = "Install bubblewrap or util-linux."
        else:
            remedy = diagnosis.NAMESPACES
            if NATIVE in engines:
                remedy = (
                    diagnosis.OVERLAYS if "overlay" in cause else f"{remedy} {diagnosis.APPARMOR}"
                )
        raise UnsupportedError(f"local cannot isolate here ({cause}). {remedy} {_ELSEWHERE}")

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
        if works:
            yield from diagnosis.extras(
                self.options, lambda each: _trouble_running(LocalProvider(each))
            )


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
            record = {"workdir": self.options.workdir or f"{folder}/workspace", "saved": []}
            plan = {
                "engine": None,
                "user": None,
                "folders": dict.fromkeys(("workspace", "home", "tmp"), 0o700),
                "files": {},
                "env": env | {"PATH": os.environ.get("PATH", os.defpath)},
            }
            return start(self.options, launch, folder, record, plan)
        except (Refusal, OSError) as error:
            raise ConfigError(f"host cannot start: {error}.") from error

    def diagnose(self) -> Iterator[tuple[bool, str]]:
        trouble = _trouble_running(HostProvider(Options()))
        yield not trouble, trouble or "runs a command, and does not isolate"


def _trouble_with(engine: str) -> str | None:
    """What keeps the engine from starting a sandbox that has no options."""
    options = LocalOptions(user="root") if engine == NATIVE else LocalOptions(engine=engine)
    return _trouble_running(LocalProvider(options))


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
