"""Lets blocking code use an asyncio SDK, and interrupt it."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from .forking import PerProcess

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

T = TypeVar("T")


def _start_loop() -> asyncio.AbstractEventLoop:
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sandplug-background", daemon=True).start()
    return loop


_loop = PerProcess(_start_loop)


class Background:
    """Calls that can be cancelled together. All run on one event loop that lasts with the process.

    So a client that is tied to its loop serves every thread, and every loop of the caller's.
    """

    def __init__(self) -> None:
        self._pending: set[Future[Any]] = set()
        self._cancelled = False

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Wait for the result. Raises `ConnectionAbortedError` after `cancel`."""
        from concurrent.futures import CancelledError

        future = self._submit(coroutine)
        try:
            return future.result()
        except CancelledError:
            raise ConnectionAbortedError("The call was cancelled.") from None
        finally:
            future.cancel()  # After Ctrl-C it would go on.

    async def acall(
        self,
        coroutine: Coroutine[Any, Any, T],
        *,
        explain: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> T:
        """As `call`, for a caller on another asyncio loop.

        An error is raised through `explain()`, in a thread, so that may be `explaining` and block.
        """
        import asyncio

        def raise_explained(error: Exception) -> None:
            with explain():
                raise error

        try:
            return await asyncio.wrap_future(self._submit(coroutine))
        except Exception as error:
            await asyncio.to_thread(raise_explained, error)
            raise

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        """Take each item with `call`."""

        async def following() -> list[T]:
            async for item in items:
                return [item]
            return []

        while found := self.call(following()):
            yield found[0]

    def cancel(self) -> None:
        """Cancel the calls that are running, and all later ones."""
        self._cancelled = True
        for future in self._pending.copy():
            future.cancel()

    def _submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        import asyncio

        # The caller's context may say that trio is running, and the SDK would believe it.
        future = contextvars.Context().run(asyncio.run_coroutine_threadsafe, coroutine, _loop.get())
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        if self._cancelled:
            future.cancel()
        return future
