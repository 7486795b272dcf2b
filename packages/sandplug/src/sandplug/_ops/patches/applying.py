"""`apply_patch`: reads the files, changes them here, and writes back all of them or none."""

from __future__ import annotations

import errno
import functools
import hashlib
import os
import posixpath
import re
from dataclasses import dataclass

from ..._errors import EditError, OutputLimitError
from ..._results import FileChange
from ..._wire.frames import Answer, malformed, number
from ..._wire.runtime import Runtime
from ..._wire.scripts import Word, to_text
from .. import arguments
from ..arguments import StrPath
from ..files import contention, ranges
from ..files.reading import MAX_WHOLE_TEXT
from . import codex, hunks, unified
from .model import FilePatch

_MOST_FILES = 1000
_FETCHED_AT_ONCE = 6 * 2**20
_TOO_LARGE = "That is the limit for apply_patch(); use a command such as git apply."


@dataclass
class _File:
    """A file as it was read, and as the patch leaves it. `None` means that there is none.

    Attributes:
        path: Absolute.
        identity: The same for all names of one file.
        new_mode: For chmod; `None` keeps the mode, or gives a new file the usual one.
    """

    path: str
    old: bytes | None = None
    mode: int = 0
    identity: bytes = b""
    is_link: bool = False
    new: bytes | None = None
    new_mode: str | None = None
    origin: _File | None = None


async def apply_patch(
    runtime: Runtime, text: str, *, cwd: StrPath | None = None
) -> list[FileChange]:
    folder = "." if cwd is None else arguments.path(cwd)
    if len(arguments.text(text, "patch")) > MAX_WHOLE_TEXT:
        raise OutputLimitError(f"The patch is over {MAX_WHOLE_TEXT} characters. {_TOO_LARGE}")
    patches = await runtime.driver.call(functools.partial(parse, text))
    names = [name for patch in patches for name in (patch.source, patch.path) if name]
    paths = {name: _resolve(folder, name) for name in names}
    if len(paths) > _MOST_FILES:
        raise OutputLimitError(f"The patch has over {_MOST_FILES} files. {_TOO_LARGE}")

    async def attempt() -> list[FileChange]:
        files = await _read(runtime, folder, paths)
        changed = await runtime.driver.call(functools.partial(_change, files, patches))
        await _write(runtime, changed)
        return _report(changed)

    return await contention.until_undisturbed(runtime, paths[names[0]], attempt)


def parse(text: str) -> list[FilePatch]:
    lines = text.removeprefix("\ufeff").removesuffix("\n").split("\n")
    for index, line in enumerate(lines):
        if codex.is_start(line):
            patches = codex.parse(lines, index)
        elif unified.starts_file(lines, index):
            # git never ends a header in CRLF, so the patch was saved that way as a whole.
            saved = [each.removesuffix("\r") for each in lines] if line.endswith("\r") else lines
            patches = unified.parse(saved)
        else:
            continue
        if not patches:
            raise EditError("The patch changes no file.")
        return patches
    if len(lines) == 1 and "\r" in lines[0][:-1]:
        raise EditError("The patch's lines end in CR alone. Save it with LF or CRLF.")
    raise EditError(
        "This is not a patch. Start with '*** Begin Patch', or give a unified diff, with lines "
        "of '--- old name' and '+++ new name' and then '@@'."
    )


def _resolve(folder: str, name: str) -> str:
    if name.endswith("/") or posixpath.basename(name) in (".", ".."):
        raise EditError(f"{name} in the patch is not the name of a file.")
    return arguments.path(name if name.startswith("~/") else posixpath.join(folder, name))


async def _read(runtime: Runtime, folder: str, paths: dict[str, str]) -> dict[str, _File]:
    """The file for each name in the patch. Two spellings of a path give one object."""
    words: list[Word] = ["read_files", folder, _FETCHED_AT_ONCE, *paths.values()]
    fields = _checked(await runtime.look("patch.sh", *words), [folder, *paths.values()])
    if len(fields) != 3 * len(paths) + 1:
        raise malformed("a patch's files")
    files: dict[str, _File] = {}
    by_path: dict[str, _File] = {}
    for index, name in enumerate(paths):
        path, details, content = fields[3 * index : 3 * index + 3]
        file = _File(arguments.tidy_path(to_text(path)))
        if details:
            found = re.fullmatch(rb"(link )?(\d+) ([0-7]{1,5}) (\S+)", details)
            if not found:
                raise malformed("a patch's files")
            file.is_link, file.mode, file.identity = bool(found[1]), int(found[3], 8), found[4]
            if number(found[2]) > MAX_WHOLE_TEXT:
                raise OutputLimitError(f"{file.path} is over {MAX_WHOLE_TEXT} bytes. {_TOO_LARGE}")
            if len(content) != number(found[2]):
                content = await ranges.fetch_whole(
                    runtime, file.path, limit=MAX_WHOLE_TEXT, advice=_TOO_LARGE
                )
            file.old = file.new = content
        files[name] = by_path.setdefault(file.path, file)
    return files


def _change(files: dict[str, _File], patches: list[FilePatch]) -> list[_File]:
    """The files that are different afterwards."""
    for patch in patches:
        _change_one(files, patch)
    distinct = {file.path: file for file in files.values()}.values()
    changed = [f for f in distinct if f.new != f.old or (f.new is not None and f.new_mode)]
    by_identity: dict[bytes, _File] = {}
    for file in changed:
        other = by_identity.setdefault(file.identity, file) if file.identity else file
        # Hard links may go together, as each leaves the other whole.
        both_go = not any(each.is_link or each.new is not None for each in (file, other))
        if other is not file and not both_go:
            raise EditError(f"{other.path} and {file.path} are one file. Use one name for it.")
    return changed


def _report(changed: list[_File]) -> list[FileChange]:
    moves = {
        file.path: file.origin.path
        for file in changed
        if file.new is not None and file.origin and file.origin.new is None
    }
    changes = []
    for file in changed:
        if file.path in moves:
            changes.append(FileChange(file.path, "moved", moves[file.path]))
        elif file.new is not None:
            changes.append(FileChange(file.path, "added" if file.old is None else "modified"))
        elif file.path not in moves.values():
            changes.append(FileChange(file.path, "deleted"))
    return changes


def _change_one(files: dict[str, _File], patch: FilePatch) -> None:
    file, source = files[patch.path], files[patch.source or patch.path]
    # git copies a file as it was before the patch.
    content = source.old if patch.action == "copy" else source.new
    is_from_nothing = bool(patch.hunks) and all(h.hint == 0 and not h.old for h in patch.hunks)
    if patch.action == "add" or (content is None and is_from_nothing):
        content = b""
    if content is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source.path)
    if (patch.action == "add" or source is not file) and file.new and not patch.overwrites:
        raise EditError(f"The patch makes {file.path}, which is there already.")
    if source is not file and source.is_link:
        raise EditError(f"{source.path}: a patch cannot move a link. Use a command.")

    file.new = hunks.apply(content, patch.hunks, source.path)
    if patch.action == "delete":
        if patch.hunks and file.new.strip(b"\xef\xbb\xbf\xff\xfe\0"):
            raise EditError(f"The patch deletes {file.path}, but the file has more lines than it.")
        file.new = file.new_mode = None
        return
    if source is not file:
        file.mode = source.mode
        file.new_mode = f"{source.mode:o}" if source.mode else source.new_mode
        if patch.action == "move":
            source.new, file.origin = None, source.origin or (source if source.identity else None)
    if patch.executable is not None and file.mode:
        runnable = (file.mode & 0o444) >> 2 if patch.executable else 0
        file.mode = file.mode & ~0o111 | runnable
        file.new_mode = f"{file.mode:o}"
    elif patch.executable:
        file.new_mode = "+x"


async def _write(runtime: Runtime, files: list[_File]) -> None:
    """Raises `BlockingIOError` if one is no longer as it was read."""
    # Locks are taken in this order by all patches, so that no two wait for each other.
    files = sorted(files, key=lambda file: file.path)
    words: list[Word] = []
    for file in files:
        digest = None if file.old is None else hashlib.md5(file.old, usedforsecurity=False)
        size = None if file.new is None else len(file.new)
        words += [file.path, digest.hexdigest() if digest else None, size, file.new_mode]
    if files:
        payload = b"".join(file.new or b"" for file in files)
        answer = await runtime.change("patch.sh", "write_files", *words, payload=payload)
        _checked(answer, [file.path for file in files])


def _checked(answer: Answer, paths: list[str]) -> list[bytes]:
    """The script says which of the paths it was at when it failed."""
    position = re.search(r"^at (\d{1,4})$", answer.complaint, re.M)
    return answer.check(paths[min(int(position[1]), len(paths) - 1) if position else 0])
