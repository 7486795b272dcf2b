"""Failures that a test orders in advance."""

from __future__ import annotations

import collections
import re
import threading
from dataclasses import dataclass


@dataclass
class Fault:
    """What happens to the next `times` requests whose name matches the regular expression `route`.

    Attributes:
        route: Searched for in `METHOD /path?query` for HTTP, or in the RPC's name.
        status: The HTTP status to answer with. `None` drops the connection.
        after: The request takes effect first, and only its reply fails.
        delay: Seconds to wait before failing.
        skip: How many matching requests pass first.
        fails: `False` only makes the request wait for `delay`, and then serves it as usual.
    """

    route: str
    status: int | None = None
    after: bool = False
    delay: float = 0.0
    times: int = 1
    skip: int = 0
    fails: bool = True


class Faults:
    """`requests` names the latest requests, in order."""

    def __init__(self) -> None:
        self.requests: collections.deque[str] = collections.deque(maxlen=100_000)
        self._pending: list[Fault] = []
        self._lock = threading.Lock()

    def add(self, fault: Fault) -> Fault:
        """`fault.times` counts down, so a test can check that it struck."""
        with self._lock:
            self._pending.append(fault)
        return fault

    def clear(self) -> None:
        with self._lock:
            self._pending.clear()
            self.requests.clear()

    def count(self, route: str) -> int:
        """How many of the recorded requests match the regular expression."""
        with self._lock:
            return sum(bool(re.search(route, request)) for request in self.requests)

    def meet(self, request: str) -> Fault | None:
        """Record a request, and return the fault that it meets."""
        with self._lock:
            self.requests.append(request)
            for fault in self._pending:
                if fault.times > 0 and re.search(fault.route, request):
                    fault.skip -= 1
                    if fault.skip < 0:
                        fault.times -= 1
                        return fault
        return None
