"""Keeps many changes to one file from slowing each other down.

Safety comes from the sandbox's lock and from digests. Taking turns here only saves repeated work.
"""

from __future__ import annotations

import contextlib
import errno
import os
import random
import threading
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from ..._wire.runtime import Runtime

T = TypeVar("T")

_POLL_SECONDS = 0.004
_queues: weakref.WeakValueDictionary[object, threading.Semaphore] = weakref.WeakValueDictionary()


@contextlib.asynccontextmanager
async def turn(runtime: Runtime, path: str, *, at_once: int = 1) -> AsyncIterator[None]:
    """Waits for this process's other changes to the path, but not past the sandbox's timeout."""
    # A blocking call must not wait for a task whose loop it holds up, nor a fork for its parent.
    key = (os.getpid(), runtime.driver, runtime.state.connection.id, path, at_once)
    queue = _queues.setdefault(key, threading.Semaphore(at_once))
    give_up = _deadline(runtime)
    while not queue.acquire(blocking=False):
        if time.monotonic() > give_up:
            raise _keeps_changing(path)
        await runtime.driver.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        queue.release()


async def until_undisturbed(runtime: Runtime, path: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Read, change and write back, starting again if someone else wrote in between."""
    async with turn(runtime, path):
        give_up, spread = _deadline(runtime), 2
        while (began := time.monotonic()) < give_up:
            try:
                return await attempt()
            except BlockingIOError:
                pause = random.uniform(0, spread) * (time.monotonic() - began)
                await runtime.driver.sleep(min(pause, max(give_up - time.monotonic(), 0)))
                spread = min(2 * spread, 32)
    raise _keeps_changing(path)


def _deadline(runtime: Runtime) -> float:
    return time.monotonic() + (runtime.state.timeout or 600)


def _keeps_changing(path: str) -> OSError:
    return OSError(errno.EAGAIN, "The file keeps changing; try again", path)
