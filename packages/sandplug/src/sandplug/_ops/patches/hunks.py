"""Applies hunks to a file's bytes. Lines that they do not change are kept exactly."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Callable

from ..._errors import EditError
from ..._wire.scripts import to_bytes, to_text
from ..files import encodings
from .model import Hunk

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_NOT_ASCII = re.compile("[^\0-\x7f\udc80-\udcff]")
_TO_ASCII = {
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000], " "),
}
# Each is tried on the whole rest of the file before the next, looser one.
_COMPARISONS: tuple[Callable[[str], str], ...] = (
    lambda line: line.removesuffix("\n").removesuffix("\r"),
    str.rstrip,
    str.strip,
    lambda line: line.translate(_TO_ASCII).strip(" \t\r\n\ufeff"),
)


def apply(data: bytes, hunks: list[Hunk], path: str) -> bytes:
    if not hunks:
        return data
    codec, bom = encodings.detect(data, None)
    written = "\n".join(line for hunk in hunks for line in hunk.lines)
    if codec != "utf-8":
        try:
            text = data[len(bom) :].decode(codec)
            encodings.refuse_binary(text, path)
            return bom + _apply_to_text(text, hunks, path).encode(codec)
        except UnicodeError:
            raise EditError(f"{path} or its patch is not valid {codec}.") from None
    # git shows a BOM as a part of the first line, and so may add or remove one.
    if re.search("^.\ufeff", written, re.M) and not hunks[0].hint:
        bom = b""
    text = to_text(data[len(bom) :])
    encodings.refuse_binary(text, path)
    added = "".join(line for line in written.split("\n") if line.startswith("+"))
    if _ESCAPED_BYTE.search(text) and _NOT_ASCII.search(added):
        raise EditError(
            f"{path} is not valid utf-8, and this patch could damage it. Use edit() with encoding=."
        )
    return bom + to_bytes(_apply_to_text(text, hunks, path))


def _apply_to_text(text: str, hunks: list[Hunk], path: str) -> str:
    lines: list[str] = _LINE.findall(text)
    finder = _Finder(lines)
    # A patch that has CRs in the same places as the file says which endings it wants.
    is_exact = any(line.endswith("\r") for hunk in hunks for line in hunk.lines)
    placed, cursor, drift = [], 0, 0
    for hunk in hunks:
        start = _place(finder, hunk, cursor, drift, path)
        old = hunk.old
        placed.append((start, hunk))
        found = [line.removesuffix("\n") for line in lines[start : start + len(old)]]
        is_exact = is_exact and found == old
        if old or hunk.hint is not None:
            cursor = start + len(old)
            drift = drift if hunk.hint is None else start - hunk.hint

    result: list[str] = []
    position, final_newline = 0, text.endswith("\n") or not text
    for start, hunk in sorted(placed, key=lambda each: each[0]):
        result += lines[position:start]
        position = replaced = start
        for line in hunk.lines:
            if line[0] == " ":
                result.append(lines[position])
                position = replaced = position + 1
            elif line[0] == "-":
                position += 1
            elif is_exact:
                result.append(f"{line[1:]}\n")
            else:
                result.append(line[1:].removesuffix("\r") + _ending(lines, replaced))
        final_newline = final_newline if hunk.final_newline is None else hunk.final_newline
    result += lines[position:]
    ending = "\n" if is_exact else _ending(lines, len(lines))
    joined = "".join(line if line.endswith("\n") else line + ending for line in result)
    if final_newline or not result:
        return joined
    is_crlf = not is_exact and joined.endswith("\r\n") and not text.endswith("\r")
    return joined[: -2 if is_crlf else -1]


def _ending(lines: list[str], index: int) -> str:
    """The ending of that line, or else of the last one that has an ending."""
    for line in (*lines[index : index + 1], *lines[:-3:-1]):
        if line.endswith("\n"):
            return "\r\n" if line.endswith("\r\n") else "\n"
    return "\n"


def _place(finder: _Finder, hunk: Hunk, cursor: int, drift: int, path: str) -> int:
    """The line where the hunk starts. `drift` is how far the last one was from its hint."""
    where = f"the hunk at line {hunk.start + 1} of the patch"
    after_heading = cursor
    for heading in hunk.headings:
        found = finder.find([heading], after_heading, after_heading)
        if found is None:
            raise EditError(f"{path} has no line {heading!r}, which {where} follows.", 0)
        cursor, after_heading = found, found + 1
    expected = after_heading if hunk.hint is None else max(hunk.hint + drift, after_heading)
    if not hunk.old:
        return finder.count if hunk.hint is None or hunk.at_end else min(expected, finder.count)
    found = finder.find(hunk.old, after_heading, expected, at_end=hunk.at_end)
    if found is None and hunk.headings:  # Models repeat the heading as the first line.
        found = finder.find(hunk.old, cursor, cursor, at_end=hunk.at_end)
    if found is None and hunk.lines[-1].isspace() and len(hunk.old) > 1:
        hunk.lines.pop()  # It stood for the file's final newline.
        found = finder.find(hunk.old, after_heading, expected, at_end=hunk.at_end)
    if found is not None:
        return found
    shown = "\n".join(line[:200].removesuffix("\r") for line in hunk.old[:30])
    if hunk.at_end:
        place = f"at the end of {path}"
    elif finder.find(hunk.old, 0, 0) is not None:
        place = f"after line {cursor} of {path} (hunks must be in the file's order)"
    else:
        place = f"in {path}"
    raise EditError(f"These lines of {where} were not found {place}:\n{shown}", 0)


class _Finder:
    """Looks for a block of lines as one string, which takes no time for each line passed."""

    def __init__(self, lines: list[str]) -> None:
        self.count = len(lines)
        self._lines = lines
        self._forms: dict[Callable[[str], str], tuple[str, list[int]]] = {}

    def find(self, block: list[str], first: int, near: int, *, at_end: bool = False) -> int | None:
        """Where the block starts, from line `first` on and as close to line `near` as can be."""
        near = min(near, self.count)
        if at_end:
            first = near = max(self.count - len(block), first)
        for compared in _COMPARISONS:
            text, starts = self._form(compared)
            wanted = "\n".join(["", *map(compared, block), ""])
            ahead = text.find(wanted, starts[near])
            later = bisect.bisect_left(starts, ahead) if ahead >= 0 else None
            lowest = first if later is None else max(first, 2 * near - later + 1)
            if lowest < near:
                behind = text.rfind(wanted, starts[lowest], starts[near] + len(wanted) - 1)
                if behind >= 0:
                    return bisect.bisect_left(starts, behind)
            if later is not None:
                return later
        return None

    def _form(self, compared: Callable[[str], str]) -> tuple[str, list[int]]:
        """The lines between newlines, and the position of the newline before each."""
        if compared not in self._forms:
            lines = list(map(compared, self._lines))
            starts = list(itertools.accumulate((len(line) + 1 for line in lines), initial=0))
            self._forms[compared] = "\n".join(["", *lines, ""]), starts
        return self._forms[compared]
