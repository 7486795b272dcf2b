"""Shells that stay open on a provider's streams, so that a call costs a write and a read."""

from __future__ import annotations

import time
from collections.abc import Sequence

from .._errors import ProviderError
from .._provider.abilities import Stream, SupportsStreams
from . import scripts
from .pools import Channel, Pool

_SILENCE_SECONDS = 3.0
_MOST_REPLY_BYTES = 16 * 2**20
# In a session of its own, it ends with its input and not with a signal to the stream's process.
_ARGV = ("/bin/sh", "-c", "! command -v setsid >/dev/null || set setsid; $1 /bin/sh -s; exit", "sh")
_FIRST_LINES = f"{scripts.KEEP_ENVIRONMENT}newline='\n'\n"
_RECEIPT = b"\x06"


class Resident(Channel):
    """One `sh` that reads requests as its own input. It serves one call at a time."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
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


def resident_pool(streams: SupportsStreams, user: str | None) -> Pool[Resident]:
    argv = scripts.as_user(user, _ARGV)
    return Pool(lambda: Resident(streams.open_stream(argv)))
