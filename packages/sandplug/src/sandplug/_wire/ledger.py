"""Numbers a client's requests, and knows what the sandbox no longer has to keep for them."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass

_SWEEP_EVERY = 16
_THOROUGH_EVERY = 64
_MOST_GARBAGE = 60  # Their numbers must fit the room that a request's header is given.


@dataclass(frozen=True)
class Sweep:
    """Claims under `floor` and the files of the requests in `garbage` can go."""

    floor: int
    garbage: frozenset[int]
    thorough: bool


class Ledger:
    def __init__(self, sibling: Ledger | None = None) -> None:
        self.pid = os.getpid()
        # A handle's ledgers, one for each user, differ only in the last four digits. So whoever
        # takes over its lease finds all of its commands.
        handle = sibling.client[:12] if sibling else os.urandom(6).hex()
        self.client: str = handle + os.urandom(2).hex()
        self.has_claimed = False
        self._lock = threading.Lock()
        self._last = 0
        self._open: set[int] = set()
        self._garbage: set[int] = set()
        self._weight = 0
        self._sweeps = 0

    def open(self) -> int:
        """A new request's number. Its claim stays until `settle`."""
        with self._lock:
            self._last += 1
            self._open.add(self._last)
            return self._last

    def settle(self, serial: int, *, claimed: bool) -> None:
        """This request will not be sent again."""
        with self._lock:
            self._open.discard(serial)
            self._weight += claimed

    def discard(self, serial: int, *, large: bool) -> None:
        """This request's files are no longer needed. Large ones go with the very next request."""
        with self._lock:
            self._garbage.add(serial)
            self._weight += _SWEEP_EVERY if large else 0

    def take_sweep(self, *, force: bool = False) -> Sweep | None:
        with self._lock:
            if self._weight < _SWEEP_EVERY and not (force and (self._weight or self._garbage)):
                return None
            garbage = frozenset(sorted(self._garbage)[:_MOST_GARBAGE])
            self._garbage -= garbage
            self._weight = _SWEEP_EVERY if self._garbage else 0
            self._sweeps += 1
            floor = min(self._open, default=self._last + 1)
            return Sweep(floor, garbage, self._sweeps % _THOROUGH_EVERY == 1)

    def return_sweep(self, sweep: Sweep) -> None:
        """The request that carried this sweep may not have arrived."""
        with self._lock:
            self._garbage |= sweep.garbage
            self._weight += _SWEEP_EVERY
