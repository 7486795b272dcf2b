"""Turns the options of `local` into a keeper's plan, and the plan into a sandbox."""

from __future__ import annotations

import dataclasses
import os
import posixpath
import shutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._errors import ConfigError, UnsupportedError
from .._provider.base import Launch
from . import egress, ids, launching, mounts, snapshots, state, volumes
from .connection import KeeperConnection, ask, start
from .keeper import seccomp
from .keeper.plan import NATIVE, Mount, Overlay, Refusal
from .options import LocalOptions

if TYPE_CHECKING:
    from .images.store import Image

MISSING = "not installed"
_INHERITED = (
    "cpu",
    "memory",
    "ports",
    "processes",
    "protect_git",
    "rootfs",
    "seccomp",
    "ttl",
    "user",
)
# With one uid, apt cannot become the user that it downloads as.
_APT_SETTINGS = "/dev/.apt.conf"


@dataclass(frozen=True)
class Root:
    """An image as a sandbox's root.

    Attributes:
        lowers: Its layers' folders, from the top down.
        seed: A snapshot, or another sandbox's writable layer, whose files go on top.
        overlay: For a step of a build, whose writable layer outlives it.
    """

    image: Image
    lowers: list[str]
    seed: str | None = None
    overlay: Overlay | None = None


def create(
    options: LocalOptions, launch: Launch, engine: str, root: Root | None, provider: str = "local"
) -> KeeperConnection:
    """Raises `Refusal` if this engine cannot build the sandbox."""
    program = engine if engine == NATIVE else shutil.which(engine)
    if not program:
        raise Refusal(MISSING)
    folder = f"{state.state_folder(provider)}/{state.new_id()}"
    with egress.Gateway(options, keep=launch.keep) as gateway:
        shares_network = options.network is True and not gateway.is_needed
        files = mounts.etc_files(network=shares_network) | gateway.etc_files
        record, plan = (
            _on_image(options, folder, files, root) if root else _on_host(options, folder, files)
        )
        plan |= {"engine": engine, "program": os.path.abspath(program), "network": shares_network}
        plan |= _identity(options, engine, plan) | _bounds(options)
        plan["env"] = {"LANG": "C.UTF-8"} | plan["env"] | gateway.env
        record["options"] = _recorded(options, gateway)
        record["features"] = ["users"] if engine == NATIVE else []
        connection = start(options, launch, folder, record, plan)
        try:
            if gateway.is_needed:
                gateway.connect(int(ask(folder, "control", [b"status"])[2]), folder)
            if options.snapshot and not root:
                snapshots.restore(folder, record["saved"])
            if options.workdir and engine != NATIVE:
                connection.make_workdir()
        except BaseException:
            connection.destroy()
            raise
    return connection


def _on_host(
    options: LocalOptions, folder: str, files: dict[str, bytes]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The record and the plan for a sandbox on the host's system, or on `rootfs`."""
    workdir = options.workdir or mounts.WORKSPACE
    shares = _shares(options)
    saved = snapshots.selection(workdir, [target for _, _, target in shares])
    if options.snapshot:
        archive = str(snapshots.locate(options.snapshot).resolve())
        shares.append(("ro", archive, snapshots.MOUNT_POINT))
    own_folders = (mounts.WORKSPACE, mounts.HOME)
    shared = [target for _, _, target in shares]
    return {"workdir": workdir, "saved": saved}, {
        "folders": dict.fromkeys(mounts.FOLDERS, 0o700),
        "files": files,
        "mounts": mounts.build(folder, [*files], options.rootfs, workdir, shares),
        "env": {
            "PATH": mounts.search_path(options.rootfs),
            "HOME": mounts.HOME,
            "USER": (options.user or "sandbox").partition(":")[0],
        },
        "run_as": os.fsencode(options.user or ""),
        "workdir": workdir,
        "given": tuple(path for path in own_folders if not mounts.lies_in(path, *shared)),
    }


def _on_image(
    options: LocalOptions, folder: str, files: dict[str, bytes], root: Root
) -> tuple[dict[str, Any], dict[str, Any]]:
    image = root.image
    workdir = options.workdir or posixpath.join("/", image.workdir).rstrip("/") or mounts.WORKSPACE
    files = {name: text for name, text in files.items() if name not in ("passwd", "group")}
    # A snapshot restores with the user and the working directory that it was taken with.
    image = dataclasses.replace(image, user=options.user or image.user, workdir=workdir)
    return {"workdir": workdir, "saved": [], "image": dataclasses.asdict(image)}, {
        "folders": {"upper": 0o755, "work": 0o700},
        "files": files,
        "mounts": mounts.beside_image(folder, [*files], _shares(options)),
        "overlay": root.overlay or (root.lowers, f"{folder}/upper", f"{folder}/work"),
        "seed": root.seed,
        "env": {"PATH": mounts.SYSTEM_PATH} | image.env,
        "run_as": os.fsencode(image.user),
        "workdir": workdir,
    }


def _shares(options: LocalOptions) -> list[Mount]:
    shares = options.shares
    for _, source, _ in shares:
        if not os.path.exists(source):
            raise ConfigError(f"Cannot mount {source}: it no longer exists.")
    if options.protect_git:
        shares += mounts.git_covers(shares)
    return shares + [volumes.mount(name, path) for path, name in options.volumes.items()]


def _identity(options: LocalOptions, engine: str, plan: dict[str, Any]) -> dict[str, Any]:
    """Who the sandbox is on the host, and which system calls it may make."""
    if options.seccomp and not seccomp.is_known():
        raise UnsupportedError(f"There is no system-call filter for {os.uname().machine}.")
    deny = options.seccomp is not False
    if engine != NATIVE:
        user = None if os.geteuid() else ids.unused_user()
        return {"user": user, "syscall_filter": seccomp.program(deny=deny, fake_chown=False)}
    id_map = ids.id_map()
    is_single = ids.is_single(id_map)
    fields: dict[str, Any] = {
        "ids": id_map,
        "user": ids.outer_root(id_map),
        "syscall_filter": seccomp.program(deny=deny, fake_chown=is_single),
    }
    if "overlay" not in plan:
        fields["folders"] = {name: 0o1777 if "tmp" in name else 0o755 for name in mounts.FOLDERS}
    if is_single:
        settings = 'APT::Sandbox::User "root";\n'
        fields["mounts"] = [*plan["mounts"], ("text", settings, _APT_SETTINGS)]
        fields["env"] = {"APT_CONFIG": _APT_SETTINGS} | plan["env"]
    return fields


def _bounds(options: LocalOptions) -> dict[str, Any]:
    return {
        "cpu": options.cpu,
        "memory": options.memory,
        "processes": options.processes,
        "delegated": bool(options.cpu or options.memory) and bool(launching.scope_command()),
    }


def _recorded(options: LocalOptions, gateway: egress.Gateway) -> dict[str, Any]:
    """What a fork inherits, also from a handle that has attached."""
    return {name: getattr(options, name) for name in _INHERITED} | {
        "network": gateway.hosts,
        "hidden_env": options.hidden_env,
        "volumes": options.volumes,
        "mounts": [f"{source}:{target}:{kind[-2:]}" for kind, source, target in options.shares],
    }
