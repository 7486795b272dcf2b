"""Turns files of the caller's into a stream, without following links."""

from __future__ import annotations

import errno
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..._wire.scripts import to_bytes
from ..search.gitignore import for_local_tree
from ..search.globs import Exclusions

_CHUNK = 2**20
_KINDS = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
}


@dataclass(frozen=True)
class Entry:
    path: str
    name: str
    status: os.stat_result

    @property
    def size(self) -> int:
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else 0


def scan(root: str, skipped: list[str], excluded: Exclusions, *, gitignore: bool) -> list[Entry]:
    """What is to be sent of `root`, each folder before its content."""
    top = Path(os.path.realpath(root)).as_posix().rstrip("/")
    rules = for_local_tree(f"{top}/") if gitignore else None
    entries = [Entry(root, ".", os.stat(root))]
    for entry in entries:
        if not stat.S_ISDIR(entry.status.st_mode):
            continue
        if rules:
            rules.read_local(f"{top}{entry.name[1:]}/")
        with os.scandir(entry.path) as children:
            for child in children:
                name, is_dir = f"{entry.name}/{child.name}", child.is_dir(follow_symlinks=False)
                if excluded.matches(name[2:], is_dir):
                    continue
                if rules and rules.ignores(top + name[1:], is_dir):
                    continue
                status = child.stat(follow_symlinks=False)
                if stat.S_IFMT(status.st_mode) in _KINDS:
                    entries.append(Entry(child.path, name, status))
                else:
                    skipped.append(f"{child.path} (not a file, folder or link)")
    return sorted(entries[1:], key=lambda entry: entry.name.split("/"))


def sealed_folders(entries: list[Entry]) -> bytes:
    """`mode name` for each folder that is not fully open to its owner, innermost first."""
    return b"".join(
        b"%o %s\0" % (entry.status.st_mode & 0o777, to_bytes(entry.name))
        for entry in reversed(entries)
        if stat.S_ISDIR(entry.status.st_mode) and ~entry.status.st_mode & stat.S_IRWXU
    )


def contents(entry: Entry, advance: Callable[[int], None]) -> Iterator[bytes]:
    flags = os.O_RDONLY | sum(
        getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY")
    )
    with open(os.open(entry.path, flags), "rb", buffering=0) as file:
        left = entry.size
        while left:
            chunk = file.read(min(left, _CHUNK))
            if not chunk:
                raise OSError(errno.EAGAIN, "The file shrank while it was being sent", entry.path)
            left -= len(chunk)
            yield chunk
            advance(len(chunk))


def archive(entries: list[Entry], advance: Callable[[int], None]) -> Iterator[bytes]:
    """Folders are open to their owner here: BusyBox cannot fill one that it made read-only."""
    for entry in entries:
        header = tarfile.TarInfo(entry.name)
        header.type = _KINDS[stat.S_IFMT(entry.status.st_mode)]
        header.mode = entry.status.st_mode & 0o777 | (stat.S_IRWXU if header.isdir() else 0)
        header.mtime = max(int(entry.status.st_mtime), 0)
        header.size = entry.size
        if header.issym():
            header.linkname = os.readlink(entry.path)
        yield header.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
        if entry.size:
            yield from contents(entry, advance)
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
