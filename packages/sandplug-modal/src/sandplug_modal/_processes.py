"""A process in a sandbox. Reads and writes carry offsets, so the SDK can repeat them."""

from __future__ import annotations

import atexit
import contextlib
import math
import threading
import time
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, Any

from sandplug.provider import AsyncProcess, Background, PerProcess, Reply, Request, retrying

from ._client import translated

if TYPE_CHECKING:
    import asyncio

    import modal
    from modal.io_streams import StreamReader


_EXIT_SECONDS = 2


class _Readers:
    """Ends all reading before the SDK's exit handler runs, which prints tracebacks otherwise."""

    def __init__(self) -> None:
        self._open: dict[object, asyncio.Task[Any] | None] = {}  # With the task that last read.
        self._changed = threading.Condition()
        self._is_exiting = False
        atexit.register(self._close)  # After the SDK's handler, and so it runs before that.

    async def follow(self, reader: StreamReader[bytes]) -> AsyncGenerator[bytes, None]:
        import asyncio

        chunks: Any = aiter(reader)
        try:
            async with contextlib.aclosing(chunks):
                while True:
                    self._open[chunks] = asyncio.current_task()
                    if self._is_exiting or (chunk := await anext(chunks, None)) is None:
                        return
                    yield chunk
        except asyncio.CancelledError:
            if not self._is_exiting:  # To explain a failure, the SDK would be called again.
                raise
        finally:
            with self._changed:
                self._open.pop(chunks, None)
                self._changed.notify_all()

    def _close(self) -> None:
        self._is_exiting = True
        for task in filter(None, list(self._open.values())):
            task.get_loop().call_soon_threadsafe(task.cancel)
        with self._changed:
            self._changed.wait_for(lambda: not self._open, _EXIT_SECONDS)


_readers = PerProcess(_Readers)


class Process(AsyncProcess):
    def __init__(self, sandbox: modal.Sandbox) -> None:
        self._sandbox = sandbox

    async def start(self, argv: Sequence[str], seconds: int | None = None) -> None:
        from modal.stream_type import StreamType

        self._process = await self._sandbox.exec.aio(
            *argv, stderr=StreamType.DEVNULL, text=False, timeout=seconds
        )

    def output(self) -> AsyncGenerator[bytes, None]:
        return _readers.get().follow(self._process.stdout)

    async def write(self, data: bytes) -> None:
        self._process.stdin.write(data)
        await self._process.stdin.drain.aio()

    async def close(self) -> None:
        import modal

        self._process.stdin.write_eof()
        with contextlib.suppress(modal.exception.ConflictError):  # It ended without reading.
            await self._process.stdin.drain.aio()

    async def exchange(self, request: Request, limit: int) -> Reply:
        """Run one request, and stop reading past `limit`."""
        import asyncio

        async def start() -> None:
            await self.start(request.argv, seconds)
            if request.stdin:
                self._process.stdin.write(request.stdin)
                close = translated()(lambda: Background().call(self.close()))
                await asyncio.to_thread(retrying, close)

        seconds = math.ceil(request.timeout)
        deadline, output = time.monotonic() + seconds, bytearray()
        # This copy of the request holds the claim, so it must get its input even if we leave.
        await asyncio.shield(start())
        async with contextlib.aclosing(self.output()) as chunks:
            async for chunk in chunks:
                output += chunk
                if len(output) > limit:
                    break
        if time.monotonic() >= deadline:  # The SDK then ends the output as if it were whole.
            raise TimeoutError(f"no answer within {seconds} s")
        return Reply(bytes(output))
