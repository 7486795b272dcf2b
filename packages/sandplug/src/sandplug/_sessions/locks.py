"""One lock for each session key, across the threads and processes of one user on one machine.

Each is a file that the system unlocks when its holder dies. A holder removes the file, so
whoever gets the lock checks that the name still leads to what it has locked.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading

from .. import _folders
from .._errors import ConfigError

_held: set[KeyLock] = set()
# Keeps a fork from falling between the opening of a descriptor and its entry in `_held`.
_guard = threading.RLock()


class KeyLock:
    def __init__(self, name: str) -> None:
        self._name = name
        self._path = ""
        self._descriptor: int | None = None

    def acquire(self) -> bool:
        """Never waits."""
        self._path = os.path.join(_folder(), self._name)
        with _guard:
            while True:
                try:
                    self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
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

    def release(self) -> None:
        """Does nothing unless this process holds the lock."""
        with _guard:
            if self._descriptor is None:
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


def sweep() -> None:
    """Remove the files of holders that died."""
    with contextlib.suppress(ConfigError, OSError):
        for name in os.listdir(_folder()):
            lock = KeyLock(name)
            if lock.acquire():
                lock.release()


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
