"""What a patch asks for, in whichever format it came."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from ..._errors import EditError


@dataclass
class Hunk:
    """One block of lines to find and change.

    Attributes:
        start: Where it is in the patch, for messages.
        lines: Each starts with a space, `-` or `+`, and may end in the CR of a CRLF.
        headings: Lines to pass first, in order.
        hint: The line, from 0, where it probably starts.
        at_end: It reaches the end of the file.
        final_newline: Whether the file is to end in one; `None` leaves that as it is.
    """

    start: int
    lines: list[str] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)
    hint: int | None = None
    at_end: bool = False
    final_newline: bool | None = None

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]


@dataclass
class FilePatch:
    """A change to one file.

    Attributes:
        source: The file that a `move` or `copy` starts from.
        overwrites: A file that is already at `path` may be replaced.
        executable: `None` leaves the mode as it is.
    """

    action: Literal["add", "update", "delete", "move", "copy"]
    path: str
    source: str | None = None
    hunks: list[Hunk] = field(default_factory=list)
    overwrites: bool = False
    executable: bool | None = None


def malformed(lines: list[str], index: int, expected: str) -> EditError:
    found = repr(lines[index][:200]) if index < len(lines) else "the end"
    return EditError(f"Line {index + 1} of the patch: expected {expected}, but found {found}.")
