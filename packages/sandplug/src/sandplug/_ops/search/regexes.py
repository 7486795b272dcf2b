"""Translates Python's regular expressions into extended ones that any `grep -E` reads alike."""

from __future__ import annotations

import re
import string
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
        *((48, 57), (65, 90), (95, 95), (97, 122), (0xAA, 0xAA), (0xB2, 0xB3), (0xB5, 0xB5)),
        *((0xB9, 0xBA), (0xBC, 0xBE), (0xC0, 0xD6), (0xD8, 0xF6), (0xF8, 0x2FF), (0x370, 0x1FFF)),
        *((0x3005, 0x3007), (0x3041, 0xD7FF), (0xF900, 0xFDFF), (0xFF10, 0xFF19), (0xFF21, 0xFF3A)),
        *((0xFF41, 0xFF5A), (0xFF66, 0xFFDC), (0x20000, 0x3FFFF)),
    ],
}
_ASCII_WORD = string.ascii_letters + string.digits + "_"
_START, _END = b"^(\xef\xbb\xbf)?", b"\r?$"
_ANCHORS = {
    "AT_BEGINNING": _START,
    "AT_BEGINNING_STRING": _START,
    "AT_END": _END,
    "AT_END_STRING": _END,
    # grep's own know only ASCII letters, so these are left to `boundaries.py`.
    "AT_BOUNDARY": b"",
    "AT_NON_BOUNDARY": b"",
}


def without_posix_classes(pattern: str) -> str:
    return re.sub(r"\[:(\w+):\]", lambda found: _POSIX_CLASSES.get(found[1], found[0]), pattern)


def compile_pattern(pattern: str, *, regex: bool, ignore_case: bool) -> re.Pattern[str]:
    source = re.escape(pattern)
    if regex:
        source = without_posix_classes(pattern)
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(source, re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigError(f"Bad regular expression {pattern!r}: {error}.") from None


def parse(pattern: re.Pattern[str]) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return _parser.parse(pattern.pattern, pattern.flags)


def to_extended(pattern: re.Pattern[str]) -> bytes:
    """With `\\b` or `\\B` in the pattern, the result may match more lines, but never fewer."""
    return _sequence(parse(pattern), bool(pattern.flags & re.IGNORECASE))


def _sequence(nodes: Any, fold: bool) -> bytes:
    nodes = list(nodes)
    parts = []
    for index, (kind, value) in enumerate(nodes):
        is_boundary = str(kind) == "AT" and str(value) == "AT_BOUNDARY"
        # Next to an ASCII letter, each real boundary is one for grep too.
        if is_boundary and (_is_letter(nodes[:index], -1) or _is_letter(nodes[index + 1 :], 0)):
            parts.append(rb"\b")
        else:
            parts.append(_node(str(kind), value, fold))
    return b"".join(parts)


def _is_letter(nodes: Any, end: int) -> bool:
    """Whether all that they match has an ASCII letter, digit or `_` at this end."""
    if not len(nodes):
        return False
    kind, value = nodes[end]
    match str(kind):
        case "LITERAL" | "IN":
            return not charsets.without(characters(str(kind), value, False), _ASCII_WORD)
        case "BRANCH":
            return all(_is_letter(branch, end) for branch in value[1])
        case "SUBPATTERN":
            return _is_letter(value[3], end)
        case "MAX_REPEAT" | "MIN_REPEAT":
            return value[0] > 0 and _is_letter(value[2], end)
    return False


def _node(kind: str, value: Any, fold: bool) -> bytes:
    match kind:
        case "LITERAL" if not fold and (value > 127 or chr(value).isalnum() or value == 32):
            return chr(value).encode(errors="surrogateescape")
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
            return _one_of(characters(kind, value, fold))
        case "AT":
            return _ANCHORS[str(value)]
        case "BRANCH":
            branches = [_sequence(branch, fold) for branch in value[1]]
            either = b"(%s)" % b"|".join(filter(None, branches)) if any(branches) else b""
            return either + b"?" if either and b"" in branches else either
        case "SUBPATTERN":
            return _sequence(value[3], folds_case(value, fold))
        case "MAX_REPEAT" | "MIN_REPEAT":  # Lazy or greedy, the same lines match.
            return _repeat(value[0], value[1], value[2], fold)
    raise ConfigError(
        "grep supports no lookaround, backreference, atomic group or possessive repeat. "
        "Search for a wider pattern and filter the matches."
    )


def folds_case(group: Any, outside: bool) -> bool:
    _, added, removed, _ = group
    return bool((outside or added & re.I) and not removed & re.I)


def _repeat(least: int, most: int, nodes: Any, fold: bool) -> bytes:
    unbounded = most == _parser.MAXREPEAT
    if (least if unbounded else most) > 255:
        raise ConfigError("grep supports repeat counts up to 255.")
    if unbounded and not least and [str(kind) for kind, _ in nodes] == ["ANY"]:
        return b".*"  # Also passes over bytes that are not UTF-8.
    body = _sequence(nodes, fold)
    count = b"{%d,}" % least if unbounded else b"{%d,%d}" % (least, most)
    return b"(%s)%s" % (body, count) if body and most else b""


def characters(kind: str, value: Any, fold: bool) -> Ranges:
    """The set that a node for one character matches."""
    items = value if kind == "IN" else [] if kind == "ANY" else [("LITERAL", value)]
    ranges: Ranges = []
    negated = kind in ("ANY", "NOT_LITERAL")
    for item, detail in items:
        match str(item):
            case "NEGATE":
                negated = True
            case "LITERAL" | "RANGE":
                listed = [(detail, detail) if isinstance(detail, int) else detail]
                ranges += charsets.with_both_cases(listed) if fold else listed
            case _:
                category = _CATEGORIES[str(detail).rpartition("_")[2]]
                ranges += charsets.invert(category) if "_NOT_" in str(detail) else category
    # A line's CRLF ending is not part of its text.
    return charsets.without(charsets.invert(ranges) if negated else ranges, "\r\n")


def _one_of(ranges: Ranges) -> bytes:
    found = charsets.alternatives(ranges)
    if not found:
        raise ConfigError("grep matches within one line, so its pattern cannot need a line break.")
    return found[0] if len(found) == 1 else b"(%s)" % b"|".join(found)
