"""Unpacks an archive from an untrusted sandbox, as it arrives and in bounded memory.

`tarfile` parses each header, but not the archive: it reads extended headers of any size into
memory, expands sparse files, and its filters have let links escape.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ..._errors import OutputLimitError, ProviderError
from ..._wire.scripts import to_text

_MOST_ENTRIES = 1_000_000
_MOST_DEFERRED_BYTES = 32 * 2**20
_LONGEST_NAME = 8192
_Reader = Generator[int, bytes, None]
"""Yields how many bytes it wants next, and is sent them."""


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `target` once whole. A link there is not followed."""
    if target.is_dir() and not target.is_symlink():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
    draft = target.with_name(f".sandplug-draft.{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            yield file
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.filename in (draft, str(draft)):
            raise OSError(error.errno, error.strerror, str(target)) from None
        raise


class Unpacker:
    """With `several`, archives may follow each other, as xargs makes them."""

    def __init__(
        self, root: Path, limit: int, skip: Callable[[str], None], *, several: bool = False
    ) -> None:
        self.withheld: dict[str, int] = {}
        """The distrusted files that the archive has, and their modes."""
        self._distrusted: set[str] = set()
        self._several = several
        self._is_whole = False
        self._is_new = not root.exists()
        root.mkdir(0o700, parents=True, exist_ok=True)
        self._root = Path(os.path.realpath(root))
        self._room = limit
        self._skip = skip
        self._pending = bytearray()
        self._deferred = 0
        self._real_folders: list[str] = []
        self._folders: list[tuple[Path, int]] = []
        self._links: list[tuple[list[str], str]] = []
        self._reader = self._read_archive()
        self._wanted = next(self._reader)

    def distrust(self, names: Iterable[str]) -> None:
        """These files changed while they were packed, so their content is not to be used."""
        self._distrusted = {"/".join(_parts(name)) for name in names}

    @contextlib.contextmanager
    def refill(self, name: str) -> Iterator[Callable[[bytes], None]]:
        """Takes the content of a withheld file."""
        *folders, last = name.split("/")
        target = self._folder(folders) / last

        def write(data: bytes) -> None:
            self._spend(len(data))
            file.write(data)

        with replacing(target) as file:
            yield write
        target.chmod(self.withheld[name])

    def feed(self, data: bytes) -> None:
        self._pending += data if self._wanted else b""
        while self._wanted and len(self._pending) >= self._wanted:
            block = bytes(self._pending[: self._wanted])
            del self._pending[: self._wanted]
            try:
                self._wanted = self._reader.send(block)
            except StopIteration:
                self._wanted = 0

    def finish(self) -> None:
        """Links come last, so that nothing is ever written through one."""
        if not self._is_whole:
            raise _bad("it ends early")
        for parts, target in self._links:
            self._link(parts, target)
        for folder, mode in reversed(self._folders):
            folder.chmod(mode | stat.S_IRUSR | stat.S_IXUSR)

    def close(self) -> None:
        self._reader.close()

    def _read_archive(self) -> _Reader:
        long_names: dict[bytes, str] = {}
        for _ in range(_MOST_ENTRIES):
            block = yield tarfile.BLOCKSIZE
            self._is_whole = not any(block)
            if self._is_whole and self._several:
                continue
            if self._is_whole:
                return
            try:
                header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            except tarfile.HeaderError as error:
                raise _bad(str(error)) from None
            if header.size < 0:
                raise _bad("a size is negative")
            if header.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
                if not 0 < header.size <= _LONGEST_NAME:
                    raise _bad("a name is too long")
                name = yield header.size + -header.size % tarfile.BLOCKSIZE
                long_names[header.type] = to_text(name.partition(b"\0")[0])
            else:
                header.name = long_names.pop(tarfile.GNUTYPE_LONGNAME, header.name)
                header.linkname = long_names.pop(tarfile.GNUTYPE_LONGLINK, header.linkname)
                yield from self._read_entry(header)
        raise OutputLimitError(f"The tree has over {_MOST_ENTRIES} entries. Download parts of it.")

    def _read_entry(self, header: tarfile.TarInfo) -> _Reader:
        parts = _parts(header.name)
        is_file = header.islnk() or header.type in (tarfile.REGTYPE, tarfile.AREGTYPE)
        if header.isdir():
            if parts or self._is_new:
                self._defer(header.name)
                folder = self._folder(parts)
                folder.chmod(header.mode & 0o777 | stat.S_IRWXU)  # Until it has been filled.
                self._folders.append((folder, header.mode & 0o777))
        elif not parts:
            raise _bad("an entry has no name")
        elif header.issym():
            self._defer(header.name + header.linkname)
            self._links.append((parts, header.linkname))
        elif is_file and "/".join(parts) in self._distrusted:
            self.withheld["/".join(parts)] = header.mode & 0o777
            yield from _read_content(0 if header.islnk() else header.size, len)
        elif is_file:
            target = self._folder(parts[:-1]) / parts[-1]
            with replacing(target) as file:
                if header.islnk():
                    self._copy(_parts(header.linkname), file)
                else:
                    self._spend(header.size)
                    yield from _read_content(header.size, file.write)
            target.chmod(header.mode & 0o777)
            os.utime(target, (min(max(header.mtime, 0), 2**33),) * 2)
        elif header.isdev():
            self._skip(f"{header.name} (a device or pipe)")
        else:
            raise _bad(f"it has an entry of type {header.type!r}")

    def _folder(self, parts: list[str]) -> Path:
        """Make a folder, and make sure that no link leads to it."""
        path = self._root
        for depth, part in enumerate(parts, start=1):
            path /= part
            if parts[:depth] != self._real_folders[:depth]:
                if path.is_symlink():
                    path.unlink()
                path.mkdir(exist_ok=True)
        self._real_folders = parts
        return path

    def _copy(self, parts: list[str], file: BinaryIO) -> None:
        source = self._root.joinpath(*parts)
        if os.path.realpath(source) != str(source) or not source.is_file():
            raise _bad("a hard link leads to no file in it")
        self._spend(source.stat().st_size)
        with open(source, "rb") as original:
            shutil.copyfileobj(original, file)

    def _link(self, parts: list[str], target: str) -> None:
        # A ".." after a name could pass through another link, made now or by a later download.
        steps = [step for step in target.split("/") if step not in ("", ".")]
        climbs = steps.count("..")
        path = self._root.joinpath(*parts)
        if (
            target[:1] in ("", "/")
            or climbs >= len(parts)
            or ".." in steps[climbs:]
            or os.path.realpath(path.parent) != str(path.parent)
            or not Path(os.path.realpath(path.parent / target)).is_relative_to(self._root)
        ):
            self._skip(f"{'/'.join(parts)} (a link that points outside, to {target})")
        elif path.is_dir() and not path.is_symlink():
            self._skip(f"{'/'.join(parts)} (a link where a folder is)")
        else:
            self._folder(parts[:-1])
            path.unlink(missing_ok=True)
            path.symlink_to(target)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise OutputLimitError("The tree is larger than max_bytes. Raise it to download this.")

    def _defer(self, text: str) -> None:
        self._deferred += len(text) + 200
        if self._deferred > _MOST_DEFERRED_BYTES:
            raise OutputLimitError("The tree has too many folders and links. Download parts of it.")


def _read_content(size: int, write: Callable[[bytes], object]) -> _Reader:
    while size > 0:
        block = yield min(size + -size % tarfile.BLOCKSIZE, 2**20)
        write(block[:size])
        size -= len(block)


def _parts(name: str) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    special = os.name == "nt" and any(character in name for character in "\\:")
    if name.startswith("/") or ".." in parts or special:
        raise _bad(f"the name {name[:200]!r} leads outside it")
    return parts


def _bad(reason: str) -> ProviderError:
    return ProviderError(f"The sandbox sent an archive that cannot be trusted: {reason}.")
