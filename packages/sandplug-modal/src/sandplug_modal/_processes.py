"""A process in a sandbox. Reads and writes carry offsets, so the SDK can repeat them."""

from __future__ import annotations

import atexit
import contextlib
import math
import time
import weakref
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from sandplug.provider import AsyncProcess, Background, PerProcess, Reply, Request, retrying

from ._client import translated

if TYPE_CHECKING:
    import modal
    from modal.io_streams import StreamReader


def _close_readers() -> None:
    """The SDK's own exit handler prints a traceback for a reader that is between two chunks."""
    for reader in list(_readers.get()):
        with contextlib.suppress(Exception):
            reader.close()  # type: ignore[no-untyped-call]


def _track_readers() -> weakref.WeakSet[StreamReader[bytes]]:
    atexit.register(_close_readers)  # After the SDK's handler, and so it runs before that.
    return weakref.WeakSet()


_readers = PerProcess(_track_readers)


class Process(AsyncProcess):
    def __init__(self, sandbox: modal.Sandbox) -> None:
        self._sandbox = sandbox

    async def start(self, argv: Sequence[str], seconds: int | None = None) -> None:
        from modal.stream_type import StreamType

        self._process = await self._sandbox.exec.aio(
            *argv, stderr=StreamType.DEVNULL, text=False, timeout=seconds
        )

    def output(self) -> AsyncIterator[bytes]:
        self._reader = self._process.stdout
        _readers.get().add(self._reader)
        return aiter(self._reader)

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
        async for chunk in self.output():
            output += chunk
            if len(output) > limit:
                break
        if time.monotonic() >= deadline:  # The SDK then ends the output as if it were whole.
            raise TimeoutError(f"no answer within {seconds} s")
        return Reply(bytes(output))
