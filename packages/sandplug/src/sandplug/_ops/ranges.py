"""Reads a file of any size in pieces."""

from __future__ import annotations

import errno
import functools
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from .._errors import OutputLimitError
from .._provider.connection import MAX_PIECE_BYTES
from .._wire.envelope import Call
from .._wire.frames import malformed, number
from .._wire.link import Link
from .._wire.scripts import to_text

_BLOCKS = (2**16, 2**12, 2**8, 2**6)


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
    link: Link,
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
        data, wanted, stamp = await _piece(link, path, offset, first)
        if first is None:
            first, size = stamp, stamp.size
        if not stamp.follows(first):
            raise _changed(path)
        moved = stamp != first or stamp.changing or offset + len(data) > size
        if moved and stamp.size and not pinned:
            size, pinned = await _pin_version(link, path)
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


async def fetch_whole(link: Link, path: str, *, limit: int, advice: str) -> bytes:
    pieces: list[bytes] = []

    async def keep(data: bytes, size: int) -> None:
        pieces.append(data)

    for tries_left in (2, 1, 0):
        try:
            await fetch(link, path, keep, limit=limit, advice=advice)
            break
        except BlockingIOError:
            pieces.clear()
            if not tries_left:
                raise
    return b"".join(pieces)


def _changed(path: str) -> OSError:
    return OSError(errno.EAGAIN, "The file changed meanwhile; try again", path)


async def _pin_version(link: Link, path: str) -> tuple[int, bytes]:
    size, _, digest = (
        (await link.look("range.sh", "pin_version", path)).check(path)[0].partition(b" ")
    )
    if len(digest) != 32:
        raise malformed("a digest")
    return number(size), digest


async def _piece(
    link: Link, path: str, offset: int, known: Stamp | None
) -> tuple[bytes, int, Stamp]:
    channel = link.channel
    if channel.transfer and known and known.size - offset > channel.budget and not channel.raw:
        try:
            return await _native_piece(link, path, offset)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    block = next(
        size for size in _BLOCKS if offset % size == 0 and size <= max(channel.budget // 4, 64)
    )
    blocks = channel.budget // block
    answer = await link.look("range.sh", "read_range", path, block, offset // block, blocks)
    data, stamp = _parse(answer.check(path))
    return data, block * blocks, stamp


async def _native_piece(link: Link, path: str, offset: int) -> tuple[bytes, int, Stamp]:
    """The piece goes through a spool file, so that the provider's download stays small."""
    native, ledger = link.channel.transfer, link.channel.ledger
    assert native
    block = next(size for size in _BLOCKS if offset % size == 0)
    words = ("reply", "read_range", path, block, offset // block, MAX_PIECE_BYTES // block, True)
    serial = ledger.open()
    try:
        spool, stamp = _parse((await link.send(Call("range.sh", words, serial=serial))).check(path))
        get = functools.partial(native.get_file, to_text(spool), MAX_PIECE_BYTES)
        return (await link.transfer(get))[:MAX_PIECE_BYTES], MAX_PIECE_BYTES, stamp
    finally:
        ledger.settle(serial, claimed=False)
        ledger.discard(serial, large=True)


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
