"""Reads Codex's patch format, from `*** Begin Patch` to `*** End Patch`."""

from __future__ import annotations

import re

from .model import FilePatch, Hunk, malformed

# One space in front makes a line context, so that a file about patches can be patched.
_MARKER = re.compile(r"\*\*\* (?:(Begin Patch|End Patch|End of File)|([a-z ]+):(.*))", re.I)
_HEADERS = "*** Add File:, *** Update File:, *** Delete File: or *** End Patch"


def is_start(line: str) -> bool:
    return _marker(line.strip())[0] == "begin patch"


def parse(lines: list[str], first: int) -> list[FilePatch]:
    """`lines[first]` is the opening line. A patch that is indented as a whole is fine."""
    indent = lines[first].partition("*")[0]
    lines = [line.removeprefix(indent).removesuffix("\r") for line in lines]
    ends = [index for index, line in enumerate(lines) if _marker(line.strip())[0] == "end patch"]
    if not ends:
        raise malformed(lines, len(lines), "*** End Patch")
    body = [*lines[: ends[-1]], "*** End Patch"]
    patches: list[FilePatch] = []
    index = first + 1
    while index < len(body):
        kind, path = _marker(body[index].strip())
        if kind in ("begin patch", "end patch") or not body[index].strip():
            index += 1
        elif kind == "delete file" and path:
            patches.append(FilePatch("delete", path))
            index += 1
        elif kind == "add file" and path:
            patches.append(FilePatch("add", path, overwrites=True))
            index = _read_content(body, index + 1, patches[-1])
        elif kind == "update file" and path:
            patches.append(FilePatch("update", path, overwrites=True))
            index = _read_update(body, index + 1, patches[-1])
        else:
            raise malformed(body, index, _HEADERS)
    return patches


def _marker(line: str) -> tuple[str, str]:
    """The kind of a marker, in lower case, and its path. Empty for any other line."""
    found = _MARKER.fullmatch(line.rstrip())
    return ((found[1] or found[2]).lower(), (found[3] or "").strip()) if found else ("", "")


def _section_end(lines: list[str], index: int) -> int:
    """Blank lines before the next file's header are only layout."""
    end = index
    while _marker(lines[end])[0] in ("", "end of file"):
        end += 1
    while end > index and not lines[end - 1]:
        end -= 1
    return end


def _read_content(lines: list[str], start: int, patch: FilePatch) -> int:
    end = _section_end(lines, start)
    for index in range(start, end):
        if lines[index][:1] not in ("+", ""):
            raise malformed(lines, index, f"a line of {patch.path} that starts with +")
    patch.hunks.append(Hunk(start, [line or "+" for line in lines[start:end]]))
    return end


def _read_update(lines: list[str], start: int, patch: FilePatch) -> int:
    kind, destination = _marker(lines[start].strip())
    if kind == "move to" and destination:
        patch.action, patch.source, patch.path = "move", patch.path, destination
        start += 1
    end, hunks = _section_end(lines, start), patch.hunks
    for index in range(start, end):
        line = lines[index]
        if not line and not (hunks and hunks[-1].lines and not hunks[-1].at_end):
            continue
        if not hunks or (line.startswith("@@") and hunks[-1].lines):
            hunks.append(Hunk(index))
        if line.startswith("@@"):
            _read_heading(line, hunks[-1])
        elif _marker(line)[0]:
            hunks[-1].at_end = True
        elif line[:1] in " +-":
            hunks[-1].lines.append(line or " ")
        else:
            raise malformed(lines, index, "a line that starts with a space, -, + or @@")
    if hunks and not hunks[-1].lines:
        hunks.pop()
    if not hunks and patch.action == "update":
        raise malformed(lines, end, f"lines to change in {patch.path}")
    return end


def _read_heading(line: str, hunk: Hunk) -> None:
    """Models also write a unified diff's line numbers here."""
    if numbered := re.match(r"@@ -(\d{1,12})(?:,(\d+))? \+[\d,]+ @@", line):
        hunk.hint = max(int(numbered[1]) - (0 if numbered[2] == "0" else 1), 0)
    elif line[2:].strip(" @"):
        hunk.headings.append(line[2:].removeprefix(" "))
