"""Reads what `grep.sh` found."""

from __future__ import annotations

import re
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
    rb'\./+(?:([^\0]+?): binary file matches \(found "\\0" byte around offset (\d{1,18})\)'
    rb"|([^\0]+)\0(\d{1,18}):([^\n]*))\n"
)
_LONGEST_RECORD = 16384


@dataclass(frozen=True)
class Found:
    """Matches in any order. The files in `odd` are still to be searched."""

    matches: list[GrepMatch]
    odd: set[str]
    cut: bool
    warning: str | None


def parse(
    answer: Answer, path: str, *, cut: bool, literal: re.Pattern[bytes] | None = None
) -> Found:
    """With `literal`, the records may be rg's."""
    folder, records = base_of(answer.fields[0]), answer.fields[1]
    odd = {
        folder + name.removeprefix(".").lstrip("/")
        for name in to_text(answer.fields[2]).split("//\n")[:-1]
    }
    binary: set[str] = set()
    matches, position = [], 0
    while record := _RECORD.match(records, position):
        position = record.end()
        with_nul, offset, name, line, text = record.groups()
        if with_nul:
            (binary if int(offset) < TEXT_START else odd).add(folder + to_text(with_nul))
        elif not literal or BINARY_BAIT not in text or literal.search(text):
            codec = "utf-8-sig" if line == b"1" else "utf-8"
            shown = text.removesuffix(b"\r").decode(codec, "replace")
            matches.append(GrepMatch(folder + to_text(name), int(line), shown))
    # All that may be left is one record that a limit cut short.
    if len(records) - position > _LONGEST_RECORD * cut:
        raise malformed("a search result")
    left_out = binary | odd
    kept = [match for match in matches if match.path not in left_out]
    return Found(kept, odd, cut, unread_parts(answer, path))
