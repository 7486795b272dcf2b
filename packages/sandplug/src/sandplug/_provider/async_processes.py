"""Makes a `Stream` of a process that an asyncio SDK controls."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from .abilities import Stream
from .background import Background
from .connection import Connection
from .pumping import PumpedStream, StreamLease
from .waiting import retrying

_WRITE_BYTES = 512 * 1024


class AsyncProcess(ABC):
    """One process of a service, in its SDK's terms. The methods run through `Background`.

    Attributes:
        pty: The rows and columns of the terminal to start it in, if any.
    """

    pty: tuple[int, int] | None = None

    @abstractmethod
    async def start(self, argv: Sequence[str]) -> None:
        """Start it with its input open, and with no time limit."""

    @abstractmethod
    def output(self) -> AsyncIterator[bytes]:
        """Its standard output. Raise if any is lost."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Send at most 512 KiB. This is never repeated."""

    @abstractmethod
    async def close(self) -> None:
        """End its input, or disconnect from its terminal. This may be repeated."""

    async def resize(self, rows: int, cols: int) -> None:  # noqa: B027
        """Only called with `pty`."""

    def open_stream(
        self,
        argv: Sequence[str],
        connection: Connection,
        explain: Callable[[], AbstractContextManager[None]],
    ) -> Stream:
        """Start it under a `StreamLease`. Errors are raised through `explain()`."""
        calls, lease, is_ending = Background(), StreamLease(connection), threading.Event()

        def call(coroutine: Coroutine[Any, Any, None], through: Background = calls) -> None:
            with explain():
                through.call(coroutine)

        def output() -> Iterator[bytes]:
            try:
                yield from calls.iterate(self.output())
            except Exception:
                if not is_ending.is_set():  # Else we caused it, and nobody reads on.
                    with explain():
                        raise

        def send(data: bytes) -> None:
            for start in range(0, len(data), _WRITE_BYTES):
                call(self.write(data[start : start + _WRITE_BYTES]))

        def resize(rows: int, cols: int) -> None:
            if self.pty:
                call(self.resize(rows, cols))

        def end() -> None:
            is_ending.set()
            calls.cancel()
            retrying(lambda: call(self.close(), Background()))
            if self.pty:
                retrying(lease.hang_up)

        call(self.start(lease.wrap(argv)))
        return PumpedStream(output(), send, end, resize=resize, lease=lease)
