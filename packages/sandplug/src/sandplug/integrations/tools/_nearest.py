"""Explains a failed edit: which text in the file comes nearest, and how it differs."""

from __future__ import annotations

import difflib
import heapq
import unicodedata

_WIDTH = 300  # Comparing takes time that grows with the square of this.
_CANDIDATES = 50


def explain(text: str, old: str) -> str:
    """Empty if nothing in `text` is much like `old`."""
    lines, wanted = text.split("\n"), old.replace("\r\n", "\n").split("\n")
    start = _best_start([_loose(line) for line in lines], [_loose(line) for line in wanted])
    if start is None:
        return ""
    for index, line in enumerate(wanted):
        actual = lines[start + index] if start + index < len(lines) else ""
        open_start, open_end = index == 0, index == len(wanted) - 1
        if not _fits(line, actual, open_start, open_end):
            line, actual = _around_difference(line, actual, open_start)
            difference = _difference(line, actual, open_start)
            return f"The nearest text differs in line {start + index + 1}: {difference}\n{actual}"
    return ""


def _loose(line: str) -> str:
    return "".join(unicodedata.normalize("NFKC", line).casefold().split())


def _pairs(line: str) -> set[str]:
    return {line[at : at + 2] for at in range(min(len(line), _WIDTH))}


def _best_start(lines: list[str], wanted: list[str]) -> int | None:
    """Finds the longest wanted line, at the place where most of the others fit too."""
    index = max(range(len(wanted)), key=lambda n: len(wanted[n]))
    anchor, rows = wanted[index], range(index, len(lines))
    if not anchor:
        return None
    found = [row for row in rows if anchor in lines[row]]
    if not found:
        pairs = _pairs(anchor)
        likely = heapq.nlargest(_CANDIDATES, rows, key=lambda n: len(pairs & _pairs(lines[n])))
        scores = {row: _likeness(anchor[:_WIDTH], lines[row][:_WIDTH]) for row in likely}
        found = sorted((row for row in likely if scores[row] >= 0.7), key=lambda n: -scores[n])

    def fitting(start: int) -> int:
        return sum(a in b for a, b in zip(wanted, lines[start : start + len(wanted)], strict=False))

    return max((row - index for row in found[: 4 * _CANDIDATES]), key=fitting, default=None)


def _likeness(wanted: str, line: str) -> float:
    """The share of `wanted` that `line` has, in runs long enough to be no accident."""
    blocks = difflib.SequenceMatcher(None, wanted, line, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks if block.size > 1) / len(wanted)


def _fits(line: str, actual: str, open_start: bool, open_end: bool) -> bool:
    if open_start:
        return line in actual if open_end else actual.endswith(line)
    return actual.startswith(line) if open_end else actual == line


def _around_difference(line: str, actual: str, open_start: bool) -> tuple[str, str]:
    """Parts of long lines, from shortly before they part."""
    if len(actual) <= _WIDTH:
        return line[:_WIDTH], actual
    start = same = 0
    # Doubling, because a minified file is one line of megabytes.
    for step in (2**power for power in range(20, -1, -1)):
        at = actual.find(line[: same + step]) if same + step <= len(line) else -1
        if at == 0 or (at > 0 and open_start):
            start, same = at, same + step
    skipped = max(same - 40, 0)
    return line[skipped:][:_WIDTH], actual[start + skipped :][:_WIDTH]


def _difference(line: str, actual: str, open_start: bool) -> str:
    changes = difflib.SequenceMatcher(None, line, actual, autojunk=False).get_opcodes()
    for kind, begin, end, actual_begin, actual_end in changes:
        yours, theirs = line[begin:end], actual[actual_begin:actual_end]
        if kind == "equal" or (open_start and end == 0):
            continue
        if open_start and begin == 0:  # What comes before the text is no difference.
            theirs = theirs[-len(yours) :]
        elif end == len(line) and yours:
            theirs = theirs[: len(yours)]
        return f"the file has {_named(theirs)} where you have {_named(yours)}. It reads:"
    return "it reads:"


def _named(text: str) -> str:
    """Names the characters that cannot be told by their looks."""
    if not text:
        return "nothing"
    if not text.strip(" "):
        return "a space" if len(text) == 1 else f"{len(text)} spaces"
    if not text.strip("\t"):
        return "a tab" if len(text) == 1 else f"{len(text)} tabs"
    unusual = dict.fromkeys(each for each in text if not each.isascii())
    names = [f"U+{ord(each):04X} {unicodedata.name(each, '')}".strip() for each in unusual]
    return repr(text[:60]) + (f" ({', '.join(names[:3])})" if names else "")
