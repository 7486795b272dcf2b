"""Shells that stay open on a provider's streams, so that a call costs a write and a read."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence

from .._errors import ProviderError, SandboxError, UnsupportedError
from .._provider.abilities import Stream, SupportsStreams
from . import scripts

logger = logging.getLogger("sandplug.wire")

MOST_RESIDENTS = 8  # Further calls at the same time go through `Connection.run`.
IDLE_SECONDS = 15.0  # An open stream may count as use, and hold off a service's idle expiry.
_PAUSE_SECONDS = 1.0
_SILENCE_SECONDS = 3.0
_MOST_REPLY_BYTES = 16 * 2**20
# In a session of its own, it ends with its input and not with a signal to the stream's process.
_ARGV = ("/bin/sh", "-c", "! command -v setsid >/dev/null || set setsid; $1 /bin/sh -s; exit", "sh")
_FIRST_LINES = f"{scripts.KEEP_ENVIRONMENT}newline='\n'\n"
_RECEIPT = b"\x06"


class Resident:
    """One `sh` that reads requests as its own input. It serves one call at a time."""

    def __init__(self, stream: Stream) -> None:
        self.idle_since = 0.0
        self.has_served = False
        self.is_in_step = True
        self._stream = stream
        self._unsent = _FIRST_LINES
        self._defined: dict[str, str] = {}

    def exchange(
        self,
        functions: Sequence[tuple[str, str]],
        line: str,
        token: str,
        *,
        timeout: float,
        receipt_seconds: float,
    ) -> bytes:
        """Run a request and return what it printed. After any error, close this resident.

        The request is one line in braces. So if part of it is lost, or is read by a command that
        has found this shell's input, the rest is a syntax error and none of it runs.

        Args:
            functions: Names and texts. Those that this shell has already are not sent again.
            receipt_seconds: A shell that has not begun by then is frozen, as in a paused sandbox.
        """
        text, self._unsent = self._unsent, ""
        for name, definition in functions:
            if self._defined.get(name) != definition:
                self._defined[name] = definition
                text += definition
        began = time.monotonic()
        self._stream.write(f"{text}{{ printf '\\6'; {line}; echo {token}.; }}\n".encode())
        chunks = [self._stream.read(min(timeout, receipt_seconds))]
        # A new shell may print a banner. Later, anything else means that a command has meddled.
        if not chunks[0] or (self.has_served and not chunks[0].startswith(_RECEIPT)):
            raise ConnectionError("the resident shell has ended or is out of step")
        ending, size = f"{token}.\n".encode(), 0
        last = chunks[0][-len(ending) :]
        while last != ending:
            left = began + timeout - time.monotonic()
            try:
                chunk = self._stream.read(max(min(left, _SILENCE_SECONDS), 0))
            except TimeoutError:
                if left <= _SILENCE_SECONDS:
                    raise
                # A command may have taken the reply from the pipe. If so, this ends the wait.
                self.is_in_step = False
                self._stream.write(f"echo {token}.\n".encode())
                continue
            if not chunk:
                raise ConnectionError("the stream ended in the middle of a reply")
            if (size := size + len(chunk)) > _MOST_REPLY_BYTES:
                raise ProviderError("The sandbox's reply does not end. Its tools may be broken.")
            chunks.append(chunk)
            last = (last + chunk[-len(ending) :])[-len(ending) :]
        self.has_served = True
        return b"".join(chunks)

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._stream.close()


class ResidentPool:
    """The resident shells of one handle. A call that gets none goes through `Connection.run`."""

    def __init__(
        self, streams: SupportsStreams, as_user: Callable[[Sequence[str]], Sequence[str]]
    ) -> None:
        self._streams = streams
        self._argv = as_user(_ARGV)
        self._not_before = 0.0
        self._inherited: list[Resident] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._idle: list[Resident] = []
        self._count = 0
        self._is_watched = False

    def take(self) -> Resident | None:
        """An idle resident, if there is one. It must be given back or dropped."""
        if self._pid != os.getpid():
            # A forked child must neither use its parent's streams nor close them.
            self._inherited += self._idle
            self._start_afresh()
        with self._lock:
            return self._idle.pop() if self._idle else None

    @property
    def may_open(self) -> bool:
        return self._count < MOST_RESIDENTS and time.monotonic() >= self._not_before

    def open(self) -> None:
        """Add an idle resident. This blocks, and its caller may have left by the time it ends."""
        with self._lock:
            if not self.may_open:
                return
            self._count += 1
        try:
            resident = Resident(self._streams.open_stream(self._argv))
        except BaseException as error:
            with self._lock:
                self._count -= 1
            if not isinstance(error, SandboxError | OSError):
                raise
            # The call goes on through `run`, which explains whatever is wrong with the sandbox.
            logger.debug("Could not open a stream: %s", type(error).__name__)
            self._hold_off(math.inf if isinstance(error, UnsupportedError) else _PAUSE_SECONDS)
        else:
            self.give_back(resident)

    def give_back(self, resident: Resident) -> None:
        resident.idle_since = time.monotonic()
        with self._lock:
            if resident.is_in_step and not self._closed.is_set():
                self._idle.append(resident)
                if not self._is_watched:
                    self._is_watched = True
                    threading.Thread(target=self._watch, name="sandplug-idle", daemon=True).start()
                return
        self.drop(resident)

    def drop(self, resident: Resident) -> None:
        with self._lock:
            self._count -= 1
        if not resident.has_served:
            self._hold_off(_PAUSE_SECONDS)
        resident.close()

    def drop_idle(self, idle_for: float = 0) -> None:
        if self._pid == os.getpid():
            with self._lock:
                since = time.monotonic() - idle_for
                due = [each for each in self._idle if each.idle_since <= since]
                self._idle = [each for each in self._idle if each.idle_since > since]
            for resident in due:
                self.drop(resident)

    def close(self) -> None:
        self._hold_off(math.inf)
        self._closed.set()
        self.drop_idle()

    def _hold_off(self, seconds: float) -> None:
        self._not_before = max(self._not_before, time.monotonic() + seconds)

    def _watch(self) -> None:
        while not self._closed.wait(IDLE_SECONDS / 4):
            self.drop_idle(IDLE_SECONDS)
            with self._lock:
                if not self._idle:
                    self._is_watched = False
                    return
