"""Translates Python's regular expressions into extended ones that any `grep -E` reads alike."""

from __future__ import annotations

import re
import warnings
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from ..._errors import ConfigError
from ..files import charsets
from ..files.charsets import Ranges

_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_CATEGORIES: dict[str, Ranges] = {
    "DIGIT": [(48, 57)],
    "SPACE": [(9, 13), (32, 32)],
    # Beyond ASCII, all but the common blocks of punctuation and symbols count as letters.
    "WORD": [
        *((48, 57), (65, 90), (95, 95), (97, 122), (0xC0, 0xD6), (0xD8, 0xF6), (0xF8, 0x1FFF)),
        *((0x3040, 0xD7FF), (0xF900, 0xFDFF), (0x20000, 0x3FFFF)),
    ],
}
_START, _END = b"^(\xef\xbb\xbf)?", b"\r?$"
_ANCHORS = {
    "AT_BEGINNING": _START,
    "AT_BEGINNING_STRING": _START,
    "AT_END": _END,
    "AT_END_STRING": _END,
    "AT_BOUNDARY": rb"\b",
    "AT_NON_BOUNDARY": rb"\B",
}


def compile_pattern(pattern: str, *, regex: bool, ignore_case: bool) -> re.Pattern[str]:
    source = re.escape(pattern)
    if regex:
        source = re.sub(
            r"\[:(\w+):\]", lambda found: _POSIX_CLASSES.get(found[1], found[0]), pattern
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(source, re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigError(f"Bad regular expression {pattern!r}: {error}.") from None


def to_extended(pattern: re.Pattern[str]) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        tree = _parser.parse(pattern.pattern, pattern.flags)
    return _sequence(tree, bool(pattern.flags & re.IGNORECASE))


def _sequence(nodes: Any, fold: bool) -> bytes:
    return b"".join(_node(str(kind), value, fold) for kind, value in nodes)


def _node(kind: str, value: Any, fold: bool) -> bytes:
    match kind:
        case "LITERAL" if not fold and (value > 127 or chr(value).isalnum() or value == 32):
            return chr(value).encode(errors="surrogateescape")
        case "LITERAL":
            return _one_of([(kind, value)], fold)
        case "NOT_LITERAL":
            return _one_of([("NEGATE", None), ("LITERAL", value)], fold)
        case "ANY":
            return _one_of([("NEGATE", None)], fold)
        case "IN":
            return _one_of(value, fold)
        case "AT":
            return _ANCHORS[str(value)]
        case "BRANCH":
            branches = [_sequence(branch, fold) for branch in value[1]]
            optional = b"?" * (b"" in branches)
            return (
                b"(%s)%s" % (b"|".join(filter(None, branches)), optional) if any(branches) else b""
            )
        case "SUBPATTERN":
            _, added, removed, nodes = value
            return _sequence(nodes, bool((fold or added & re.I) and not removed & re.I))
        case "MAX_REPEAT" | "MIN_REPEAT":  # Lazy or greedy, the same lines match.
            return _repeat(value[0], value[1], value[2], fold)
    raise ConfigError(
        "grep supports no lookaround, backreference, atomic group or possessive repeat. "
        "Search for a wider pattern and filter the matches."
    )


def _repeat(least: int, most: int, nodes: Any, fold: bool) -> bytes:
    unbounded = most == _parser.MAXREPEAT
    if (least if unbounded else most) > 255:
        raise ConfigError("grep supports repeat counts up to 255.")
    if unbounded and not least and [str(kind) for kind, _ in nodes] == ["ANY"]:
        return b".*"  # Also passes over bytes that are not UTF-8.
    body = _sequence(nodes, fold)
    count = b"{%d,}" % least if unbounded else b"{%d,%d}" % (least, most)
    return b"(%s)%s" % (body, count) if body and most else b""


def _one_of(items: Any, fold: bool) -> bytes:
    ranges: Ranges = []
    negated = False
    for kind, value in items:
        match str(kind):
            case "NEGATE":
                negated = True
            case "LITERAL" | "RANGE":
                listed = [(value, value) if isinstance(value, int) else value]
                ranges += charsets.with_both_cases(listed) if fold else listed
            case _:
                category = _CATEGORIES[str(value).rpartition("_")[2]]
                ranges += charsets.invert(category) if "_NOT_" in str(value) else category
    # A line's CRLF ending is not part of its text.
    ranges = charsets.without(charsets.invert(ranges) if negated else ranges, "\r\n")
    found = charsets.alternatives(ranges)
    if not found:
        raise ConfigError("grep matches within one line, so its pattern cannot need a line break.")
    return found[0] if len(found) == 1 else b"(%s)" % b"|".join(found)
