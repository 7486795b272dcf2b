"""`grep`."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass

from ..._errors import ConfigError, OutputLimitError, ProviderError
from ..._results import GrepMatch, Listing
from ..._wire.envelope import Call
from ..._wire.frames import Answer, malformed, number
from ..._wire.runtime import Runtime
from ..._wire.scripts import Word, to_bytes
from .. import arguments
from ..arguments import StrPath
from ..files import encodings, ranges
from ..files.listing import LISTING_BYTES
from . import globs, matches, regexes

_LINE_CHARACTERS = 2000
_SPARE_LINES = 64  # The sandbox counts lines, and a name with a newline takes up more than one.
_MOST_ODD_FILES = 100
_ODD_FILE_BYTES = 8 * 2**20
_SAME_FOR_RIPGREP = re.compile(r"[\w*.-]*[\w*]", re.A)  # Its globs are those of .gitignore.


@dataclass(frozen=True)
class _Query:
    """A search in grep's terms. `literal` is the same pattern, where rg can look for it too."""

    path: str
    flags: str
    pattern: bytes
    max_count: int
    selection: globs.Selection
    literal: re.Pattern[bytes] | None = None

    @property
    def lines(self) -> int:
        return self.max_count + _SPARE_LINES


async def grep(
    runtime: Runtime,
    pattern: str,
    path: StrPath = ".",
    glob: str | None = None,
    *,
    regex: bool = False,
    ignore_case: bool = False,
    max_count: int = 1000,
) -> Listing[GrepMatch]:
    target = arguments.path(path)
    if "\n" in arguments.text(pattern, "pattern"):
        raise ConfigError("grep matches within one line, so its pattern cannot hold a line break.")
    if len(pattern) > 4096:
        raise ConfigError("The pattern is over 4096 characters. Search for a part of it.")
    max_count = min(arguments.count(max_count, "max_count", least=1), LISTING_BYTES)
    compiled = regexes.compile_pattern(pattern, regex=regex, ignore_case=ignore_case)
    query = _query(target, pattern, compiled, regex, max_count, _files(glob))
    found = await _search_in_any_order(runtime, query) or await _search_in_order(runtime, query)

    lines, warning = found.matches, found.warning
    for name in sorted(found.odd)[:_MOST_ODD_FILES]:
        try:
            lines += await _search_odd(runtime, name, compiled, regex, max_count + 1)
        except (OSError, OutputLimitError) as error:
            warning = f"A file was not searched: {error}"
    lines.sort(key=lambda match: (to_bytes(match.path), match.line))

    if len(found.odd) > _MOST_ODD_FILES:
        warning = f"Only {_MOST_ODD_FILES} of the files in UTF-16 or with NULs were searched."
    if any(len(match.text) > _LINE_CHARACTERS for match in lines[:max_count]):
        warning = f"Some lines are cut at {_LINE_CHARACTERS} characters."
    if found.cut or len(lines) > max_count:
        warning = "There are more matches. Narrow the search, or raise max_count."
    return Listing(map(_shortened, lines[:max_count]), warning)


def _query(
    path: str,
    text: str,
    compiled: re.Pattern[str],
    regex: bool,
    max_count: int,
    selection: globs.Selection,
) -> _Query:
    ignore_case = compiled.flags & re.I
    if regex or (ignore_case and not text.isascii()):
        return _Query(path, "-E", regexes.to_extended(compiled), max_count, selection)
    pattern, literal = to_bytes(text), None
    if text and "\ufeff" not in text:  # rg does not see a file's BOM.
        literal = re.compile(_escaped(pattern), ignore_case)
    return _Query(path, "-Fi" if ignore_case else "-F", pattern, max_count, selection, literal)


async def _search_in_any_order(runtime: Runtime, query: _Query) -> matches.Found | None:
    """grep or rg alone is quickest, but finds files in any order. So all matches must fit."""
    names = query.selection.names
    if names is None:
        return None
    limit = min(max(query.lines * 256, 2**17), max(runtime.state.budget, 2**15))
    recursive = "\n".join(["-r", *(f"--include={name}" for name in names)])
    ripgrep = query.literal and _ripgrep_options(query.literal, names)
    answer = await _ask(runtime, query, limit, recursive, ripgrep)
    records = answer.fields[1]
    if len(records) < limit:
        with contextlib.suppress(OSError, ProviderError):  # An rg that is too old, or too new.
            found = matches.parse(answer, query.path, cut=False, literal=query.literal)
            # BusyBox searches in order even so, and stops after so many lines.
            if records.count(b"\n") < query.lines or len(found.matches) > query.max_count:
                return found
    return None


async def _search_in_order(runtime: Runtime, query: _Query) -> matches.Found:
    answer = await _ask(runtime, query, LISTING_BYTES)
    records = answer.fields[1]
    cut = len(records) >= LISTING_BYTES or records.count(b"\n") >= query.lines
    return matches.parse(answer, query.path, cut=cut)


async def _ask(
    runtime: Runtime,
    query: _Query,
    limit: int,
    recursive: str | None = None,
    ripgrep: str | None = None,
) -> Answer:
    variables: dict[str, Word] = {
        "flags": query.flags,
        "pattern": query.pattern,
        "lines": query.lines,
        "limit": limit,
        "start": query.selection.start,
        "depth": query.selection.depth,
        "recursive": recursive,
        "ripgrep": ripgrep,
    }
    words = ("search", query.path, *query.selection.tests)
    answer = await runtime.call(Call("grep.sh", words, variables, reply="long"))
    if len(answer.check(query.path)) != 3:
        raise malformed("a search result")
    return answer


def _ripgrep_options(literal: re.Pattern[bytes], names: tuple[str, ...]) -> str | None:
    if not all(map(_SAME_FOR_RIPGREP.fullmatch, names)):
        return None
    mode = "(?i-u)" if literal.flags & re.I else "(?-u)"
    expression = b"|".join([literal.pattern, _escaped(matches.BINARY_BAIT)]).decode()
    return "\n".join([f"--regexp={mode}{expression}", *(f"--glob={name}" for name in names)])


def _escaped(text: bytes) -> bytes:
    """An expression for these very bytes, in the syntax of both Python and rg."""
    return re.sub(rb"\W", lambda found: rb"\x%02x" % found[0][0], text)


def _files(glob: str | None) -> globs.Selection:
    if glob is None:
        return globs.Selection()
    if arguments.text(glob, "glob").startswith("/"):
        raise ConfigError("grep's glob starts at path, so it cannot start with /.")
    return globs.select(glob if "/" in glob or not glob else f"**/{glob}")


async def _search_odd(
    runtime: Runtime, path: str, pattern: re.Pattern[str], regex: bool, most: int
) -> list[GrepMatch]:
    """Search what the sandbox's grep takes for binary: UTF-16, or text with a stray NUL."""
    data = await ranges.fetch_whole(runtime, path, limit=_ODD_FILE_BYTES, advice="")
    codec, bom = encodings.detect(data, None)
    text = data[len(bom) :].decode(codec, "replace").replace("\r\n", "\n")
    start = slice(matches.TEXT_START)
    is_binary = "\0" in text[start] if codec.startswith("utf-16") else b"\0" in data[start]
    if is_binary or not text:
        return []
    lines = text.removesuffix("\n").split("\n")
    if regex:  # Python's matcher backtracks, so the sandbox's text could hang it.
        words = ("match_lines", regexes.to_extended(pattern), most)
        answer = await runtime.call(Call("lines.sh", words, payload=text.encode(), reply="long"))
        found = {number(word) for word in answer.check(path)[0].split()}
    else:
        found = {count for count, line in enumerate(lines, 1) if pattern.search(line)}
    return [GrepMatch(path, n, lines[n - 1]) for n in sorted(found)[:most] if 0 < n <= len(lines)]


def _shortened(match: GrepMatch) -> GrepMatch:
    if len(match.text) <= _LINE_CHARACTERS:
        return match
    return GrepMatch(match.path, match.line, match.text[:_LINE_CHARACTERS])
