"""A process, followed through its log, and a terminal, followed through a WebSocket."""

from __future__ import annotations

import base64
import shlex
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from sandplug.provider import AsyncProcess

if TYPE_CHECKING:
    from daytona import v2


class Process(AsyncProcess):
    def __init__(self, sandbox: v2.AsyncSandbox) -> None:
        self._sandbox = sandbox

    async def start(self, argv: Sequence[str]) -> None:
        self._handle = await self._sandbox.process.start(argv=argv, stdin="open")

    async def output(self) -> AsyncIterator[bytes]:
        """After a cut it goes on from the last event, for as long as that brings progress."""
        from daytona import v2

        cursor = None
        while True:
            began = cursor
            try:
                async for event in self._handle.stream_logs(cursor=cursor, encoding="base64"):
                    if event.type == "warning":
                        raise ConnectionError("Daytona dropped output that was not read yet.")
                    cursor = event.cursor
                    if event.type == "log" and event.frame.channel == "stdout":
                        yield base64.b64decode(event.frame.data)
                return
            except (v2.ConnectionError, v2.ClientTimeoutError):
                if cursor == began:
                    raise

    async def write(self, data: bytes) -> None:
        await self._handle.write_stdin(data)

    async def close(self) -> None:
        await self._handle.close_stdin()


class Terminal(AsyncProcess):
    def __init__(self, sandbox: v2.AsyncSandbox, rows: int, cols: int) -> None:
        from daytona.v2 import TerminalSize

        self.pty = rows, cols
        self._sandbox = sandbox
        self._size = TerminalSize(cols=cols, rows=rows)

    async def start(self, argv: Sequence[str]) -> None:
        self._socket = await self._sandbox.pty.attach(
            f"exec {shlex.join(argv)}", terminal=self._size, keep_logs="on_exit_ttl"
        )

    def output(self) -> AsyncIterator[bytes]:
        return aiter(self._socket)

    async def write(self, data: bytes) -> None:
        await self._socket.write(data)

    async def close(self) -> None:
        await self._socket.close()

    async def resize(self, rows: int, cols: int) -> None:
        await self._socket.resize(cols, rows)
