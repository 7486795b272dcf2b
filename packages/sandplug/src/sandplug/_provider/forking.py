"""Keeps a forked child off its parent's connections."""

import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value, such as an SDK's client, that each process makes for itself on first use.

    A forked child that used its parent's connections would read replies meant for the parent.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        # A child keeps its parent's entries, since freeing a client could close its connections.
        self._values: dict[int, T] = {}
        self._locks: dict[int, threading.Lock] = {}

    def get(self) -> T:
        """This process's value. Threads that ask at once get the same one."""
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            if pid not in self._values:
                self._values[pid] = self._make()
            return self._values[pid]

    def put(self, value: T) -> None:
        """Give this process a value that is already at hand."""
        self._values[os.getpid()] = value

    def take(self) -> T | None:
        """Remove this process's value, if it has one, so that the caller can close it."""
        return self._values.pop(os.getpid(), None)
