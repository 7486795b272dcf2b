"""`edit`. The common cases are decided in the sandbox by `edit.awk`, and the rest here."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Iterator

from ..._errors import EditError, OutputLimitError
from ..._wire import library
from ..._wire.frames import malformed, number
from ..._wire.runtime import Runtime
from .. import arguments
from ..arguments import StrPath
from . import contention, encodings, ranges, writing
from .reading import MAX_WHOLE_TEXT

_TOO_LARGE = "That is the limit for edit(); change it with a command such as sed."
_SHORT_TEXTS = 4096
_AT_ONCE_IN_SANDBOX = 4  # Each edit that waits there for the lock keeps starting processes.
_NOT_FOR_AWK = re.compile("[\0\1\r\ufeff\ud800-\udfff]")


async def edit(
    runtime: Runtime,
    path: StrPath,
    old: str,
    new: str,
    replace_all: bool = False,
    *,
    encoding: str | None = None,
) -> int:
    target, requested = arguments.path(path), encodings.named(encoding)
    old, new = arguments.text(old, "old text"), arguments.text(new, "new text")
    if not old:
        raise EditError("The text to replace is empty. To fill a file, use write().")
    old = old.replace("\r\n", "\n")
    if requested is None and not _NOT_FOR_AWK.search(old + new):
        async with contention.turn(runtime, target, at_once=_AT_ONCE_IN_SANDBOX):
            replaced = await _edit_in_sandbox(runtime, target, old, new, bool(replace_all))
        if replaced:
            return replaced

    async def edit_here() -> int:
        data = await ranges.fetch_whole(runtime, target, limit=MAX_WHOLE_TEXT, advice=_TOO_LARGE)
        work = functools.partial(apply, data, target, old, new, replace_all, requested)
        edited, count = await runtime.driver.call(work)
        digest = hashlib.md5(data, usedforsecurity=False).hexdigest()
        await writing.replace(runtime, target, edited, if_md5=digest)
        return count

    return await contention.until_undisturbed(runtime, target, edit_here)


async def _edit_in_sandbox(
    runtime: Runtime, path: str, old: str, new: str, everywhere: bool
) -> int:
    """The number of replacements, or 0 if the sandbox leaves this edit to us."""
    both = (old + new).encode()
    # Short texts go as an argument, which needs no program to decode it.
    texts, payload = (both, b"") if len(both) <= _SHORT_TEXTS else (None, both)
    words = (int(everywhere), len(old.encode()), len(both), int(both.isascii()), MAX_WHOLE_TEXT)
    answer = await runtime.change(
        "edit.sh", "edit_file", path, library.load("edit.awk"), texts, *words, payload=payload
    )
    if answer.error_name == "EFBIG":
        raise OutputLimitError(f"{path} is larger than {MAX_WHOLE_TEXT} bytes. {_TOO_LARGE}")
    match answer.check(path)[0].split():
        case [b"replaced", count, _] if number(count) > 0:
            return number(count)
        case [b"found", count]:
            raise _wrong_count(path, number(count))
        case [b"defer"]:
            return 0
    raise malformed("an edit's result")


def apply(
    data: bytes, path: str, old: str, new: str, everywhere: bool, requested: str | None
) -> tuple[bytes, int]:
    """The rules of an edit. `old` has LF line endings."""
    codec, bom = encodings.detect(data, requested)
    data = data[len(bom) :]
    try:
        text, known = data.decode(codec), True
    except UnicodeError:
        # One character for each byte: right for ASCII text, whatever the encoding is.
        text, known = data.decode("latin-1"), False
    if known or encodings.splits_at_lf(codec):
        encodings.refuse_binary(text, path)
    if not known and (codec != "utf-8" or not (old + new).isascii()):
        raise _needs_encoding(path, codec)

    count = 0
    for start, _ in _matches(text, old, overlapping=not everywhere):
        count += 1
        if not known and start and not text[start - 1].isascii():
            raise _needs_encoding(path, codec)
    if not count or (count > 1 and not everywhere):
        raise _wrong_count(path, count)
    if len(data) + count * (len(new) - len(old)) > 2 * MAX_WHOLE_TEXT:
        raise OutputLimitError(f"The edit would make {path} too large. {_TOO_LARGE}")
    return bom + _replaced(data, text, codec if known else "latin-1", old, new, path), count


def _replaced(data: bytes, text: str, codec: str, old: str, new: str, path: str) -> bytearray:
    """Unmatched bytes are copied, as some codecs have two spellings of a character."""
    edited, offset, position, ending, line_end = bytearray(), 0, 0, "", -1
    try:
        for start, end in _matches(text, old, overlapping=False):
            if start > line_end:
                ending, line_end = _line_ending(text, start)
            kept = len(text[position:start].encode(codec))
            styled = new.replace("\r\n", "\n").replace("\n", ending) if ending else new
            edited += data[offset : offset + kept] + styled.encode(codec)
            offset, position = offset + kept + len(text[start:end].encode(codec)), end
        if offset + len(text[position:].encode(codec)) != len(data):
            raise EditError(f"{path} cannot be edited as {codec} without changing other bytes.")
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise EditError(f"{path} is {codec}, which has no character {character!r}.") from None
    return edited + data[offset:]


def _matches(text: str, old: str, *, overlapping: bool) -> Iterator[tuple[int, int]]:
    """Where `old` is in the text as `read` shows it. A CRLF is never split."""
    pattern = "(?:\r\n|(?<!\r)\n)".join(re.escape(line) for line in old.split("\n"))
    if old.endswith("\r"):
        pattern += "(?!\n)"
    for found in re.finditer(f"(?=({pattern}))" if overlapping else f"({pattern})", text):
        yield found.span(1)


def _line_ending(text: str, position: int) -> tuple[str, int]:
    """The ending of the line at `position`, or else of the one before it; and where it ends."""
    end = text.find("\n", position)
    newline = end if end >= 0 else text.rfind("\n")
    ending = "" if newline < 0 else "\r\n" if text[newline - 1 : newline] == "\r" else "\n"
    return ending, end if end >= 0 else len(text)


def _wrong_count(path: str, count: int) -> EditError:
    if not count:
        return EditError(f"The text was not found in {path}. Read it and copy the text exactly.", 0)
    return EditError(
        f"The text occurs multiple times in {path} ({count} matches). Include more of its "
        "surroundings, or pass replace_all=True.",
        count,
    )


def _needs_encoding(path: str, codec: str) -> EditError:
    return EditError(
        f"{path} is not valid {codec}, and this edit could damage it. "
        "Pass encoding= with the file's encoding, such as 'cp1252', 'latin-1' or 'shift_jis'."
    )
