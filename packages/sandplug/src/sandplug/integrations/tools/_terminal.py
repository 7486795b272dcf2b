"""Turns what a program drew on a terminal into the text that a person would be left with."""

from __future__ import annotations

import re

_PIECE = re.compile(
    r"\x1b\[(?P<count>[0-?]{0,64})[ -/]{0,8}(?P<action>[@-~])"
    r"|\x1b[\]P^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # Titles, links and the like.
    r"|\x1b[ -/]{0,8}[0-~]?|\x07"
    r"|(?P<control>[\r\n\b])"
    r"|(?P<text>[^\x1b\r\n\b\x07]+)"
)
_DRAWING = re.compile(r"[\x1b\b\x07]|\r(?!\n)")


def settled(output: str) -> str:
    """The last state of each line, without escape codes.

    Text after a return replaces its whole line, where a terminal would leave the old line's end.
    Output without any drawing stays as it is, so that a file's CRLF can be seen.
    """
    if not _DRAWING.search(output):
        return output
    lines: list[list[str]] = [[]]
    row, at_start = 0, True
    for piece in _PIECE.finditer(output):
        action, control, count = piece["action"], piece["control"], piece["count"] or ""
        steps = max(int(count), 1) if count.isdigit() else 1
        if piece["text"]:
            if at_start:
                lines[row] = []
            lines[row] += piece["text"]
            at_start = False
        elif control == "\n" or action in ("B", "E"):
            row, at_start = min(row + steps, len(lines)), True
            if row == len(lines):
                lines.append([])
        elif control == "\r" or (action == "G" and steps == 1):
            at_start = True
        elif not at_start and (control == "\b" or action == "D"):
            del lines[row][-steps:]
        elif action in ("A", "F"):
            row, at_start = max(row - steps, 0), True
        elif action == "K" and (at_start or count in ("1", "2")):
            lines[row] = []
    return "\n".join("".join(line) for line in lines)
