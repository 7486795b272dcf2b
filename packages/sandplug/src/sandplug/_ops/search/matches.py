"""Reads what `grep.sh` found."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..._results import GrepMatch
from ..._wire.frames import Answer, malformed
from ..._wire.scripts import to_text
from ..files.listing import base_of, unread_parts

TEXT_START = 32768
"""A NUL within so many bytes makes a file binary."""

BINARY_BAIT = b"\xff\xfe"
"""rg looks for this too. It is never in UTF-8, and ends the search of a large binary file early."""

_RECORD = re.compile(
    rb"--\n"
    rb'|\./+([^\0]+?): binary file matches \(found "\\0" byte around offset (\d{1,18})\)\n'
    rb"|(?:\./+([^\0]+)\0|/([^/]+(?:/[^/]+)*)//)(\d{1,18})([:-])([^\n]*)\n"
)
_LONGEST_RECORD = 16384


@dataclass(frozen=True)
class Found:
    """Matches in any order. The files in `unusual` are still to be searched."""

    matches: list[GrepMatch]
    unusual: set[str]
    cut: bool
    warning: str | None


def parse(
    answer: Answer, path: str, context: int, *, cut: bool, literal: re.Pattern[bytes] | None = None
) -> Found:
    """With `literal`, the records may be rg's."""
    folder, records = base_of(answer.fields[0]), answer.fields[1]
    unusual = {
        folder + name.removeprefix(".").lstrip("/")
        for name in to_text(answer.fields[2]).split("//\n")[:-1]
    }
    binary: set[str] = set()
    lines: dict[str, dict[int, str]] = {}
    matched, position = [], 0
    while record := _RECORD.match(records, position):
        position = record.end()
        with_nul, offset, name, busybox_name, line, mark, text = record.groups()
        if with_nul:
            (binary if int(offset) < TEXT_START else unusual).add(folder + to_text(with_nul))
        elif line:
            file, codec = folder + to_text(name or busybox_name), "utf-8"
            if line == b"1":
                codec = "utf-8-sig"
            shown = text.removesuffix(b"\r").decode(codec, "replace")
            lines.setdefault(file, {})[int(line)] = shown
            if mark == b":" and (not literal or BINARY_BAIT not in text or literal.search(text)):
                matched.append((file, int(line)))
    # All that may be left is one record that a limit cut short.
    if len(records) - position > (_LONGEST_RECORD if cut else 0):
        raise malformed("a search result")
    left_out = binary | unusual
    kept = [at(file, line, lines[file], context) for file, line in matched if file not in left_out]
    return Found(kept, unusual, cut, unread_parts(answer, path))


def at(path: str, line: int, lines: Mapping[int, str], context: int) -> GrepMatch:
    """The match in that line, with those of its neighbours that are there."""
    if not context:
        return GrepMatch(path, line, lines[line])
    before = tuple(lines[n] for n in range(line - context, line) if n in lines)
    after = tuple(lines[n] for n in range(line + 1, line + context + 1) if n in lines)
    return GrepMatch(path, line, lines[line], before, after)
