"""Streams to a process, through its log, or to a terminal, through a WebSocket."""

from __future__ import annotations

import base64
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sandplug import ProviderError
from sandplug.provider import Background, PumpedStream, Stream, StreamLease, retrying

if TYPE_CHECKING:
    from daytona import v2

_WRITE_BYTES = 512 * 1024


@dataclass
class Opener:
    """Opens one stream. `calling` explains the errors of the calls made later."""

    sandbox: v2.AsyncSandbox
    lease: StreamLease
    calling: Callable[[], AbstractContextManager[None]]
    _calls: Background = field(default_factory=Background)

    def process(self, argv: Sequence[str]) -> Stream:
        starting = self.sandbox.process.start(argv=self.lease.wrap(argv), stdin="open")
        process = self._calls.call(starting)

        def send(data: bytes) -> None:
            with self.calling():  # A write has no offset, so it is never sent again.
                for start in range(0, len(data), _WRITE_BYTES):
                    self._calls.call(process.write_stdin(data[start : start + _WRITE_BYTES]))

        def close_stdin() -> None:
            with self.calling():
                Background().call(process.close_stdin())

        def end() -> None:
            self._calls.cancel()
            retrying(close_stdin)

        return PumpedStream(self._follow(process), send, end, lease=self.lease)

    def terminal(self, argv: Sequence[str], rows: int, cols: int) -> Stream:
        from daytona.v2 import TerminalSize

        attaching = self.sandbox.pty.attach(
            f"exec {shlex.join(self.lease.wrap(argv))}",
            terminal=TerminalSize(cols=cols, rows=rows),
            keep_logs="on_exit_ttl",
        )
        terminal = self._calls.call(attaching)

        def output() -> Iterator[bytes]:
            with self.calling():
                yield from self._calls.iterate(aiter(terminal))

        def send(data: bytes) -> None:
            with self.calling():
                self._calls.call(terminal.write(data))

        def resize(rows: int, cols: int) -> None:
            with self.calling():
                self._calls.call(terminal.resize(cols, rows))

        def end() -> None:
            self._calls.cancel()
            Background().call(terminal.close())
            self.lease.hang_up()

        return PumpedStream(output(), send, end, resize=resize, lease=self.lease)

    def _follow(self, process: v2.AsyncProcessHandle) -> Iterator[bytes]:
        """After a cut it goes on from the last event, for as long as that brings progress."""
        cursor = None
        while True:
            began = cursor
            try:
                with self.calling():
                    events = process.stream_logs(cursor=cursor, encoding="base64")
                    for event in self._calls.iterate(events):
                        if event.type == "warning":
                            raise ConnectionError("Daytona dropped output that was not read yet.")
                        cursor = event.cursor
                        if event.type == "log" and event.frame.channel == "stdout":
                            yield base64.b64decode(event.frame.data)
                return
            except ProviderError as error:
                if not error.retryable or cursor == began:
                    raise
