"""The two ways to run an operation.

Each operation is one coroutine that awaits nothing but a `Driver`. The blocking driver never
suspends, so `drive` finishes the coroutine in one step, with or without a running event loop.
The async driver suspends through anyio, on asyncio or trio.
"""

from __future__ import annotations

import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import anyio
import anyio.to_thread

from . import threads

T = TypeVar("T")

# How long an interrupted caller waits for a shielded call, which goes on by itself afterwards.
_PATIENCE_SECONDS = 60.0
_FOREVER_SECONDS = 30 * 86400.0


def drive(operation: Coroutine[Any, Any, T]) -> T:
    try:
        operation.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    operation.close()
    raise RuntimeError("An operation awaited something other than its driver.")


class Driver(ABC):
    @abstractmethod
    async def call(
        self,
        blocking: Callable[[], T],
        native: Callable[[], Awaitable[T]] | None = None,
        *,
        timeout: float | None = None,
    ) -> T:
        """Make a blocking call, or its native twin. Raises `TimeoutError` after `timeout`."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    def shield(self) -> AbstractContextManager[object]:
        """Lets clean-up run inside a scope that is already cancelled."""

    async def offload(self, function: Callable[[], T]) -> T:
        """Call a provider from a worker thread: some SDKs refuse to block under a running loop."""
        return await self.call(function, timeout=_FOREVER_SECONDS)

    async def finish(
        self, function: Callable[[], T], undo: Callable[[T], object] | None = None
    ) -> T:
        """Make a call that Ctrl-C and cancellation cannot cut short, such as a billed create.

        If the caller is interrupted, `undo` gets the result that it will never see.
        """
        shielded = threads.ShieldedCall(function, undo)
        try:
            shielded.start()
            await self.call(shielded.task.done.wait)
        except BaseException:
            shielded.decide(wanted=False)
            with self.shield():
                await self.call(lambda: shielded.ended.wait(_PATIENCE_SECONDS))
            raise
        shielded.decide(wanted=True)
        return shielded.task.result()


class _Blocking(Driver):
    async def call(
        self,
        blocking: Callable[[], T],
        native: Callable[[], Awaitable[T]] | None = None,
        *,
        timeout: float | None = None,
    ) -> T:
        if timeout is None:
            return blocking()
        task = threads.submit(blocking)
        if not task.done.wait(timeout):
            raise TimeoutError(f"no answer within {timeout:.0f} s")
        return task.result()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def shield(self) -> AbstractContextManager[object]:
        return nullcontext()


class _Async(Driver):
    async def call(
        self,
        blocking: Callable[[], T],
        native: Callable[[], Awaitable[T]] | None = None,
        *,
        timeout: float | None = None,
    ) -> T:
        if native and timeout is None:
            return await native()
        if native and timeout and on_asyncio():
            return await _without_waiting_to_unwind(native, timeout)
        with anyio.move_on_after(timeout):
            if native:
                return await native()
            # No shared limiter: a kill must never queue behind the commands that it should end.
            limiter = anyio.CapacityLimiter(math.inf)
            return await anyio.to_thread.run_sync(blocking, abandon_on_cancel=True, limiter=limiter)
        raise TimeoutError(f"no answer within {timeout:.0f} s")

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def shield(self) -> AbstractContextManager[object]:
        return anyio.CancelScope(shield=True)


def on_asyncio() -> bool:
    asyncio = sys.modules.get("asyncio")
    try:
        return bool(asyncio and asyncio.current_task())
    except RuntimeError:
        return False


async def _without_waiting_to_unwind(call: Callable[[], Awaitable[T]], timeout: float) -> T:
    """A cancelled backend may wait for its subprocess, and so for the command that we must kill."""
    import asyncio

    task = asyncio.ensure_future(call())
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        if (await asyncio.wait([task], timeout=timeout))[0]:
            return task.result()
    finally:
        task.cancel()
    raise TimeoutError(f"no answer within {timeout:.0f} s")


BLOCKING: Driver = _Blocking()
ASYNC: Driver = _Async()
