"""Turns tar archives into the entries of a tree, and back."""

from __future__ import annotations

import io
import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from typing import IO

from .plan import NAMED_SOURCE, Refusal
from .trees import OPAQUE, Entry, is_kept

_ATTRIBUTE = "SCHILY.xattr."
_KINDS = {
    tarfile.DIRTYPE: stat.S_IFDIR,
    tarfile.SYMTYPE: stat.S_IFLNK,
    tarfile.FIFOTYPE: stat.S_IFIFO,
    tarfile.CHRTYPE: stat.S_IFCHR,
    tarfile.BLKTYPE: stat.S_IFBLK,
}
_TYPES = {kind: code for code, kind in _KINDS.items()}
_ENTRY_BYTES = 4096  # What even an empty file or folder may take on disk.


def read(source: io.BufferedReader, *, overlay: bool = False) -> Iterator[Entry]:
    """Devices are left out. With `overlay`, whiteouts and opaque folders stay as they are."""
    if not source.peek(1):
        return
    with tarfile.open(fileobj=source, mode="r|", bufsize=2**16) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # They would pile up.
            if member.isblk() or (member.ischr() and not overlay):
                continue
            entry = Entry(member.name, _KINDS.get(member.type, stat.S_IFREG) | member.mode & 0o7777)
            entry.uid, entry.gid = member.uid, member.gid
            entry.mtime_ns = _nanoseconds(member)
            entry.was_named = NAMED_SOURCE in member.pax_headers
            if member.islnk():
                entry.same_as = member.linkname
            elif member.issym():
                entry.target = member.linkname
            elif stat.S_ISREG(entry.mode):
                entry.size, entry.content = member.size, archive.extractfile(member)
            for header, value in member.pax_headers.items():
                name = header.removeprefix(_ATTRIBUTE)
                if name != header and (is_kept(name) or (overlay and name == OPAQUE)):
                    entry.attributes[name] = os.fsencode(value)
            yield entry


def _nanoseconds(member: tarfile.TarInfo) -> int:
    """From the header's own text, since a float would lose the last digits."""
    seconds, _, fraction = member.pax_headers.get("mtime", "").partition(".")
    if seconds.isdecimal() and fraction.isdecimal():
        return min(int(seconds), 2**33) * 10**9 + int(fraction[:9].ljust(9, "0"))
    return min(max(int(member.mtime), 0), 2**33) * 10**9


def as_layer(entries: Iterable[Entry], most_bytes: int) -> Iterator[Entry]:
    """Turns an image's marks of deletion into overlayfs's. This process's root is the layer."""
    total = 0
    hidden = []
    for entry in entries:
        total += max(entry.size, _ENTRY_BYTES)
        if total > most_bytes:
            raise Refusal(f"it unpacks to more than {most_bytes / 2**30:g} GiB")
        folder, name = os.path.split(os.path.normpath("/" + entry.path.lstrip("/")))
        if name == ".wh..wh..opq":
            os.makedirs(folder, exist_ok=True)
            os.setxattr(folder, OPAQUE, b"y")
        elif not name.startswith(".wh."):
            yield entry
        elif name[4:] not in ("", ".", "..") and not name.startswith(".wh..wh."):
            hidden.append(f"{folder}/{name[4:]}")
    # A whiteout hides only what is in lower layers, wherever it stands in the archive.
    for path in hidden:
        if not os.path.lexists(path):
            yield Entry(path, stat.S_IFCHR)
        elif stat.S_ISDIR(os.lstat(path).st_mode):
            os.setxattr(path, OPAQUE, b"y")


def write(entries: Iterable[Entry], target: IO[bytes]) -> None:
    for entry in entries:
        member = tarfile.TarInfo(entry.path)
        member.mode, member.uid, member.gid = stat.S_IMODE(entry.mode), entry.uid, entry.gid
        seconds, fraction = divmod(entry.mtime_ns, 10**9)
        headers = {_ATTRIBUTE + name: os.fsdecode(each) for name, each in entry.attributes.items()}
        member.mtime = seconds
        if fraction:
            headers["mtime"] = f"{seconds}.{fraction:09}"
        if entry.was_named:
            headers[NAMED_SOURCE] = "1"
        member.pax_headers = headers
        member.linkname = entry.same_as or entry.target
        if entry.same_as:
            member.type = tarfile.LNKTYPE
        else:
            member.type = _TYPES.get(stat.S_IFMT(entry.mode), tarfile.REGTYPE)
            member.size = entry.size
        target.write(member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"))
        left = member.size
        while left and isinstance(entry.content, int):
            size = min(left, 2**20)
            # A file that shrinks meanwhile is padded, since its header has been written.
            left -= target.write(os.read(entry.content, size) or bytes(size))
        target.write(bytes(-member.size % tarfile.BLOCKSIZE))
    target.write(bytes(2 * tarfile.BLOCKSIZE))
    target.flush()
