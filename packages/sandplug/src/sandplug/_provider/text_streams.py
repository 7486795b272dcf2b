"""Carries a stream's bytes over a service whose input and output are text."""

from __future__ import annotations

import base64
import binascii
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from .pumping import PumpedStream, StreamLease

_PIECE_BYTES = 192 * 1024
_LONGEST_LINE = 2**20


class TextStream(PumpedStream):
    """A stream to a process that was started with `TextStream.command`. It needs bash.

    Args:
        output: The process's output, in pieces of any size.
        send: Writes text to its input, once.
        release: Frees what the service holds for it. Called once, after its input has ended.
    """

    def __init__(
        self,
        output: Iterable[str],
        send: Callable[[str], object],
        lease: StreamLease,
        release: Callable[[], object] = lambda: None,
    ) -> None:
        def write(data: bytes) -> None:
            for start in range(0, len(data), _PIECE_BYTES):
                piece = base64.b64encode(data[start : start + _PIECE_BYTES]).decode()
                send(f"{len(piece)}\n{piece}\n")

        def end() -> None:
            try:
                send("0\n")
            finally:
                release()

        super().__init__(_decoded(output), write, end, lease=lease)

    @staticmethod
    def command(argv: Sequence[str], lease: StreamLease) -> str:
        """The shell line that starts `argv`."""
        script = Path(__file__).with_suffix(".sh").read_text()
        return "exec " + shlex.join(lease.wrap(["bash", "-c", script, "bash", *argv]))


def _decoded(output: Iterable[str]) -> Iterator[bytes]:
    rest, has_begun = "", False
    for text in output:
        *lines, rest = (rest + text).split("\n")
        if not has_begun and (has_begun := "<" in lines):
            lines = lines[lines.index("<") + 1 :]
        try:
            if has_begun:
                data = (base64.b64decode(line, validate=True) for line in lines if line != ">")
                yield b"".join(data)
        except binascii.Error:
            break
        if has_begun and ">" in lines:
            return
        if len(rest) > _LONGEST_LINE:
            break
    raise ConnectionError("The stream broke off before its end.")
