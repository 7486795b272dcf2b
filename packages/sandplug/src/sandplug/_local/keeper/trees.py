"""Reads and writes the file trees of layers, whose content nobody has vouched for.

Reading goes by descriptors and follows no link, so a sandbox that changes its files meanwhile
cannot lead it out. Writing goes by paths, in a process whose root is the tree.
"""

from __future__ import annotations

import errno
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import IO

OPAQUE = "user.overlay.opaque"
_NOBODY = 65534
_CHANGED = (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.ENXIO, errno.EINVAL)


class Entry:
    """A file, folder, link or pipe. A character device is a whiteout, which marks a deletion.

    `content` is a descriptor or a reader, valid until the next entry is asked for. An entry with
    `same_as` is a hard link to that earlier path.
    """

    uid = gid = size = mtime_ns = 0
    target = same_as = ""
    content: int | IO[bytes] | None = None
    was_named = False
    """It is itself a source of a `COPY`, and not part of a folder."""

    def __init__(self, path: str, mode: int) -> None:
        self.path = path
        self.mode = mode
        self.attributes: dict[str, bytes] = {}


def is_kept(attribute: str) -> bool:
    """Overlayfs's own attributes would let a layer stand in for other files."""
    if attribute.startswith("user."):
        return not attribute.startswith("user.overlay.")
    return attribute == "security.capability" or attribute.startswith("system.posix_acl_")


def walk(root: int) -> Iterator[Entry]:
    """Everything below the folder, parents first. What vanishes meanwhile is left out."""
    linked: dict[tuple[int, int], str] = {}
    stack = [(os.dup(root), "", sorted(os.listdir(root), reverse=True))]
    while stack:
        folder, prefix, names = stack[-1]
        if not names:
            os.close(stack.pop()[0])
            continue
        name = names.pop()
        try:
            entry, status, opened = examine(name, prefix + name, folder)
        except OSError as error:
            if error.errno in _CHANGED:
                continue
            raise
        if opened is not None and stat.S_ISDIR(entry.mode):
            stack.append((opened, f"{entry.path}/", sorted(os.listdir(opened), reverse=True)))
            yield entry
            continue
        if stat.S_ISREG(entry.mode) and status.st_nlink > 1:
            first = linked.setdefault((status.st_dev, status.st_ino), entry.path)
            entry.same_as = "" if first == entry.path else first
        if not stat.S_ISSOCK(entry.mode):
            yield entry
        if opened is not None:
            os.close(opened)


def examine(name: str, path: str, folder: int | None) -> tuple[Entry, os.stat_result, int | None]:
    """Files and folders come with a descriptor, which the caller closes."""
    status, opened = os.lstat(name, dir_fd=folder), None
    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        status = os.fstat(opened)
    entry = Entry(path, status.st_mode)
    entry.uid, entry.gid, entry.mtime_ns = status.st_uid, status.st_gid, status.st_mtime_ns
    if stat.S_ISLNK(entry.mode):
        entry.target = os.readlink(name, dir_fd=folder)
    elif stat.S_ISREG(entry.mode):
        entry.size, entry.content = status.st_size, opened
    if opened is not None:
        for attribute in os.listxattr(opened):
            if attribute == OPAQUE or is_kept(attribute):
                entry.attributes[attribute] = os.getxattr(opened, attribute)
    return entry, status, opened


def write(entries: Iterable[Entry], *, owners: bool, merge: bool = False) -> None:
    """Create the entries under this process's root. A later one replaces an earlier.

    Without `owners`, all stays root's. With `merge`, a link to a folder counts as that folder.
    """
    folders = []
    for entry in entries:
        path = os.path.normpath("/" + entry.path.lstrip("/"))
        if path == "/":
            continue
        is_folder = stat.S_ISDIR(entry.mode)
        if is_folder and merge:
            path = os.path.realpath(path) if os.path.isdir(path) else path
        try:
            _create(path, entry)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            _create(path, entry)
        except FileExistsError:
            was_folder = stat.S_ISDIR(os.lstat(path).st_mode)
            if not (is_folder and was_folder):
                if was_folder and merge:
                    raise IsADirectoryError(
                        errno.EISDIR, "a folder is in its place", path
                    ) from None
                _remove(path)
                _create(path, entry)
        if not entry.same_as and not stat.S_ISCHR(entry.mode):
            _describe(path, entry, owners)
        if is_folder:
            folders.append((path, entry.mtime_ns))
    for path, mtime_ns in folders:  # Filling a folder changes its time.
        if os.path.isdir(path):
            os.utime(path, ns=(mtime_ns, mtime_ns))


def _create(path: str, entry: Entry) -> None:
    if entry.same_as:
        os.link("/" + entry.same_as.lstrip("/"), path, follow_symlinks=False)
    elif stat.S_ISDIR(entry.mode):
        os.mkdir(path)
    elif stat.S_ISLNK(entry.mode):
        os.symlink(entry.target, path)
    elif stat.S_ISREG(entry.mode):
        with open(path, "xb") as file:
            if isinstance(entry.content, int):
                _copy(entry.content, file.fileno(), entry.size)
            elif entry.content:
                while chunk := entry.content.read(2**20):
                    file.write(chunk)
    else:
        os.mknod(path, stat.S_IFMT(entry.mode))


def _copy(source: int, target: int, size: int) -> None:
    """Holes stay holes, and no byte passes through this process."""
    offset = 0
    while offset < size:
        try:
            offset = os.lseek(source, offset, os.SEEK_DATA)
            end = min(os.lseek(source, offset, os.SEEK_HOLE), size)
        except OSError as error:
            if error.errno == errno.ENXIO:
                break
            raise
        os.lseek(target, offset, os.SEEK_SET)
        while offset < end and (sent := os.sendfile(target, source, offset, end - offset)):
            offset += sent
    os.ftruncate(target, size)


def _describe(path: str, entry: Entry, owners: bool) -> None:
    if owners:
        os.lchown(
            path, *(each if 0 <= each < 65536 else _NOBODY for each in (entry.uid, entry.gid))
        )
    if not stat.S_ISLNK(entry.mode):
        os.chmod(path, stat.S_IMODE(entry.mode))
        for name, value in entry.attributes.items():
            try:
                os.setxattr(path, name, value)
            except OSError:
                if name == OPAQUE:  # Without it, deleted files would come back.
                    raise
    os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)


def _remove(path: str) -> None:
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
        return
    for name in os.listdir(path):
        _remove(f"{path}/{name}")
    os.rmdir(path)
