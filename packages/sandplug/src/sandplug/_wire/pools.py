"""Keeps a few of a provider's streams open between calls, and closes those that lie idle."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from .._errors import SandboxError, UnsupportedError
from .._provider.abilities import Stream

logger = logging.getLogger("sandplug.wire")

IDLE_SECONDS = 15.0  # An open stream may count as use, and hold off a service's idle expiry.
_MOST_CHANNELS = 8
_PAUSE_SECONDS = 1.0


class Channel:
    """A stream to a program that serves one request at a time."""

    def __init__(self, stream: Stream) -> None:
        self.idle_since = 0.0
        self.has_served = False
        self.is_in_step = True
        self._stream = stream

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._stream.close()


C = TypeVar("C", bound=Channel)


class Pool(Generic[C]):
    """Channels of one kind, for one handle. A call that gets none takes a slower way."""

    def __init__(self, open_channel: Callable[[], C]) -> None:
        self._open = open_channel
        self._not_before = 0.0
        self._inherited: list[C] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._idle: list[C] = []
        self._count = 0
        self._is_watched = False

    def take(self) -> C | None:
        """An idle channel, if there is one. It must be given back or dropped."""
        if self._pid != os.getpid():
            # A forked child must neither use its parent's streams nor close them.
            self._inherited += self._idle
            self._start_afresh()
        with self._lock:
            return self._idle.pop() if self._idle else None

    @property
    def may_open(self) -> bool:
        return self._count < _MOST_CHANNELS and time.monotonic() >= self._not_before

    def open(self) -> None:
        """Add an idle channel. This blocks, and its caller may have left by the time it ends."""
        with self._lock:
            if not self.may_open:
                return
            self._count += 1
        try:
            channel = self._open()
        except BaseException as error:
            with self._lock:
                self._count -= 1
            if not isinstance(error, SandboxError | OSError):
                raise
            # The call goes on through `run`, which explains whatever is wrong with the sandbox.
            logger.debug("Could not open a stream: %s", type(error).__name__)
            self._hold_off(math.inf if isinstance(error, UnsupportedError) else _PAUSE_SECONDS)
        else:
            self.give_back(channel)

    def give_back(self, channel: C) -> None:
        channel.idle_since = time.monotonic()
        with self._lock:
            if channel.is_in_step and not self._closed.is_set():
                self._idle.append(channel)
                if not self._is_watched:
                    self._is_watched = True
                    threading.Thread(target=self._watch, name="sandplug-idle", daemon=True).start()
                return
        self.drop(channel)

    def drop(self, channel: C) -> None:
        with self._lock:
            self._count -= 1
        if not channel.has_served:
            self._hold_off(_PAUSE_SECONDS)
        channel.close()

    def drop_idle(self, idle_for: float = 0) -> None:
        if self._pid == os.getpid():
            with self._lock:
                since = time.monotonic() - idle_for
                due = [each for each in self._idle if each.idle_since <= since]
                self._idle = [each for each in self._idle if each.idle_since > since]
            for channel in due:
                self.drop(channel)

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
