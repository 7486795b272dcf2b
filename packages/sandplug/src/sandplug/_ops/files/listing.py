"""`ls`, `glob` and `stat`."""

from __future__ import annotations

import functools
import re
import stat as modes

from ..._results import FileInfo, Listing
from ..._wire.envelope import Call
from ..._wire.frames import Answer, malformed
from ..._wire.runtime import Runtime
from ..._wire.scripts import to_text
from .. import arguments
from ..arguments import StrPath
from ..search import globs, ignoring

LISTING_BYTES = 6 * 2**20
_DETAILS = r"(=\w|[0-9a-f]{1,8}) (\d{1,20}) (-?\d{1,20})\.?\d* "
_STAT_RECORD = re.compile(_DETAILS + r"(.+)\n", re.S)
# Whatever is not a record is taken whole, as a last one that has no mode.
_RECORDS = re.compile(_DETAILS + r"\.//([^/]+(?:/[^/]+)*)//\n|.+", re.S)
# What is said when head has had enough, or a file goes while its folder is being read.
_HARMLESS = ("Broken pipe", "signal 13", "No such file or directory", "write error")
_ERROR_NUMBER = re.compile(r" \(os error \d+\)$", re.M)  # rg adds it.


async def ls(runtime: Runtime, path: StrPath = ".") -> Listing[FileInfo]:
    target = arguments.path(path)
    return _entries(
        await runtime.call(Call("list.sh", ("list_folder", target, LISTING_BYTES), reply="own")),
        target,
    )


async def glob(
    runtime: Runtime, pattern: str, path: StrPath = ".", *, gitignore: bool = False
) -> Listing[FileInfo]:
    folder = arguments.path(path)
    if arguments.text(pattern, "pattern").startswith("~/"):
        folder, pattern = "~", pattern[2:].lstrip("/")
    selections = globs.select(pattern)
    folder = "/" if pattern.startswith("/") else folder
    ignored = await ignoring.survey(runtime, folder, selections) if gitignore else None
    words = [each.word(ignored.tests() if ignored else ()) for each in selections]
    answer = await runtime.look("list.sh", "list_entries", folder, LISTING_BYTES, *words)
    entries = _entries(answer, folder)
    if ignored:
        entries[:] = [entry for entry in entries if entry.path not in ignored]
        entries.ignored = ignored.left_out
    return entries


async def stat(runtime: Runtime, path: StrPath) -> FileInfo:
    target = arguments.path(path)
    record = (await runtime.look("list.sh", "stat_path", target)).check(target)[0]
    found = _STAT_RECORD.fullmatch(to_text(record))
    if not found:
        raise malformed("a listing")
    mode, size, modified, name = found.groups()
    return FileInfo(arguments.tidy_path(name), _is_folder(mode), int(size), float(modified))


def _entries(answer: Answer, path: str) -> Listing[FileInfo]:
    fields = answer.check(path)
    if len(fields) != 2:
        raise malformed("a listing")
    folder, entries = base_of(fields[0]), {}
    warning, cut = unread_parts(answer, path), len(fields[1]) >= LISTING_BYTES
    for record in _RECORDS.finditer(to_text(fields[1])):
        mode, size, modified, name = record.groups()
        if mode:
            entries[name] = FileInfo(folder + name, _is_folder(mode), int(size), float(modified))
        elif not cut:
            raise malformed("a listing")
    if cut:
        warning = f"Only {len(entries)} entries fit. Narrow the path or the pattern."
    return Listing([entries[name] for name in sorted(entries)], warning)


def base_of(field: bytes) -> str:
    """The folder that a script worked in, ending in a slash."""
    if not field.startswith(b"/"):
        raise malformed("a path")
    return arguments.tidy_path(to_text(field)).rstrip("/") + "/"


def unread_parts(answer: Answer, path: str) -> str | None:
    """A warning if part of a tree was closed to us. Any other trouble is an error."""
    said = _ERROR_NUMBER.sub("", answer.complaint)
    lines = [line for line in said.splitlines() if not line.endswith(_HARMLESS)]
    denied = [line for line in lines if line.endswith(("Permission denied", "not permitted"))]
    if denied:
        return f"Some paths could not be read, such as: {denied[0].replace(globs.ROOT, '')}"
    # A long complaint is cut, and its last line with it.
    if lines[: -1 if len(answer.complaint) > 1400 else None]:
        raise Answer([], 1, "\n".join(lines)).error(path)
    return None


@functools.lru_cache(maxsize=64)
def _is_folder(mode: str) -> bool:
    return mode == "=d" if mode[0] == "=" else modes.S_ISDIR(int(mode, 16))
