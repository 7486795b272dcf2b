"""Makes a `Stream` of a service's calls for input and output."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from .abilities import Stream
from .connection import Connection, Request

_UNREAD_BYTES = 4 * 2**20
_CLOSE_SECONDS = 2.0


class StreamLease:
    """For a service that keeps a process's input open after its client has died.

    Start `wrap(argv)` in place of `argv`, and give the lease to `PumpedStream`, which renews it.
    Without renewal its input ends, or its terminal hangs up, within twice `seconds`.
    """

    seconds = 20.0

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._marker = f"/tmp/.sandplug-lease-{os.urandom(8).hex()}"

    def wrap(self, argv: Sequence[str]) -> list[str]:
        script = Path(__file__).with_name("lease.sh").read_text()
        return ["/bin/sh", "-c", script, "sh", self._marker, f"{self.seconds:g}", *argv]

    def renew(self) -> None:
        self._connection.run(Request(command=f"rm -f {self._marker}", timeout=10))

    def hang_up(self) -> None:
        """Hang up its terminal now. A service's kill reaches too far."""
        command = f'read -r watcher <{self._marker}.pid && kill -USR1 "$watcher"'
        self._connection.run(Request(command=command, timeout=10))


class PumpedStream(Stream):
    """Gives timeouts, and a `close` that wakes its waiters, to calls that simply block.

    Args:
        output: The process's output. A thread takes it, at most 4 MiB ahead of `read`.
        send: Writes to its input. Calls never overlap, and after an error there are no more.
        end: Ends its input, and should make `output` end. Called once; errors are ignored.
        resize: Takes the rows and columns of its terminal.
    """

    def __init__(
        self,
        output: Iterable[bytes],
        send: Callable[[bytes], object],
        end: Callable[[], object],
        *,
        resize: Callable[[int, int], object] | None = None,
        lease: StreamLease | None = None,
    ) -> None:
        self._send, self._end, self._resize = send, end, resize
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self._chunks: collections.deque[bytes] = collections.deque()
        self._unread = 0
        self._drained = self._closed = self._unwritable = False
        self._failure: Exception | None = None
        _in_thread(lambda: self._pump(output))
        if lease:
            _in_thread(lambda: self._keep(lease))

    def read(self, timeout: float | None) -> bytes:
        with self._changed:
            if not self._changed.wait_for(lambda: self._chunks or self._over, timeout):
                raise TimeoutError(f"nothing came within {timeout} s")
            if self._closed:
                return b""
            if not self._chunks and self._failure:
                raise self._failure
            data, self._unread = b"".join(self._chunks), 0
            self._chunks.clear()
            self._changed.notify_all()
            return data

    def write(self, data: bytes) -> None:
        outcome: list[Exception | None] = []

        def send() -> None:
            failure = None
            try:
                self._send(data)
            except Exception as error:
                failure = error
            with self._changed:
                outcome.append(failure)
                self._changed.notify_all()

        with self._writing, self._changed:
            if not (self._over or self._unwritable):
                self._unwritable = True  # Until it is known that all of these bytes arrived.
                _in_thread(send)
                self._changed.wait_for(lambda: outcome or self._closed)
            if not outcome:
                raise BrokenPipeError("The stream has ended.")
            if outcome[0]:
                raise outcome[0]
            self._unwritable = False

    def resize(self, rows: int, cols: int) -> None:
        if self._resize and not self._over:
            self._resize(rows, cols)

    def close(self) -> None:
        with self._changed:
            was_closed, self._closed = self._closed, True
            self._changed.notify_all()
        if not was_closed:
            with contextlib.suppress(RuntimeError):  # No thread starts during shutdown.
                _in_thread(self._end).join(_CLOSE_SECONDS)

    @property
    def _over(self) -> bool:
        return self._drained or self._closed

    def _pump(self, output: Iterable[bytes]) -> None:
        try:
            for chunk in filter(None, output):
                with self._changed:
                    self._chunks.append(chunk)
                    self._unread += len(chunk)
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._unread < _UNREAD_BYTES or self._closed)
                    if self._closed:
                        return
        except TimeoutError as error:  # From `read` it would say that the stream is still usable.
            self._failure = ConnectionError(f"The stream timed out: {error}")
        except Exception as error:
            self._failure = error
        finally:
            with self._changed:
                self._drained = True
                self._changed.notify_all()

    def _keep(self, lease: StreamLease) -> None:
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._over, lease.seconds / 3):
                    return
            with contextlib.suppress(Exception):  # There are two more tries.
                lease.renew()


def _in_thread(call: Callable[[], object]) -> threading.Thread:
    def quietly() -> None:
        with contextlib.suppress(Exception):
            call()

    thread = threading.Thread(target=quietly, name="sandplug-stream", daemon=True)
    thread.start()
    return thread
