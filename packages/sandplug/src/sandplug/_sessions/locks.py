"""One lock for each session key, across the threads and processes of one user on one machine.

Each is a file that the system unlocks when its holder dies. A holder removes the file, so
whoever gets the lock checks that the name still leads to what it has locked.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
import time

from .. import _folders
from .._errors import ConfigError

_FLAGS = os.O_RDWR | os.O_CREAT | os.O_APPEND
_held: set[KeyLock] = set()
# Keeps a fork from falling between the opening of a descriptor and its entry in `_held`.
_guard = threading.RLock()


class KeyLock:
    def __init__(self, name: str) -> None:
        self.name = name
        self._path = ""
        self._descriptor: int | None = None
        self._keeps_file = False

    def acquire(self) -> bool:
        """Never waits."""
        self._path = os.path.join(_folder(), self.name)
        with _guard:
            while True:
                try:
                    self._descriptor = os.open(self._path, _FLAGS, 0o600)
                    _held.add(self)
                    if not _try_lock(self._descriptor):
                        self._drop()
                        return False
                    with contextlib.suppress(FileNotFoundError):
                        if os.path.samestat(os.fstat(self._descriptor), os.stat(self._path)):
                            return True
                except BaseException:
                    self._drop()
                    raise
                self._drop()

    def sign(self, client: str) -> list[str]:
        """Add our client's name to the file, and return those that earlier holders left there.

        Those have lost the lock without releasing their lease, so it need not be waited out.
        """
        assert self._descriptor is not None
        os.lseek(self._descriptor, max(os.fstat(self._descriptor).st_size - 170, 0), os.SEEK_SET)
        earlier = re.findall(r"\b[0-9a-f]{16}\b", os.read(self._descriptor, 170).decode("latin-1"))
        with contextlib.suppress(OSError):  # On a full disk, the lease only has to run out.
            os.write(self._descriptor, f"{client}\n".encode())
        return earlier

    def keep_signatures(self) -> None:
        """Leave the file for the next holder, as if this one had died."""
        self._keeps_file = True

    def release(self) -> None:
        """Does nothing unless this process holds the lock."""
        with _guard:
            if self._descriptor is None:
                return
            if self._keeps_file:
                self._keeps_file = False
                self._drop()
                return
            if sys.platform == "win32":
                self._drop()  # Windows removes only a file that nobody has open.
            try:
                with contextlib.suppress(OSError):
                    os.unlink(self._path)
            finally:
                self._drop()

    def _drop(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        _held.discard(self)
        if descriptor is not None:
            os.close(descriptor)


class Ticket:
    """A place in a queue, in the order of arrival. It is a lock, so it goes with its holder."""

    def __init__(self, queue: str, note: str = "") -> None:
        self.note = note
        self._prefix = f"{queue}+"
        arrival = time.time_ns()
        while True:  # Another may be trying the new file, to see whether it was abandoned.
            self._name = f"{self._prefix}{arrival:020}.{os.urandom(4).hex()}+{note}"
            self._lock = KeyLock(self._name)
            if not self._lock.acquire():
                continue
            last = max(self._queued(), default=self._name)
            if last <= self._name:
                break
            # That one may have looked before our file was there, so we have to come after it.
            self._lock.release()
            arrival = int(last.removeprefix(self._prefix)[:20]) + 1

    def ahead(self) -> list[str]:
        """The notes of those who came earlier and are still there."""
        earlier = [name for name in self._queued() if name < self._name]
        return [name.rpartition("+")[2] for name in earlier if not _remove_if_free(name)]

    def _queued(self) -> list[str]:
        return [name for name in os.listdir(_folder()) if name.startswith(self._prefix)]

    def close(self) -> None:
        self._lock.release()


def is_held(name: str) -> bool:
    """Whether a process of this user on this machine holds the lock."""
    if not os.path.exists(os.path.join(_folder(), name)):
        return False
    lock = KeyLock(name)
    lock.keep_signatures()
    is_free = lock.acquire()
    lock.release()
    return not is_free


def sweep() -> None:
    """Remove the files of holders that died."""
    with contextlib.suppress(ConfigError, OSError):
        for name in os.listdir(_folder()):
            _remove_if_free(name)


def _remove_if_free(name: str) -> bool:
    lock = KeyLock(name)
    is_free = lock.acquire()
    lock.release()
    return is_free


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _folder() -> str:
    """Not under $TMPDIR if that can be helped: it differs between processes that must meet."""
    import tempfile

    chosen = _folders.chosen()
    if sys.platform == "win32":
        base, name = chosen or tempfile.gettempdir(), "sandplug-leases"
    else:
        base = chosen or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir())
        name = f"sandplug-{os.geteuid()}-leases"
    return _folders.claim(os.path.join(base, name), "session locks")


def _let_go_in_child() -> None:
    """A child's copy of the descriptor would hold the lock after its parent has died."""
    for lock in list(_held):
        lock._drop()
    _guard.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_let_go_in_child
    )
