"""`grep`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..._errors import ConfigError, OutputLimitError, ProviderError
from ..._results import GrepMatch, Listing
from ..._wire import library
from ..._wire.envelope import Call
from ..._wire.frames import Answer, malformed, number
from ..._wire.runtime import Runtime
from ..._wire.scripts import Word, to_bytes
from .. import arguments
from ..arguments import StrPath
from ..files import encodings, ranges
from ..files.listing import LISTING_BYTES
from . import boundaries, globs, ignoring, matches, regexes

_LINE_CHARACTERS = 2000
_WHOLE_LINE_BYTES = 8000  # The sandbox may have cut a line that is longer.
_MOST_CONTEXT = 1000
_SPARE_LINES = 64  # The sandbox counts lines, and a name with a newline takes up more than one.
_MOST_UNUSUAL_FILES = 100
_UNUSUAL_FILE_BYTES = 8 * 2**20
_SAME_FOR_RIPGREP = re.compile(r"[\w*.-]*[\w*]", re.A)  # Its globs are those of .gitignore.
_PLAIN_NAME = re.compile(r"[\w.-]*\w", re.A)


@dataclass(frozen=True)
class _Query:
    """A search in grep's terms. The sandbox may find more than `confirms` and `ignored` allow.

    Attributes:
        literal: The same pattern, where rg can look for it too.
    """

    path: str
    flags: str
    pattern: bytes
    literal: re.Pattern[bytes] | None
    max_count: int
    context: int
    selections: list[globs.Selection]
    confirms: Callable[[str], bool] | None
    ignored: ignoring.Ignored | None

    @property
    def lines(self) -> int:
        for_each_match = 2 * self.context + 2 if self.context else 1
        return min((self.max_count + _SPARE_LINES) * for_each_match, LISTING_BYTES)

    def sift(self, found: matches.Found) -> matches.Found:
        kept, unusual = found.matches, found.unusual
        if self.ignored:
            left_out = {p for p in unusual.union(m.path for m in kept) if p in self.ignored}
            kept, unusual = [m for m in kept if m.path not in left_out], unusual - left_out
        if self.confirms:
            kept = [
                match
                for match in kept
                if len(match.text.encode()) > _WHOLE_LINE_BYTES or self.confirms(match.text)
            ]
        return replace(found, matches=kept, unusual=unusual)


async def grep(
    runtime: Runtime,
    pattern: str,
    path: StrPath = ".",
    glob: str | None = None,
    *,
    regex: bool = False,
    ignore_case: bool = False,
    max_count: int = 1000,
    context: int = 0,
    gitignore: bool = False,
) -> Listing[GrepMatch]:
    target = arguments.path(path)
    if "\n" in arguments.text(pattern, "pattern"):
        raise ConfigError("grep matches within one line, so its pattern cannot hold a line break.")
    if len(pattern) > 4096:
        raise ConfigError("The pattern is over 4096 characters. Search for a part of it.")
    if arguments.count(context, "context", least=0) > _MOST_CONTEXT:
        raise ConfigError(f"context may be up to {_MOST_CONTEXT} lines. Use read() for more.")
    max_count = min(arguments.count(max_count, "max_count", least=1), LISTING_BYTES)
    compiled = regexes.compile_pattern(pattern, regex=regex, ignore_case=ignore_case)
    in_greps_terms, selections = _translate(pattern, compiled, regex), _files(glob)
    confirms = boundaries.matcher(compiled) if regex else None
    ignored = await ignoring.survey(runtime, target, selections) if gitignore else None
    query = _Query(target, *in_greps_terms, max_count, context, selections, confirms, ignored)
    found = await _search_in_any_order(runtime, query) or await _search_in_order(runtime, query)

    lines, warning = found.matches, found.warning
    for name in sorted(found.unusual)[:_MOST_UNUSUAL_FILES]:
        try:
            lines += await _search_unusual(runtime, name, query, None if regex else compiled)
        except (OSError, OutputLimitError) as error:
            warning = f"A file was not searched: {error}"
    lines.sort(key=lambda match: (to_bytes(match.path), match.line))
    shown = [_shortened(match) for match in lines[:max_count]]

    if len(found.unusual) > _MOST_UNUSUAL_FILES:
        warning = f"Only {_MOST_UNUSUAL_FILES} of the files in UTF-16 or with NULs were searched."
    if shown != lines[:max_count]:
        warning = f"Some lines are cut at {_LINE_CHARACTERS} characters."
    if found.cut or len(lines) > max_count:
        warning = "There are more matches. Narrow the search, or raise max_count."
    listing = Listing(shown, warning)
    listing.ignored = bool(ignored and ignored.left_out)
    return listing


def _translate(
    text: str, compiled: re.Pattern[str], regex: bool
) -> tuple[str, bytes, re.Pattern[bytes] | None]:
    """A query's `flags`, `pattern` and `literal`."""
    ignore_case = compiled.flags & re.I
    if regex or (ignore_case and not text.isascii()):
        return "-E", regexes.to_extended(compiled), None
    pattern, literal = to_bytes(text), None
    if text and "\ufeff" not in text:  # rg does not see a file's BOM.
        literal = re.compile(_escaped(pattern), ignore_case)
    return "-Fi" if ignore_case else "-F", pattern, literal


async def _search_in_any_order(runtime: Runtime, query: _Query) -> matches.Found | None:
    """grep or rg alone is quickest, but finds files in any order. So all matches must fit."""
    names, ignored = query.selections[0].names, query.ignored
    if names is None or len(query.selections) > 1:
        return None
    folders = ignored.names if ignored else []
    if (ignored and ignored.paths) or not all(map(_PLAIN_NAME.fullmatch, folders)):
        return None
    limit = min(max(query.lines * 256, 2**17), max(runtime.state.budget, 2**15))
    options = [*(f"--include={name}" for name in names), *(f"--exclude-dir={f}" for f in folders)]
    ripgrep = query.literal and _ripgrep_options(query.literal, names, folders)
    answer = await _ask(runtime, query, limit, "\n".join(["-r", *options]), ripgrep)
    records = answer.fields[1]
    if len(records) < limit:
        with contextlib.suppress(OSError, ProviderError):  # An rg that is too old, or too new.
            found = matches.parse(
                answer, query.path, query.context, cut=False, literal=query.literal
            )
            sifted = query.sift(found)
            # BusyBox searches in order even so, and stops after so many lines.
            is_whole = records.count(b"\n") < query.lines
            if is_whole or len(found.matches) == len(sifted.matches) > query.max_count:
                return sifted
    return None


async def _search_in_order(runtime: Runtime, query: _Query) -> matches.Found:
    """Asks for more lines for as long as too few of them count."""
    wanted = query.max_count
    while True:
        answer = await _ask(runtime, query, LISTING_BYTES)
        records = answer.fields[1]
        cut = len(records) >= LISTING_BYTES or records.count(b"\n") >= query.lines
        found = matches.parse(answer, query.path, query.context, cut=cut)
        sifted = query.sift(found)
        is_enough = len(sifted.matches) > wanted or len(sifted.matches) == len(found.matches)
        if not cut or is_enough or query.lines >= LISTING_BYTES:
            return sifted
        if query.ignored:
            query.ignored.leave_out(match.path for match in found.matches)
        query = replace(query, max_count=8 * (query.max_count + _SPARE_LINES))


async def _ask(
    runtime: Runtime,
    query: _Query,
    limit: int,
    recursive: str | None = None,
    ripgrep: str | None = None,
) -> Answer:
    variables: dict[str, Word] = {
        "flags": f"{query.flags}\n-C{query.context}" if query.context else query.flags,
        "pattern": query.pattern,
        "lines": query.lines,
        "limit": limit,
        "start": query.selections[0].start,
        "recursive": recursive,
        "ripgrep": f"{ripgrep}\n-C{query.context}" if ripgrep and query.context else ripgrep,
        "labeller": library.load("grep.awk"),
    }
    left_out = query.ignored.tests() if query.ignored else ()
    words: list[Word] = ["search", query.path, *(each.word(left_out) for each in query.selections)]
    answer = await runtime.call(Call("grep.sh", words, variables, reply="long"))
    if len(answer.check(query.path)) != 3:
        raise malformed("a search result")
    return answer


def _ripgrep_options(
    literal: re.Pattern[bytes], names: tuple[str, ...], ignored_folders: list[str]
) -> str | None:
    if not all(map(_SAME_FOR_RIPGREP.fullmatch, names)):
        return None
    mode = "(?i-u)" if literal.flags & re.I else "(?-u)"
    expression = b"|".join([literal.pattern, _escaped(matches.BINARY_BAIT)]).decode()
    patterns = [*names, *(f"!{name}/" for name in ignored_folders)]
    return "\n".join([f"--regexp={mode}{expression}", *(f"--glob={each}" for each in patterns)])


def _escaped(text: bytes) -> bytes:
    """An expression for these very bytes, in the syntax of both Python and rg."""
    return re.sub(rb"\W", lambda found: rb"\x%02x" % found[0][0], text)


def _files(glob: str | None) -> list[globs.Selection]:
    if glob is None:
        return [globs.Selection()]
    if arguments.text(glob, "glob").startswith(("/", "~/")):
        raise ConfigError("grep's glob starts at path, so it cannot start with / or ~/.")
    return globs.select(glob if "/" in glob or not glob else f"**/{glob}")


async def _search_unusual(
    runtime: Runtime, path: str, query: _Query, literal: re.Pattern[str] | None
) -> list[GrepMatch]:
    """Search what the sandbox's grep takes for binary: UTF-16, or text with a stray NUL."""
    data = await ranges.fetch_whole(runtime, path, limit=_UNUSUAL_FILE_BYTES, advice="")
    codec, bom = encodings.detect(data, None)
    text = data[len(bom) :].decode(codec, "replace").replace("\r\n", "\n")
    start = slice(matches.TEXT_START)
    is_binary = "\0" in text[start] if codec.startswith("utf-16") else b"\0" in data[start]
    if is_binary or not text:
        return []
    lines = dict(enumerate(text.removesuffix("\n").split("\n"), 1))
    if literal:
        found = [n for n, line in lines.items() if literal.search(line)]
    else:  # Python's matcher backtracks, so the sandbox's text could hang it.
        words = ("match_lines", query.pattern, len(lines) if query.confirms else query.lines)
        answer = await runtime.call(Call("lines.sh", words, payload=text.encode(), reply="long"))
        numbers = {number(word) for word in answer.check(path)[0].split()}
        found = [
            n
            for n in sorted(numbers & lines.keys())
            if not query.confirms or query.confirms(lines[n])
        ]
    return [matches.at(path, n, lines, query.context) for n in found[: query.max_count + 1]]


def _shortened(match: GrepMatch) -> GrepMatch:
    if max(map(len, (match.text, *match.before, *match.after))) <= _LINE_CHARACTERS:
        return match
    before, after = (
        tuple(line[:_LINE_CHARACTERS] for line in side) for side in (match.before, match.after)
    )
    return replace(match, text=match.text[:_LINE_CHARACTERS], before=before, after=after)
