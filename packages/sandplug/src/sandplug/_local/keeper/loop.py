"""A minimal event loop: a process that has joined a pid namespace can have no threads."""

from __future__ import annotations

import os
import select
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], None]] = {}

    def watch(
        self, descriptor: int, handler: Callable[[], None], events: int = select.POLLIN
    ) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, events)

    def forget(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def watch_children(self, on_exit: Callable[[int, int], None]) -> None:
        """`on_exit` gets each ended child's pid, and its exit code as a shell would give it."""
        alarm, ring = os.pipe()
        os.set_blocking(ring, False)
        signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

        def reap() -> None:
            os.read(alarm, 4096)
            for pid, status in _ended_children():
                code = os.waitstatus_to_exitcode(status)
                on_exit(pid, code if code >= 0 else 128 - code)

        self.watch(alarm, reap)
        os.write(ring, b".")

    def step(self, seconds: float | None = None) -> None:
        ready = self._poll.poll(None if seconds is None else max(seconds, 0) * 1000)
        # An earlier handler may close a descriptor, and a later one reuse its number.
        for descriptor, handler in [(each, self._handlers[each]) for each, _ in ready]:
            if self._handlers.get(descriptor) is handler:
                handler()


def _ended_children() -> Iterator[tuple[int, int]]:
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended
    except ChildProcessError:
        return
