"""Builds the sandbox's root for the unshare engine, as bubblewrap does for the other."""

import os
import socket

from . import linux
from .plan import HOSTNAME, Mount, Plan
from .sharing import make_mount_point

_OLD = "/.old"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}


def build_root(plan: Plan) -> None:
    """Runs inside the new namespaces. The root changes first, so that links resolve inside it."""
    _mount("tmpfs", "/tmp", "mode=755")
    os.mkdir("/tmp" + _OLD)
    linux.call("pivot_root", "/tmp", "/tmp" + _OLD)
    os.chdir("/")
    for mount in plan.mounts:
        _apply(mount)
    linux.call("umount2", _OLD, 2)  # MNT_DETACH
    os.rmdir(_OLD)
    for path in ("/dev", "/"):
        linux.restrict(path, linux.ATTR_READ_ONLY, recursive=False)
    socket.sethostname(HOSTNAME)
    if not plan.network:
        linux.raise_loopback()


def _apply(mount: Mount) -> None:
    kind, source, target = mount
    if kind == "link":
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.symlink(source, target)
    elif kind == "proc":
        _mount("proc", target, None)
    elif kind == "tmpfs":
        _mount("tmpfs", target, f"mode=1777,size={source}")
    elif kind == "dev":
        _mount("tmpfs", target, "mode=755")
        for name in _DEVICES:
            _bind(f"/dev/{name}", f"{target}/{name}", linux.ATTR_NOSUID)
        for name, destination in _DEVICE_LINKS.items():
            os.symlink(destination, f"{target}/{name}")
        _mount("devpts", f"{target}/pts", "newinstance,ptmxmode=0666,mode=620")
    else:
        read_only = linux.ATTR_READ_ONLY * kind.endswith("ro")
        _bind(source, target, linux.ATTR_NOSUID | linux.ATTR_NODEV | read_only)


def _mount(kind: str, target: str, options: str | None) -> None:
    os.makedirs(target, exist_ok=True)
    flags = linux.MS_NOSUID | linux.MS_NODEV * (kind != "devpts") | 8 * (kind == "proc")
    linux.call("mount", kind, target, kind, flags, options)


def _bind(source: str, target: str, attributes: int) -> None:
    make_mount_point(target, is_folder=os.path.isdir(_OLD + source))
    linux.call("mount", _OLD + source, target, None, linux.MS_BIND | linux.MS_REC, None)
    linux.restrict(target, attributes)
