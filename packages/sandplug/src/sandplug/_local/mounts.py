"""The mount plan: what a `local` sandbox sees of the host."""

from __future__ import annotations

import functools
import glob
import os
import shutil
import sys

from .._errors import ConfigError
from .keeper.plan import HOSTNAME, INNER_ID, Mount

HOME = "/home/sandbox"
WORKSPACE = "/workspace"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
FOLDERS = {"workspace": WORKSPACE, "home": HOME, "tmp": "/tmp", "var-tmp": "/var/tmp"}

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# What programs need in order to run, and nothing that describes the host or holds a secret.
_ETC = (
    *("alternatives", "ld.so.cache", "ld-musl-*.path", "localtime", "os-release", "mime.types"),
    *("protocols", "services", "fonts", "java-*", "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("crypto-policies", "ca-certificates/extracted"),
)
_OURS = {"proc", "dev", "sys", "tmp", "home", "workspace"}
_KERNEL = (("proc", "", "/proc"), ("dev", "", "/dev"), ("tmpfs", str(256 * 2**20), "/dev/shm"))


def etc_files(*, network: bool) -> dict[str, bytes]:
    """The files of /etc that are made for the sandbox."""
    files = {
        "passwd": f"root:x:0:0::/root:/bin/sh\nsandbox:x:{INNER_ID}:{INNER_ID}::{HOME}:/bin/sh\n"
        "nobody:x:65534:65534::/:/bin/false\n",
        "group": f"root:x:0:\nsandbox:x:{INNER_ID}:\nnogroup:x:65534:\n",
        "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
    }
    if network:
        files["hosts"] += _read("/etc/hosts")
        files["resolv.conf"] = _read("/etc/resolv.conf")
    return {name: os.fsencode(text) for name, text in files.items()}


def build(
    folder: str, files: list[str], rootfs: str | None, workdir: str, shares: list[Mount]
) -> list[Mount]:
    system = _image(rootfs, files) if rootfs else list(_host_system())
    mounts = [
        *[("ro", f"{folder}/{name}", f"/etc/{name}") for name in files],
        *_KERNEL,
        *[("rw", f"{folder}/{name}", target) for name, target in FOLDERS.items()],
        *system,
    ]
    if not lies_in(workdir, *FOLDERS.values(), *(target for _, _, target in shares)):
        if any(lies_in(workdir, target) or lies_in(target, workdir) for _, _, target in mounts):
            raise ConfigError(
                f"The workdir {workdir} overlaps the sandbox's read-only system. "
                f"Choose a path such as {WORKSPACE}/app or /app."
            )
        mounts.append(("rw", f"{folder}/workspace", workdir))
    return mounts + sorted(shares, key=lambda share: share[2])


def beside_image(folder: str, files: list[str], shares: list[Mount]) -> list[Mount]:
    """These files are mounted, not written, so that they stay out of snapshots and layers."""
    etc = [
        ("rw" if name == "hosts" else "ro", f"{folder}/{name}", f"/etc/{name}") for name in files
    ]
    return [*etc, *_KERNEL, *sorted(shares, key=lambda share: share[2])]


def git_covers(shares: list[Mount]) -> list[Mount]:
    """All of `.git`: with any part writable, git can be pointed at other hooks and settings."""
    covers = []
    for kind, source, target in shares:
        if kind == "share-rw" and os.path.lexists(git := f"{source}/.git"):
            if os.path.islink(git):
                raise ConfigError(f"protect_git cannot cover {git}, which is a link.")
            covers.append(("share-ro", git, f"{target}/.git"))
    return covers


def search_path(rootfs: str | None) -> str:
    python = None if rootfs else _private_python()
    return f"{SYSTEM_PATH}:{HOME}/.local/bin" + (f":{python}/bin" if python else "")


def lies_in(path: str, *folders: str) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


@functools.cache
def _host_system() -> tuple[Mount, ...]:
    mounts = [_entry(f"/{name}", f"/{name}") for name in _SYSTEM if os.path.exists(f"/{name}")]
    for pattern in _ETC:
        for path in filter(os.path.exists, glob.glob(f"/etc/{pattern}")):
            real = os.path.realpath(path)
            mounts.append(("link" if real.startswith("/usr/") else "ro", real, path))
    if python := _private_python():
        mounts.append(("ro", python, python))
    return tuple(mounts)


@functools.cache
def _private_python() -> str | None:
    """Where the only Python is one of the user's own, such as pyenv's, the sandbox gets that."""
    prefix = os.path.realpath(sys.base_prefix)
    if shutil.which("python3", path=SYSTEM_PATH) or prefix == os.path.expanduser("~"):
        return None
    return None if os.path.basename(prefix) == ".local" or lies_in(prefix, "/tmp") else prefix


def _image(rootfs: str, files: list[str]) -> list[Mount]:
    """Entry by entry, which leaves room for our own folders and files beside them."""
    replaced = {*_OURS, "etc", "var", "var/tmp", *(f"etc/{name}" for name in files)}
    names = [
        f"{parent}{name}"
        for parent in ("", "etc/", "var/")
        if os.path.isdir(f"{rootfs}/{parent}") and not os.path.islink(f"{rootfs}/{parent}"[:-1])
        for name in sorted(os.listdir(f"{rootfs}/{parent}"))
    ]
    return [_entry(f"{rootfs}/{name}", f"/{name}") for name in names if name not in replaced]


def _entry(source: str, target: str) -> Mount:
    return (
        ("link", os.readlink(source), target) if os.path.islink(source) else ("ro", source, target)
    )


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
