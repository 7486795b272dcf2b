"""The glob dialect, as tests for `find`: `*`, `?`, `[]`, `**` and `{a,b}`."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..._errors import ConfigError
from ..._wire.scripts import Word, to_bytes
from ..files import charsets

ROOT = ".//"  # Every path that find prints starts with this.
_ANY_DEPTH = 4096
_MOST_ALTERNATIVES = 256
_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+[^\]/]*\]|.", re.S)


@dataclass(frozen=True)
class Selection:
    """Where `find` starts, how deep it goes, and its tests."""

    start: str = ROOT
    depth: int = _ANY_DEPTH
    tests: tuple[Word, ...] = ()
    names: tuple[str, ...] | None = ()
    """The patterns for a name that say it all, at any depth; `None` if they do not."""

    @property
    def words(self) -> tuple[Word, ...]:
        return self.start, self.depth, *self.tests


def select(pattern: str) -> Selection:
    if not pattern.strip("/"):
        raise ConfigError("The glob pattern is empty. Use * for every name.")
    choices = [_segments(choice) for choice in _expand(_TOKEN.findall(pattern))]
    fixed = _fixed_folders(choices)
    start = ROOT + "".join(f"{name}/" for name in fixed)
    choices = [segments[len(fixed) :] for segments in choices]
    if any(_literal(segment) == ".." for segments in choices for segment in segments):
        raise ConfigError("A glob pattern may have .. only before its first wildcard.")

    tests: list[Word] = []
    deep = any(_is_deep(segment) for segments in choices for segment in segments)
    names = {_name_test(segments[-1]) for segments in choices if segments}
    if names and "*" not in names:
        tests += ["(", *[word for name in sorted(names) for word in ("-o", "-name", name)][1:], ")"]
    by_name = all(map(_name_suffices, choices)) and len({len(each) for each in choices}) == 1
    if not by_name:
        prefix = b"".join(_character(each) for each in start)
        expression = _either([_path_expression(segments) for segments in choices])
        tests += ["-regex", prefix + expression]
    if pattern.endswith("/"):
        tests += ["-type", "d"]
    simple = by_name and deep and not pattern.endswith("/") and "\n" not in pattern
    depth = _ANY_DEPTH if deep else max(map(len, choices))
    return Selection(start, depth, tuple(tests), tuple(names) if simple else None)


def _expand(tokens: list[str]) -> list[list[str]]:
    """Each alternative that the braces allow. Braces without a comma are plain text."""
    opened: list[list[int]] = []
    for index, token in enumerate(tokens):
        if token == "{":
            opened.append([index])
        elif token == "," and opened:
            opened[-1].append(index)
        elif token == "}" and opened and len(cuts := [*opened.pop(), index]) > 2:
            expanded: list[list[str]] = []
            for left, right in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
                expanded += _expand(
                    tokens[: cuts[0]] + tokens[left + 1 : right] + tokens[index + 1 :]
                )
                if len(expanded) > _MOST_ALTERNATIVES:
                    raise ConfigError(f"The braces give over {_MOST_ALTERNATIVES} patterns.")
            return expanded
    return [tokens]


def _segments(tokens: list[str]) -> list[list[str]]:
    segments: list[list[str]] = [[]]
    for token in tokens:
        if token == "/":
            segments.append([])
        else:
            segments[-1].append(token)
    return [segment for segment in segments if segment not in ([], ["."])]


def _fixed_folders(choices: list[list[list[str]]]) -> list[str]:
    """The leading folders that all alternatives name outright, so that no others are walked."""
    fixed = []
    for level in zip(*(segments[:-1] for segments in choices), strict=False):
        names = {_literal(segment) for segment in level}
        name = names.pop()
        if names or name is None:
            break
        fixed.append(name)
    return fixed


def _is_wild(token: str) -> bool:
    return token in "*?" or (token[0] == "[" and len(token) > 2)


def _is_deep(segment: list[str]) -> bool:
    return segment == ["*", "*"]


def _literal(segment: list[str]) -> str | None:
    return None if any(map(_is_wild, segment)) else "".join(token[-1] for token in segment)


def _name_test(segment: list[str]) -> str:
    """A cheap test that lets through every name that matches, and maybe more."""
    return re.sub(
        r"\*+",
        "*",
        "".join("*" if _is_wild(each) or each[-1] in "*?[]\\" else each[-1] for each in segment),
    )


def _name_suffices(segments: list[list[str]]) -> bool:
    anywhere = len(segments) == 1 or (len(segments) == 2 and _is_deep(segments[0]))
    return anywhere and _name_test(segments[-1]) == "".join(segments[-1])


def _path_expression(segments: list[list[str]]) -> bytes:
    """In the syntax that GNU's and BusyBox's `find -regex` share."""
    parts = []
    for position, segment in enumerate(segments, start=1):
        last = position == len(segments)
        if _is_deep(segment):
            parts.append(rb"\([^/]*/\)*" + b"[^/]*" * last)
        else:
            parts.append(b"".join(map(_token_expression, segment)) + b"/" * (not last))
    return b"".join(parts)


def _token_expression(token: str) -> bytes:
    if token == "*":
        return b"[^/]*"
    if not _is_wild(token):
        return _character(token[-1])
    if token == "?":
        ranges = [(0, charsets.LAST)]
    else:
        negated = token[1] in "!^"
        pairs = re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.S)
        ranges = [(ord(low), ord(high or low)) for low, high in pairs if (high or low) >= low]
        ranges = charsets.invert(ranges) if negated else charsets.merge(ranges)
    return _either(charsets.alternatives(charsets.without(ranges, "/")) or [b"//"])


def _character(character: str) -> bytes:
    if character in "\\^":
        return b"\\" + character.encode()
    return b"[%s]" % character.encode() if character in ".*+?[$" else to_bytes(character)


def _either(expressions: list[bytes]) -> bytes:
    return expressions[0] if len(expressions) == 1 else rb"\(%s\)" % rb"\|".join(expressions)
