"""Builds the sandbox's root for the engines other than bubblewrap."""

import os
import socket
import stat

from . import linux, owners
from .plan import HOSTNAME, Mount, Overlay, Plan, Refusal
from .sharing import make_mount_point
from .starting import Identity

_STAGE = "/tmp"  # Any folder will do, once all that is needed from the host has been opened.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_PLAIN = linux.ATTR_NOSUID | linux.ATTR_NODEV


def build_root(plan: Plan) -> None:
    """Runs inside the new namespaces.

    An image's links may point anywhere. So mount points are made only after the host's root has
    gone, and before /proc, whose links lead to open files, has come.
    """
    sources = [source for kind, source, _ in plan.mounts if kind.endswith(("ro", "rw"))]
    devices = {f"/dev/{name}": linux.clone_tree(f"/dev/{name}") for name in _DEVICES}
    bound = [linux.clone_tree(source) for source in sources]
    if plan.overlay:
        mount_overlay(plan.overlay)
    else:
        if plan.ids:
            owners.become_root()
        _mount("tmpfs", _STAGE, "mode=755")
    # The kernel allows a new /proc only while another is in sight.
    _mount("proc", "/proc", None)
    processes = linux.clone_tree("/proc")
    os.chdir(_STAGE)
    linux.forbid_imports()
    linux.call("pivot_root", ".", ".")
    linux.call("umount2", ".", 2)  # MNT_DETACH
    os.chdir("/")
    for mount in plan.mounts:
        _apply(mount, devices, bound)
    _bind(processes, "/proc", _PLAIN)
    for path in ("/dev",) if plan.overlay else ("/dev", "/"):
        linux.restrict(os.path.realpath(path), linux.ATTR_READ_ONLY, recursive=False)
    socket.sethostname(HOSTNAME)
    if not plan.network:
        linux.raise_loopback()


def mount_overlay(overlay: Overlay) -> str:
    """Mount it as the namespace's root user, in a mount namespace of our own, and say where."""
    layers, upper, work = overlay
    # Named by descriptor: the options have room for one page, and root's cache is closed to the
    # user that this process is about to become.
    opened = [os.open(path, os.O_PATH | os.O_DIRECTORY) for path in (upper, work, *layers)]
    os.chdir("/proc/self/fd")
    owners.become_root()
    lower = ":".join(map(str, opened[2:]))
    # Volatile, or its end would wait until the host's whole disk has been synced.
    options = f"upperdir={opened[0]},workdir={opened[1]},lowerdir={lower},userxattr,volatile"
    try:
        linux.call("mount", "overlay", _STAGE, "overlay", linux.MS_NODEV, options)
    except OSError as error:
        raise Refusal(f"an overlay cannot be mounted: {os.strerror(error.errno or 0)}") from None
    finally:
        os.chdir("/")
        for descriptor in opened:
            os.close(descriptor)
    return _STAGE


def make_folders(path: str, owner: Identity | None) -> None:
    """Those that are missing become the owner's."""
    if not os.path.isdir(path):
        make_folders(os.path.dirname(path), owner)
        os.mkdir(path)
        if owner:
            os.chown(path, owner[0], owner[1])


def _apply(mount: Mount, devices: dict[str, int], bound: list[int]) -> None:
    kind, source, target = mount
    if kind == "link":
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.symlink(source, target)
    elif kind == "text":
        with open(target, "x") as file:
            file.write(source)
    elif kind == "proc":
        os.makedirs(target, exist_ok=True)
    elif kind == "tmpfs":
        _mount("tmpfs", target, f"mode=1777,size={source}")
    elif kind == "dev":
        _mount("tmpfs", target, "mode=755")
        for path, tree in devices.items():
            _bind(tree, path, linux.ATTR_NOSUID)
        for name, destination in _DEVICE_LINKS.items():
            os.symlink(destination, f"{target}/{name}")
        _mount("devpts", f"{target}/pts", "newinstance,ptmxmode=0666,mode=620")
    else:
        _bind(bound.pop(0), target, _PLAIN | (linux.ATTR_READ_ONLY if kind.endswith("ro") else 0))


def _mount(kind: str, target: str, options: str | None) -> None:
    os.makedirs(target, exist_ok=True)
    flags = linux.MS_NOSUID
    flags |= 0 if kind == "devpts" else linux.MS_NODEV
    flags |= linux.MS_NOEXEC if kind == "proc" else 0
    linux.call("mount", kind, target, kind, flags, options)


def _bind(tree: int, target: str, attributes: int) -> None:
    target = os.path.realpath(target)
    make_mount_point(target, is_folder=stat.S_ISDIR(os.fstat(tree).st_mode))
    linux.attach_tree(tree, target)
    os.close(tree)
    linux.restrict(target, attributes)
