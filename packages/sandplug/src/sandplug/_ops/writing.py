"""`write`, `mkdir` and `remove`."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable

from .._errors import ConfigError
from .._wire.envelope import Call
from .._wire.link import Link
from . import arguments
from .arguments import StrPath


async def write(link: Link, path: StrPath, content: str | bytes) -> None:
    """Replace a file with these bytes, or this text as UTF-8, and make its parent folders.

    It happens completely or not at all. An existing file keeps its mode, owner and links.
    """
    await replace(link, arguments.path(path), arguments.content(content, "content"))


async def replace(
    link: Link,
    path: str,
    data: bytes | Iterable[bytes],
    *,
    mode: int | None = None,
    if_md5: str | None = None,
) -> None:
    """Raises `BlockingIOError` if the file no longer has the digest `if_md5`."""
    octal = None if mode is None else f"{mode:o}"
    (await link.change("write.sh", "write_file", path, octal, if_md5, payload=data)).check(path)


async def mkdir(
    link: Link, path: StrPath, *, parents: bool = False, exist_ok: bool = False
) -> None:
    """Make a folder, as `pathlib.Path.mkdir` does."""
    target = arguments.path(path)
    words = ("make_folder", target.rstrip("/") or "/", bool(parents), bool(exist_ok))
    (await link.change("entries.sh", *words)).check(target)


async def remove(link: Link, path: StrPath, recursive: bool = False) -> None:
    """Remove a file, a link or an empty folder; with `recursive`, any folder.

    Links are removed, never followed. It works on a full disk.
    """
    target = arguments.path(path)
    name = target.rstrip("/")
    if posixpath.basename(name) in ("", ".", ".."):
        raise ConfigError(f"Refusing to remove {target!r}: name the folder itself.")
    words = ("change", "remove_path", name, bool(recursive))
    (await link.send(Call("entries.sh", words, {"optional": True}, changes=True))).check(target)
