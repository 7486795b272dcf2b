"""`ls`, `glob` and `stat`."""

from __future__ import annotations

import re
import stat as modes

from .._results import FileInfo, Listing
from .._wire.frames import Answer, malformed
from .._wire.link import Link
from .._wire.scripts import to_text
from . import arguments, globs
from .arguments import StrPath

LISTING_BYTES = 6 * 2**20
_RECORD = re.compile(r"(=\w|[0-9a-f]{1,8}) (\d{1,20}) (-?\d{1,20}) (.+)", re.S)
# What is said when head has had enough, or a file goes while its folder is being read.
_HARMLESS = ("Broken pipe", "signal 13", "No such file or directory", "write error")


async def ls(link: Link, path: StrPath = ".") -> Listing[FileInfo]:
    """A folder's entries, hidden ones too, sorted by path."""
    return await _list(link, arguments.path(path), globs.select("*"))


async def glob(link: Link, pattern: str, path: StrPath = ".") -> Listing[FileInfo]:
    """The files and folders under `path` that match, sorted by path.

    `*`, `?` and `[a-z]` match within a name, hidden ones too; `**` matches any number of
    folders, and `{a,b}` either text. Wildcards do not lead through links. A pattern that starts
    with `/` ignores `path`.
    """
    folder = arguments.path(path)
    selection = globs.select(arguments.text(pattern, "pattern"))
    return await _list(link, "/" if pattern.startswith("/") else folder, selection)


async def stat(link: Link, path: StrPath) -> FileInfo:
    """Describe a file or folder, following links."""
    target = arguments.path(path)
    record = (await link.look("list.sh", "stat_path", target)).check(target)[0]
    mode, size, modified, name = _split(to_text(record).removesuffix("\n"))
    return _info(arguments.tidy_path(name), mode, size, modified)


async def _list(link: Link, path: str, selection: globs.Selection) -> Listing[FileInfo]:
    words = ("list_entries", path, LISTING_BYTES, *selection.words)
    answer = await link.look("list.sh", *words)
    fields = answer.check(path)
    if len(fields) != 2:
        raise malformed("a listing")
    folder = base_of(fields[0])
    entries = {}
    for record in to_text(fields[1]).split("//\n")[:-1]:
        mode, size, modified, name = _split(record)
        entries[name] = _info(folder + name[len(globs.ROOT) :], mode, size, modified)
    warning = unread_parts(answer, path)
    if len(fields[1]) >= LISTING_BYTES:
        warning = f"Only {len(entries)} entries fit. Narrow the path or the pattern."
    return Listing([entries[name] for name in sorted(entries)], warning)


def base_of(field: bytes) -> str:
    """The folder that a script worked in, ending in a slash."""
    if not field.startswith(b"/"):
        raise malformed("a path")
    return arguments.tidy_path(to_text(field)).rstrip("/") + "/"


def unread_parts(answer: Answer, path: str) -> str | None:
    """A warning if part of a tree was closed to us. Any other trouble is an error."""
    lines = [line for line in answer.complaint.splitlines() if not line.endswith(_HARMLESS)]
    denied = [line for line in lines if line.endswith(("Permission denied", "not permitted"))]
    if denied:
        return f"Some paths could not be read, such as: {denied[0].replace(globs.ROOT, '')}"
    # A long complaint is cut, and its last line with it.
    if lines[: -1 if len(answer.complaint) > 1400 else None]:
        raise Answer([], 1, "\n".join(lines)).error(path)
    return None


def _split(record: str) -> tuple[str, ...]:
    found = _RECORD.fullmatch(record)
    if not found:
        raise malformed("a listing")
    return found.groups()


def _info(path: str, mode: str, size: str, modified: str) -> FileInfo:
    is_dir = mode == "=d" if mode[0] == "=" else modes.S_ISDIR(int(mode, 16))
    return FileInfo(path, is_dir, int(size), float(modified))
