"""Reads a file of any size in pieces."""

from __future__ import annotations

import errno
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ..._errors import OutputLimitError
from ..._wire.frames import malformed, number
from ..._wire.runtime import Runtime


@dataclass(frozen=True)
class Stamp:
    size: int
    mode: int
    links: int
    inode: bytes
    modified: bytes
    changing: bool = field(compare=False)

    def follows(self, first: Stamp) -> bool:
        """It may be the same content, with more after it. Hard-linked files are edited in place."""
        grown = self.size > first.size and self.inode == first.inode and self.links == 1
        # Files under /proc have no size, and a new time at each look.
        return self == first or grown or not (self.size or first.size)


async def fetch(
    runtime: Runtime,
    path: str,
    consume: Callable[[bytes, int], Awaitable[object]],
    *,
    limit: int,
    advice: str,
) -> Stamp:
    """Hand each piece and the whole size to `consume`. A change raises `BlockingIOError`.

    A log that grows looks like a file that is rewritten to a greater size. So at the first sign
    of either, the sandbox takes a digest of the file as it is then, and that version must arrive.
    """
    offset, size, first = 0, 0, None
    received, pinned = hashlib.md5(usedforsecurity=False), None
    while True:
        fields, wanted = await runtime.read_piece(path, offset, size - offset)
        data, stamp = _parse(fields)
        if first is None:
            first, size = stamp, stamp.size
        if not stamp.follows(first):
            raise _changed(path)
        moved = stamp != first or stamp.changing or offset + len(data) > size
        if moved and stamp.size and not pinned:
            size, pinned = await _pin_version(runtime, path)
            continue  # This piece may be older than that version.
        if pinned:
            data = data[: max(size - offset, 0)]
        offset += len(data)
        if max(size, offset) > limit:
            raise OutputLimitError(f"{path} is larger than {limit} bytes. {advice}")
        is_last = len(data) < wanted or offset >= size > 0
        if pinned or not is_last:
            received.update(data)
        if is_last and pinned and received.hexdigest().encode() != pinned:
            raise _changed(path)
        if is_last and stamp is not first and offset < size:
            raise malformed("a piece of a file")
        await consume(data, size)
        if is_last:
            return first


async def fetch_whole(runtime: Runtime, path: str, *, limit: int, advice: str) -> bytes:
    pieces: list[bytes] = []

    async def keep(data: bytes, size: int) -> None:
        pieces.append(data)

    for tries_left in (2, 1, 0):
        try:
            await fetch(runtime, path, keep, limit=limit, advice=advice)
            break
        except BlockingIOError:
            pieces.clear()
            if not tries_left:
                raise
    return b"".join(pieces)


def _changed(path: str) -> OSError:
    return OSError(errno.EAGAIN, "The file changed meanwhile; try again", path)


async def _pin_version(runtime: Runtime, path: str) -> tuple[int, bytes]:
    size, _, digest = (
        (await runtime.look("range.sh", "pin_version", path)).check(path)[0].partition(b" ")
    )
    if len(digest) != 32:
        raise malformed("a digest")
    return number(size), digest


def _parse(fields: list[bytes]) -> tuple[bytes, Stamp]:
    try:
        data, stamp = fields
        stamp, changing, _ = stamp.rstrip().partition(b" changing")
        size, mode, links, inode, modified = stamp.split(b" ", 4)
        permissions = int(mode, 8) & 0o777
        return data, Stamp(
            number(size), permissions, number(links), inode, modified, bool(changing)
        )
    except ValueError:
        raise malformed("a piece of a file") from None
