"""The files that a `COPY` or an `ADD` takes from the build context, as an archive for a worker."""

from __future__ import annotations

import hashlib
import io
import os
import posixpath
import re
import tarfile
import time
from typing import IO

from ..._errors import ConfigError
from ..._provider.dockerfile import BuildContext, pattern_to_regex
from ..keeper.plan import NAMED_SOURCE


class Sources:
    """Each goes into the archive under the name that it gets in the destination."""

    def __init__(self, context: BuildContext, entries: list[str], *, unpacks: bool) -> None:
        self._context = context
        self._entries = entries
        self._unpacks = unpacks
        self._files: list[tuple[str, str, bool]] = []
        self._texts: list[tuple[str, bytes]] = []

    @property
    def named(self) -> int:
        """How many of them are single files, and not parts of folders."""
        return len(self._texts) + sum(is_named for _, _, is_named in self._files)

    def add_text(self, name: str, text: str) -> None:
        self._texts.append((name, text.encode()))

    def add(self, pattern: str) -> None:
        # As with Docker, `..` cannot leave the context.
        path = posixpath.normpath(f"/{pattern}").lstrip("/")
        if not re.search(r"[*?\[]", path):
            self._add_path(path)
            return
        try:
            regex = re.compile(pattern_to_regex(re.sub(r"\*+", "*", path)), re.S)
        except re.error as error:
            raise ConfigError(f"{pattern}: {error.msg}") from None
        for entry in filter(regex.fullmatch, self._entries):
            self._add_path(entry)

    def digest(self) -> str:
        content = self._context.digest(entry for entry, _, _ in self._files)
        return hashlib.sha256(ascii((content, self._files, self._texts)).encode()).hexdigest()

    def write(self, file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file, mode="w|") as archive:
            for entry, name, is_named in self._files:
                path = self._context.folder / entry
                if is_named and self._unpacks and _is_archive(str(path)):
                    _copy_members(str(path), archive)
                    continue
                member = archive.gettarinfo(path, name)
                if member.islnk():  # The file that it repeats may get another name.
                    member.type, member.size = tarfile.REGTYPE, path.stat().st_size
                member.uid = member.gid = 0
                member.pax_headers = {NAMED_SOURCE: "1"} if is_named else {}
                if member.isreg():
                    with path.open("rb") as content:
                        archive.addfile(member, content)
                else:
                    archive.addfile(member)
            for name, text in self._texts:
                member = tarfile.TarInfo(name)
                member.size, member.mtime = len(text), int(time.time())
                member.pax_headers = {NAMED_SOURCE: "1"}
                archive.addfile(member, io.BytesIO(text))

    def _add_path(self, path: str) -> None:
        """A link that is named is followed, as long as it stays in the context."""
        root = os.path.realpath(self._context.folder)
        real = os.path.relpath(os.path.realpath(f"{root}/{path}"), root)
        if real != "." and real not in self._entries:
            raise ConfigError(f"{path} is not in {root}, or .dockerignore leaves it out")
        if not os.path.isdir(f"{root}/{real}"):
            self._files.append((real, posixpath.basename(path), True))
            return
        prefix = "" if real == "." else f"{real}/"
        inside = (entry for entry in self._entries if entry.startswith(prefix))
        self._files += [(entry, entry.removeprefix(prefix), False) for entry in inside]


def _is_archive(path: str) -> bool:
    try:
        with tarfile.open(path) as archive:
            return archive.next() is not None  # A file of zeros passes for an empty one.
    except (tarfile.TarError, EOFError):
        return False


def _copy_members(path: str, target: tarfile.TarFile) -> None:
    try:
        with tarfile.open(path, "r|*") as archive:
            for member in archive:
                member.name = posixpath.normpath(f"/{member.name}").lstrip("/")
                member.pax_headers = {k: v for k, v in member.pax_headers.items() if k != "path"}
                if member.name:
                    target.addfile(member, archive.extractfile(member) if member.isreg() else None)
    except (tarfile.TarError, EOFError) as error:
        raise ConfigError(f"cannot unpack {path}: {error}") from error
