"""Passes this program's standard input on to a command, however slowly it comes."""

from __future__ import annotations

import contextlib
import os
import queue
import stat
import threading
import time
from collections.abc import Callable, Iterator

from .. import ExecuteResponse, Process, Sandbox, SandboxError

_CHUNK_BYTES = 2**20
_WHOLE_BYTES = 8 * 2**20
_WHOLE_SECONDS = 0.05


def is_piped() -> bool:
    """Whether standard input is a pipe, a socket or a file, and not a terminal or /dev/null."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or stat.S_ISREG(mode)


class Input:
    """Reads ahead in a thread, a few chunks at most. The end is an empty chunk."""

    def __init__(self) -> None:
        self._chunks: queue.Queue[bytes | OSError] = queue.Queue(16)
        self._failure: Exception | None = None
        threading.Thread(target=self._read, daemon=True).start()

    def feed(
        self, sandbox: Sandbox, line: str, execute: Callable[..., ExecuteResponse]
    ) -> ExecuteResponse:
        """Call `execute(line)` so that the command gets the input.

        A pipe that we merely inherited may never end, so the command does not wait for that.
        """
        start, is_whole = self._start()
        if is_whole:
            return execute(line, stdin=start)
        with self._through_pipe(sandbox, start) as pipe:
            return execute(f"exec <{pipe}; {line}")

    def _read(self) -> None:
        try:
            while chunk := os.read(0, _CHUNK_BYTES):
                self._chunks.put(chunk)
            self._chunks.put(b"")
        except OSError as error:
            self._chunks.put(OSError(error.errno, error.strerror, "standard input"))

    def _next(self, timeout: float | None = None) -> bytes:
        chunk = self._chunks.get(timeout=timeout)
        if isinstance(chunk, OSError):
            raise chunk
        return chunk

    def _start(self) -> tuple[bytes, bool]:
        """What is there already, and whether that is all."""
        data, due = bytearray(), time.monotonic() + _WHOLE_SECONDS
        with contextlib.suppress(queue.Empty):
            while len(data) < _WHOLE_BYTES:
                chunk = self._next(max(due - time.monotonic(), 0))
                if not chunk:
                    return bytes(data), True
                data += chunk
        return bytes(data), False

    @contextlib.contextmanager
    def _through_pipe(self, sandbox: Sandbox, start: bytes) -> Iterator[str]:
        """Spawning the command itself would drop output that comes faster than we show it."""
        pipe = f"/tmp/.sandplug-input.{os.urandom(8).hex()}"
        sandbox.run(["mkfifo", "-m", "600", pipe], check=True)
        relay = sandbox.spawn(f"exec >{pipe}; rm -f {pipe}; exec cat", stdin=True)
        threading.Thread(target=self._relay, args=(relay, start), daemon=True).start()
        try:
            yield pipe
            if self._failure:  # The command may have taken a part of its input for all of it.
                raise self._failure
        finally:
            with contextlib.suppress(SandboxError, OSError):
                relay.kill()

    def _relay(self, relay: Process, start: bytes) -> None:
        try:
            if start:
                relay.write(start)
            while data := self._next():
                ended = False
                while not (ended or self._chunks.empty() or len(data) > _CHUNK_BYTES):
                    more = self._next()
                    data, ended = data + more, not more
                relay.write(data)
                if ended:
                    break
            relay.close_stdin()
        except BrokenPipeError:
            pass  # The command wants no more.
        except (SandboxError, OSError) as error:
            self._failure = error
            with contextlib.suppress(SandboxError, OSError):
                relay.kill()
