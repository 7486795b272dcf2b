"""Decides `\\b` and `\\B` as Python does, for the lines that the sandbox's grep let through.

Python's own matcher backtracks, so the sandbox's text could hang it. This one follows all ways at
once: each part of the pattern takes a set of positions in the line to the set after it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ..files import charsets
from . import regexes

_Step = Callable[[str, set[int]], set[int]]
_ANCHORS = {"AT_BOUNDARY": r"\b", "AT_NON_BOUNDARY": r"\B"}


def matcher(pattern: re.Pattern[str]) -> Callable[[str], bool] | None:
    """Whether a line matches; `None` if the pattern has no word boundary."""
    if not re.search(r"(?<!\\)(?:\\\\)*\\[bB]", pattern.pattern):
        return None
    step = _sequence(regexes.parse(pattern), bool(pattern.flags & re.I), pattern.flags & re.A)
    return lambda line: bool(step(line, set(range(len(line) + 1))))


def _sequence(nodes: Any, fold: bool, flags: int) -> _Step:
    steps = [_node(str(kind), value, fold, flags) for kind, value in nodes]

    def in_turn(line: str, positions: set[int]) -> set[int]:
        for step in steps:
            positions = positions and step(line, positions)
        return positions

    return in_turn


def _node(kind: str, value: Any, fold: bool, flags: int) -> _Step:
    match kind:
        case "BRANCH":
            branches = [_sequence(branch, fold, flags) for branch in value[1]]
            return lambda line, positions: {at for each in branches for at in each(line, positions)}
        case "SUBPATTERN":
            return _sequence(value[3], regexes.folds_case(value, fold), flags | value[1] & re.A)
        case "MAX_REPEAT" | "MIN_REPEAT":
            return _repeat(value[0], value[1], _sequence(value[2], fold, flags))
        case "AT":
            source = _ANCHORS.get(str(value), "^" if "BEGINNING" in str(value) else r"\Z")
        case _:
            source = charsets.for_python(regexes.characters(kind, value, fold))
    test = re.compile(source, flags).match
    return lambda line, positions: {found.end() for at in positions if (found := test(line, at))}


def _repeat(least: int, most: int, body: _Step) -> _Step:
    def repeated(line: str, positions: set[int]) -> set[int]:
        for _ in range(least):
            positions = body(line, positions)
        reached = set(positions)
        for _ in range(most - least):
            positions = body(line, positions) - reached
            if not positions:
                break
            reached |= positions
        return reached

    return repeated
