"""Collects a command's output in bounded memory."""

from __future__ import annotations

import codecs
from collections.abc import Callable

from ..._errors import OutputLimitError

LOST = "the rest of the output was lost: the sandbox's temporary folder is full or was cleared"
LOST_MARKER = f"\n[... {LOST} ...]\n"
_CONTINUATION = bytes(range(0x80, 0xC0))


def omission(count: int) -> str:
    return f"\n[... {count} bytes omitted ...]\n"


class TextStream:
    """Passes output on as text, never splitting a character."""

    def __init__(self, emit: Callable[[str], object]) -> None:
        self.size = 0
        self._emit = emit
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def feed(self, data: bytes) -> None:
        self.size += len(data)
        if text := self._decoder.decode(data):
            self._emit(text)

    def skip(self, count: int) -> None:
        if count:
            self.size += count
            self._decoder.reset()
            self._emit(omission(count))

    def flush(self) -> None:
        if text := self._decoder.decode(b"", final=True):
            self._emit(text)


class Excerpt:
    """Keeps the start and the end of a stream, `limit` bytes in all."""

    def __init__(self, limit: int, stream: TextStream | None) -> None:
        self.size = 0
        self.head_limit = (limit + 1) // 2
        self.tail_limit = limit // 2
        self._stream = stream
        self._head = bytearray()
        self._tail = bytearray()

    def feed(self, data: bytes) -> None:
        if self._stream:
            self._stream.feed(data)
        room = self.head_limit - self.size if self.size == len(self._head) else 0
        self.size += len(data)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(len(self._tail) - self.tail_limit, 0)]

    def skip(self, count: int) -> None:
        if count > 0:
            if self._stream:
                self._stream.skip(count)
            self.size += count
            self._tail.clear()

    def render(self) -> tuple[str, bool]:
        """The text, and whether some is missing. The marker counts towards the limit."""
        head, tail = self._head, self._tail
        if self.size == len(head) + len(tail):
            return (head + tail).decode(errors="replace"), False
        share = min(len(omission(self.size)) // 2 + 1, self.tail_limit // 2)
        head, tail = head[: self.head_limit - share], tail[share:]
        tail = tail[:3].lstrip(_CONTINUATION) + tail[3:]
        start, used = codecs.utf_8_decode(head, "replace", False)
        return start + omission(self.size - used - len(tail)) + tail.decode(errors="replace"), True


class Whole:
    """Keeps all of a stream, and raises once it and its `partner` pass `limit` together."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self.partner: Whole | None = None
        self._limit = limit
        self._chunks: list[bytes] = []

    def feed(self, data: bytes) -> None:
        self.size += len(data)
        if self.size + (self.partner.size if self.partner else 0) > self._limit:
            raise too_much_output(self._limit)
        self._chunks.append(data)

    def skip(self, count: int) -> None:
        if count:
            raise too_much_output(self._limit)

    def value(self) -> bytes:
        return b"".join(self._chunks)


def too_much_output(limit: int) -> OutputLimitError:
    return OutputLimitError(
        f"The command printed more than max_output, {limit} bytes. Raise it, use execute() for "
        "the start and the end, or send the output to a file and download that."
    )
