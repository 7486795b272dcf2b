"""The one event loop on which all traffic with sandboxes runs.

An async connection pool belongs to one loop, but a sandbox is used from threads and from any
number of asyncio and trio loops. With a loop of our own they all share one pool, the protocols
are written once, and clean-up goes on after the caller has left.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread
import sniffio

from sandplug.provider import PerProcess

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    limiter = anyio.CapacityLimiter(1)  # Its own, so that no call queues behind another.
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self.tasks: set[asyncio.Task[None]] = set()

    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        # The default executor refuses work once the main thread has ended.
        return await in_thread(functools.partial(socket.getaddrinfo, *args, **kwargs))


def _start_loop() -> _Loop:
    loop = _Loop()

    def main() -> None:
        # Calls bring their caller's context along, which may say that the library is trio.
        sniffio.thread_local.name = "asyncio"
        loop.run_until_complete(asyncio.Event().wait())

    threading.Thread(target=main, name="sandplug-agentkit", daemon=True).start()
    return loop


_loop = PerProcess(_start_loop)


class ShieldedCall(Generic[T]):
    """A call that starts on our loop at once. It may be used from any thread or loop."""

    def __init__(self, function: Callable[[], Awaitable[T]]) -> None:
        self._loop = _loop.get()
        self._future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._scope: anyio.CancelScope | None = None
        self._cancelled = False
        self._loop.call_soon_threadsafe(self._start, function)

    @property
    def done(self) -> bool:
        return self._future.done()

    def cancel(self) -> None:
        """Returns at once. The call is done when its clean-up is."""
        self._loop.call_soon_threadsafe(self._cancel)

    def wait(self, seconds: float | None = None) -> None:
        if not sys.is_finalizing():  # By then the loop's thread is frozen.
            concurrent.futures.wait([self._future], seconds)

    async def await_end(self) -> None:
        ended = anyio.Event()
        token: Any = anyio.lowlevel.current_token().native_token
        call_soon = getattr(token, "run_sync_soon", None) or token.call_soon_threadsafe

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The caller's loop has ended.
                call_soon(ended.set)

        self._future.add_done_callback(wake)
        await ended.wait()

    def result(self) -> T:
        return self._future.result(0)

    def _start(self, function: Callable[[], Awaitable[T]]) -> None:
        task = self._loop.create_task(self._run(function))
        self._loop.tasks.add(task)
        task.add_done_callback(self._loop.tasks.discard)

    async def _run(self, function: Callable[[], Awaitable[T]]) -> None:
        try:
            with anyio.CancelScope() as self._scope:
                if not self._cancelled:
                    self._future.set_result(await function())
                    return
            raise concurrent.futures.CancelledError
        except BaseException as error:
            self._future.set_exception(error)

    def _cancel(self) -> None:
        self._cancelled = True
        if self._scope:
            self._scope.cancel()


def run(function: Callable[[], Awaitable[T]]) -> T:
    call = ShieldedCall(function)
    try:
        call.wait()
    except BaseException:
        call.cancel()
        raise
    return call.result()


async def arun(function: Callable[[], Awaitable[T]]) -> T:
    call = ShieldedCall(function)
    try:
        await call.await_end()
    except BaseException:
        call.cancel()
        raise
    return call.result()
