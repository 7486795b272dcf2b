"""Brings a task's events from our own loop to the caller's thread or loop."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator

import anyio

from .. import _loop
from .events import TaskEvent, TaskResult, TaskStarted

_BACKLOG = 10_000
_STOPPING_SECONDS = 90.0
_UNKNOWN = "The delegated task may have been running: its outcome is unknown."
_open: dict[Feed, int] = {}

Produce = Callable[[Callable[[TaskEvent], Awaitable[None]]], Awaitable[TaskResult]]


class Feed:
    """Runs one task. The result is handed over last, when the sandbox is free again."""

    def __init__(self, produce: Produce) -> None:
        self._queue: asyncio.Queue[TaskEvent | None] = asyncio.Queue()
        self._holding = self._submitting = False
        self._errand = _loop.ShieldedCall(lambda: self._produce(produce))
        _open[self] = os.getpid()

    def events(self) -> Generator[TaskEvent, None, None]:
        try:
            while event := _loop.run(self._next):
                yield event
            self._errand.wait()
        except BaseException as error:
            self._explain(error)
            raise
        finally:
            self.abandon()
        yield self._errand.result()

    async def aevents(self) -> AsyncGenerator[TaskEvent, None]:
        try:
            while event := await _loop.arun(self._next):
                yield event
            await self._errand.await_end()
        except BaseException as error:
            self._explain(error)
            raise
        finally:
            _open.pop(self, None)
            self._errand.cancel()
            with anyio.move_on_after(_STOPPING_SECONDS, shield=True):
                await self._errand.await_end()
        yield self._errand.result()

    def abandon(self) -> None:
        if _open.pop(self, None) == os.getpid():
            self._errand.cancel()
            self._errand.wait(_STOPPING_SECONDS)

    def _explain(self, interruption: BaseException) -> None:
        if self._submitting:
            with contextlib.suppress(AttributeError):
                interruption.add_note(_UNKNOWN)

    async def _produce(self, produce: Produce) -> TaskResult:
        try:
            return await produce(self._put)
        finally:
            self._queue.put_nowait(None)

    async def _put(self, event: TaskEvent) -> None:
        self._queue.put_nowait(event)
        # The caller may want to save its store, or to leave, before anything is submitted.
        if isinstance(event, TaskStarted) or self._queue.qsize() >= _BACKLOG:
            await self._queue.join()
        self._submitting = True

    async def _next(self) -> TaskEvent | None:
        if self._holding:
            self._queue.task_done()
        self._holding = True
        return await self._queue.get()


@atexit.register
def _stop_forgotten() -> None:
    for feed in list(_open):
        feed.abandon()
