"""The ownership record that every sandbox of ours carries. It is a stored format.

sp1-<nonce>-o-<machine>-<pid>-<start>    owned by a process
sp1-<nonce>-k                            kept
sp1-<nonce>-s-<digest>                   bound to a session key

The last 6 digits of a bound sandbox's nonce are its namespace's tag.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Mapping, Sequence

from .._provider.base import MARK_LABEL, Launch

OURS = {"sandplug": "1"}
SESSION_LABEL = "sandplug-session"
_ANY_VERSION = re.compile(r"sp\d+-[0-9a-z-]+")
_KEPT = re.compile(r"sp1-[0-9a-f]+-k")
_OWNED = re.compile(r"sp1-[0-9a-f]+-o-([0-9a-f]+)-(\d{1,9})-([0-9a-f]+)")
_BOUND = re.compile(r"sp1-[0-9a-f]+-s-([0-9a-f]+)")


def new_launch(
    labels: Mapping[str, str], *, keep: bool, session: str | None = None, namespace: str = ""
) -> Launch:
    """`session` is the digest of a key in that namespace: at most 40 hex digits."""
    nonce = os.urandom(8).hex()
    if session:
        holder, labels = f"s-{session}", {**labels, SESSION_LABEL: session}
        nonce = nonce[:10] + namespace_tag(namespace)
    elif keep:
        holder = "k"
    else:
        holder = f"o-{_machine()}-{os.getpid()}-{_start_time(os.getpid()) or 0:x}"
    mark = f"sp1-{nonce}-{holder}"
    labels = {**labels, **OURS, MARK_LABEL: mark}
    return Launch(mark=mark, labels=labels, keep=keep or bool(session))


def session_digest(namespace: str, key: Sequence[str]) -> str:
    """Each part follows its length, so no two keys read the same, whatever they hold."""
    parts = [part.encode("utf-8", "surrogatepass") for part in (namespace, *key)]
    return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in parts)).hexdigest()[:40]


def namespace_tag(namespace: str) -> str:
    return session_digest(namespace, ())[:6]


def is_in_namespace(mark: str | None, namespace: str) -> bool:
    """Told from the mark, since some services have no labels."""
    return bool(mark and session_of(mark)) and f"{namespace_tag(namespace)}-s-" in str(mark)


def is_ours(mark: str | None) -> bool:
    return bool(_ANY_VERSION.fullmatch(mark or ""))


def holder_of(mark: str | None) -> str:
    """One word for who decides when the sandbox ends."""
    if _OWNED.fullmatch(mark or ""):
        return "dead" if owner_is_dead(mark) else "process"
    if _KEPT.fullmatch(mark or ""):
        return "kept"
    return "session" if session_of(mark) else "unknown"


def session_of(mark: str | None) -> str | None:
    bound = _BOUND.fullmatch(mark or "")
    return bound[1] if bound else None


def owner_is_dead(mark: str | None) -> bool:
    """True only when that is certain: the owner ran on this machine and runs no more."""
    owned = _OWNED.fullmatch(mark or "")
    if not owned or owned[1] != _machine() or os.name != "posix":
        return False
    pid, started = int(owned[2]), int(owned[3], 16)
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return bool(started) and _start_time(pid) not in (started, None)


@functools.cache
def _machine() -> str:
    """Names the space in which our pid means something: one boot, one pid namespace."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            identity = boot.read() + os.readlink("/proc/self/ns/pid")
    except OSError:
        import platform
        import uuid

        identity = f"{platform.node()} {uuid.getnode()}"
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _start_time(pid: int) -> int | None:
    """Tells a process from a later one with its pid. -1 for a zombie, `None` if unknown."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return -1 if fields[0] == b"Z" else int(fields[19])
