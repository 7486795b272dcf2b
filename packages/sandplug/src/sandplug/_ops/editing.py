"""`edit`. The common cases are decided in the sandbox by `edit.awk`, and the rest here."""

from __future__ import annotations

import errno
import hashlib
import random
import re
import time

from .._errors import ConfigError, EditError, OutputLimitError
from .._wire import scripts
from .._wire.frames import malformed, number
from .._wire.link import Link
from . import arguments, encodings, ranges, writing
from .arguments import StrPath
from .reading import MAX_WHOLE_TEXT

_TOO_LARGE = "That is the limit for edit(); change it with a command such as sed."
_NOT_FOR_AWK = re.compile("[\0\1\r\ufeff\ud800-\udfff]")


async def edit(
    link: Link,
    path: StrPath,
    old: str,
    new: str,
    replace_all: bool = False,
    *,
    encoding: str | None = None,
) -> int:
    """Replace `old` with `new` in a text file, and return the number of replacements.

    Only the matched bytes change. LF matches CRLF, and new lines take the ending of the line
    where the match starts. The edit happens completely or not at all, and concurrent edits all
    land. Files may have up to 64 MiB.

    Raises:
        EditError: `old` is not there, or is there several times without `replace_all`, or the
            file is not UTF-8 and the edit needs `encoding`.
        BinaryFileError: The file holds a NUL.
    """
    target, requested = arguments.path(path), encodings.named(encoding)
    old, new = arguments.text(old, "old text"), arguments.text(new, "new text")
    if not old:
        raise EditError("The text to replace is empty. To fill a file, use write().")
    old = old.replace("\r\n", "\n")
    if requested is None and not _NOT_FOR_AWK.search(old + new):
        replaced = await _edit_in_sandbox(link, target, old, new, bool(replace_all))
        if replaced:
            return replaced
    return await _edit_here(link, target, old, new, replace_all, requested)


async def _edit_in_sandbox(link: Link, path: str, old: str, new: str, everywhere: bool) -> int:
    """The number of replacements, or 0 if the sandbox leaves this edit to us."""
    words = (scripts.load("edit.awk"), int(everywhere), int((old + new).isascii()), MAX_WHOLE_TEXT)
    payload = f"{old}\1{new}\1".encode()
    answer = await link.change("edit.sh", "edit_file", path, *words, payload=payload)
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


async def _edit_here(
    link: Link, path: str, old: str, new: str, everywhere: bool, requested: str | None
) -> int:
    """Read, change and write back, starting again if someone else wrote in between."""
    give_up = time.monotonic() + (link.channel.timeout or 600)
    while time.monotonic() < give_up:
        began = time.monotonic()
        try:
            data = await ranges.fetch_whole(link, path, limit=MAX_WHOLE_TEXT, advice=_TOO_LARGE)
            edited, count = apply(data, path, old, new, everywhere, requested)
            digest = hashlib.md5(data, usedforsecurity=False).hexdigest()
            await writing.replace(link, path, edited, if_md5=digest)
        except BlockingIOError:
            await link.driver.sleep(random.uniform(0, 3) * (time.monotonic() - began))
        else:
            return count
    raise OSError(errno.EAGAIN, "The file keeps changing; try again", path)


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

    spans = _matches(text, old, overlapping=not everywhere)
    if not known and any(start and not text[start - 1].isascii() for start, _ in spans):
        raise _needs_encoding(path, codec)
    if not spans or (len(spans) > 1 and not everywhere):
        raise _wrong_count(path, len(spans))

    codec = codec if known else "latin-1"
    pieces, position, ending, line_end = [bom], 0, "", -1
    offset = 0  # Unmatched bytes are copied, as some codecs have two spellings of a character.
    try:
        for start, end in spans:
            if start > line_end:
                ending, line_end = _line_ending(text, start)
            kept = len(text[position:start].encode(codec))
            styled = new.replace("\r\n", "\n").replace("\n", ending) if ending else new
            pieces += data[offset : offset + kept], styled.encode(codec)
            offset, position = offset + kept + len(text[start:end].encode(codec)), end
        if offset + len(text[position:].encode(codec)) != len(data):
            raise ConfigError(f"{path} cannot be edited as {codec} without changing other bytes.")
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise EditError(f"{path} is {codec}, which has no character {character!r}.") from None
    return b"".join([*pieces, data[offset:]]), len(spans)


def _matches(text: str, old: str, *, overlapping: bool) -> list[tuple[int, int]]:
    """Where `old` is in the text as `read` shows it. A CRLF is never split."""
    pattern = "(?:\r\n|(?<!\r)\n)".join(re.escape(line) for line in old.split("\n"))
    pattern += "(?!\n)" * old.endswith("\r")
    if overlapping:
        return [found.span(1) for found in re.finditer(f"(?=({pattern}))", text)]
    return [found.span() for found in re.finditer(pattern, text)]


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
        "Pass encoding= with the file's encoding, such as 'cp1252' or 'shift_jis'."
    )
