"""The glob dialect, as tests for `find`: `*`, `?`, `[]`, `**` and `{a,b}`."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

from ..._errors import ConfigError
from ..._wire.scripts import quote_raw, to_bytes
from .. import arguments
from ..files import charsets

ROOT = ".//"  # Every path that find prints starts with this.
_ANY_DEPTH = 4096
_MOST_ALTERNATIVES = 256
_LONGEST_PATTERN = 8192
_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+[^\]/]*\]|.", re.S)
_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")

T = TypeVar("T")
Tests = tuple[str | bytes, ...]
_Segment = list[str]
_Choice = list[_Segment]
"""One alternative of a pattern: the tokens for each name in a path."""


@dataclass(frozen=True)
class Selection:
    """Where `find` starts, how deep it goes, and its tests."""

    start: str = ROOT
    depth: int = _ANY_DEPTH
    tests: Tests = ()
    names: tuple[str, ...] | None = ()
    """The patterns for a name that say it all, at any depth; `None` if they do not."""

    def word(self, first_tests: Tests = ()) -> bytes:
        """All of it as one argument, which the script splits with `eval`."""
        return as_word((self.start, str(self.depth), *first_tests, *self.tests))


def select(pattern: str) -> list[Selection]:
    """One selection for each folder that alternatives name outright, as it may be a link."""
    by_start: dict[str, list[_Choice]] = {}
    for choice in _choices(pattern):
        fixed = list(itertools.takewhile(bool, map(_literal, choice[:-1])))
        start = ROOT + "".join(f"{name}/" for name in fixed)
        by_start.setdefault(start, []).append(choice[len(fixed) :])
    return [_selection(start, choices, pattern) for start, choices in by_start.items()]


def as_word(words: Tests) -> bytes:
    return b" ".join(quote_raw(to_bytes(w) if isinstance(w, str) else w) for w in words)


def any_of(alternatives: Iterable[Tests]) -> Tests:
    return ("(", *[word for tests in alternatives for word in ("-o", *tests)][1:], ")")


class Exclusions:
    """The `exclude` globs of a transfer. One without a `/` before its end matches at any depth."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        if not isinstance(patterns, Iterable) or isinstance(patterns, bytes):
            raise ConfigError(f"exclude must be globs, not a {type(patterns).__name__}.")
        self._choices: list[tuple[_Choice, bool]] = []
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            anywhere = "/" not in arguments.text(pattern, "exclude pattern").rstrip("/")
            for choice in _choices(pattern):
                if not choice or [".", "."] in choice:
                    raise ConfigError(f"The exclude pattern {pattern!r} names nothing in the tree.")
                whole = [["*", "*"], *choice] if anywhere else choice
                self._choices.append((whole, pattern.endswith("/")))
        self._files, self._folders = (
            re.compile("|".join(expressions) or "(?!)")
            for expressions in (
                [_python_expression(choice) for choice, is_dir in self._choices if not is_dir],
                [_python_expression(choice) for choice, _ in self._choices],
            )
        )

    def matches(self, path: str, is_dir: bool) -> bool:
        """`path` starts at the tree's top."""
        return bool((self._folders if is_dir else self._files).fullmatch(path))

    @property
    def word(self) -> bytes:
        """The same as tests for `find`, in one argument. Empty if nothing is excluded."""
        tests = [
            _selection(ROOT, [choice], "/" if is_dir else "", by_depth=False).tests
            or ("-name", "*")
            for choice, is_dir in self._choices
        ]
        return as_word(any_of(tests)) if tests else b""


def _selection(
    start: str, choices: list[_Choice], pattern: str, *, by_depth: bool = True
) -> Selection:
    """With `by_depth`, the tests may rely on `find` keeping to the selection's depth."""
    if any(_literal(segment) == ".." for segments in choices for segment in segments):
        raise ConfigError("A glob pattern may have .. only before its first wildcard.")
    tests: Tests = ()
    deep = any(_is_deep(segment) for segments in choices for segment in segments)
    names = {_name_test(segments[-1]) for segments in choices if segments}
    if names and "*" not in names:
        tests += any_of(("-name", name) for name in sorted(names))
    by_name = all(map(_name_suffices, choices)) and len({len(each) for each in choices}) == 1
    if not by_name or not (deep or by_depth):
        prefix = b"".join(_character(each) for each in start)
        expression = _either([_path_expression(segments) for segments in choices])
        tests += ("-regex", prefix + expression)
    if pattern.endswith("/"):
        tests += ("-type", "d")
    simple = by_name and deep and not pattern.endswith("/") and "\n" not in pattern
    depth = _ANY_DEPTH if deep else max(map(len, choices))
    return Selection(start, depth, tests, tuple(names) if simple else None)


def _choices(pattern: str) -> list[_Choice]:
    if not pattern.strip("/"):
        raise ConfigError("The glob pattern is empty. Use * for every name.")
    if len(pattern) > _LONGEST_PATTERN:
        raise ConfigError(f"The glob pattern is over {_LONGEST_PATTERN} characters.")
    try:
        expanded = _few(_expand(_TOKEN.findall(pattern)), "The braces give")
    except RecursionError:
        raise ConfigError("The glob pattern has too many braces.") from None
    choices = [_segments(tokens) for tokens in expanded]
    if pattern.isascii():
        return choices
    spelt = (spelling for each in choices for spelling in itertools.product(*map(_spellings, each)))
    return [list(each) for each in _few(spelt, "The spellings of its accents give", 4)]


def _few(items: Iterable[T], cause: str, factor: int = 1) -> list[T]:
    most = _MOST_ALTERNATIVES * factor
    found = list(itertools.islice(items, most + 1))
    if len(found) > most:
        raise ConfigError(f"{cause} over {most} patterns.")
    return found


def _expand(tokens: list[str]) -> Iterator[list[str]]:
    """Each alternative that the braces allow. Braces without a comma are plain text."""
    opened: list[list[int]] = []
    groups = []
    for index, token in enumerate(tokens):
        if token == "{":
            opened.append([index])
        elif token == "," and opened:
            opened[-1].append(index)
        elif token == "}" and opened and len(cuts := [*opened.pop(), index]) > 2:
            groups.append(cuts)
    if not groups:
        yield tokens
        return
    cuts = min(groups)  # The outermost first: an inner one would repeat its neighbours.
    for left, right in itertools.pairwise(cuts):
        yield from _expand(tokens[: cuts[0]] + tokens[left + 1 : right] + tokens[cuts[-1] + 1 :])


def _spellings(segment: _Segment) -> list[_Segment]:
    """An accented letter is one character or, as macOS writes it, a letter and a mark."""
    spellings = [segment]
    for form in _FORMS:
        spelt: _Segment = []
        for is_plain, run in itertools.groupby(segment, lambda token: len(token) == 1):
            tokens = list(run)
            spelt += unicodedata.normalize(form, "".join(tokens)) if is_plain else tokens
        if spelt not in spellings:
            spellings.append(spelt)
    return spellings


def _segments(tokens: list[str]) -> list[list[str]]:
    segments: list[list[str]] = [[]]
    for token in tokens:
        if token == "/":
            segments.append([])
        else:
            segments[-1].append(token)
    return [segment for segment in segments if segment not in ([], ["."])]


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


def _path_expression(segments: _Choice) -> bytes:
    """In the syntax that GNU's and BusyBox's `find -regex` share."""
    parts = [
        rb"\([^/]*/\)*" if _is_deep(each) else b"".join(map(_token_expression, each)) + b"/"
        for each in segments
    ]
    whole = b"".join(parts)
    return whole + b"[^/]*" if segments and _is_deep(segments[-1]) else whole[:-1]


def _python_expression(segments: _Choice) -> str:
    whole = "".join(
        "(?:[^/]*/)*" if _is_deep(each) else "".join(map(_python_token, each)) + "/"
        for each in segments
    )
    return whole + "[^/]*" if _is_deep(segments[-1]) else whole[:-1]


def _token_expression(token: str) -> bytes:
    if token == "*":
        return b"[^/]*"
    if not _is_wild(token):
        return _character(token[-1])
    return _either(charsets.alternatives(_characters(token)) or [b"//"])


def _python_token(token: str) -> str:
    if token == "*":
        return "[^/]*"
    return charsets.for_python(_characters(token)) if _is_wild(token) else re.escape(token[-1])


def _characters(token: str) -> charsets.Ranges:
    """What `?` or a set in brackets matches."""
    if token == "?":
        return charsets.without([(0, charsets.LAST)], "/")
    negated = token[1] in "!^"
    pairs = re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.S)
    ranges = [(ord(low), ord(high or low)) for low, high in pairs if (high or low) >= low]
    return charsets.without(charsets.invert(ranges) if negated else ranges, "/")


def _character(character: str) -> bytes:
    if character in "\\^":
        return b"\\" + character.encode()
    return b"[%s]" % character.encode() if character in ".*+?[$" else to_bytes(character)


def _either(expressions: list[bytes]) -> bytes:
    return expressions[0] if len(expressions) == 1 else rb"\(%s\)" % rb"\|".join(expressions)
