"""`grep`."""

from __future__ import annotations

import re

from .._errors import ConfigError, OutputLimitError
from .._results import GrepMatch, Listing
from .._wire.envelope import Call
from .._wire.frames import Answer, malformed, number
from .._wire.link import Link
from .._wire.scripts import to_bytes, to_text
from . import arguments, encodings, globs, ranges, regexes
from .arguments import StrPath
from .listing import LISTING_BYTES, base_of, unread_parts

_LINE_CHARACTERS = 2000
_SPARE_LINES = 64  # The sandbox counts lines, and a name with a newline takes up more than one.
_MOST_ODD_FILES = 100
_ODD_FILE_BYTES = 8 * 2**20
_RECORD = re.compile(rb"\./+([^\0]+)\0(\d{1,18}):([^\n]*)\n")


async def grep(
    link: Link,
    pattern: str,
    path: StrPath = ".",
    glob: str | None = None,
    *,
    regex: bool = False,
    ignore_case: bool = False,
    max_count: int = 1000,
) -> Listing[GrepMatch]:
    """The first `max_count` matching lines in a file or under a folder, by path and line.

    Hidden files are searched. Binary files, and links under the folder, are not. A line is cut
    at 2,000 characters. If anything is cut or left out, the result is `truncated`.

    Args:
        pattern: Literal text or, with `regex`, a regular expression in Python's syntax without
            lookaround and backreferences.
        glob: Search only the files that match. Without a `/`, it matches names at any depth.
    """
    target = arguments.path(path)
    if "\n" in arguments.text(pattern, "pattern"):
        raise ConfigError("grep matches within one line, so its pattern cannot hold a line break.")
    if len(pattern) > 4096:
        raise ConfigError("The pattern is over 4096 characters. Search for a part of it.")
    max_count = min(arguments.count(max_count, "max_count", least=1), LISTING_BYTES)
    compiled = regexes.compile_pattern(pattern, regex=regex, ignore_case=ignore_case)
    if regex or (ignore_case and not pattern.isascii()):
        flags, expression = "-E", regexes.to_extended(compiled)
    else:
        flags, expression = "-Fi" if ignore_case else "-F", to_bytes(pattern)
    answer, full = await _search(link, (target, flags, expression), _files(glob), max_count)
    folder, records, odd_names = base_of(answer.fields[0]), *answer.fields[1:]
    warning = unread_parts(answer, target)
    odd = [
        folder + name.removeprefix(".").lstrip("/")
        for name in to_text(odd_names).split("//\n")[:-1]
    ]
    matches = [match for match in _parse(folder, records, full) if match.path not in odd]
    for name in sorted(odd)[:_MOST_ODD_FILES]:
        try:
            matches += await _search_odd(link, name, compiled, regex, max_count + 1)
        except (OSError, OutputLimitError) as error:
            warning = f"A file was not searched: {error}"
    matches.sort(key=lambda match: (to_bytes(match.path), match.line))

    if len(odd) > _MOST_ODD_FILES:
        warning = f"Only {_MOST_ODD_FILES} of the files in UTF-16 or with NULs were searched."
    if any(len(match.text) > _LINE_CHARACTERS for match in matches[:max_count]):
        warning = f"Some lines are cut at {_LINE_CHARACTERS} characters."
    if full or len(matches) > max_count:
        warning = "There are more matches. Narrow the search, or raise max_count."
    return Listing(map(_shortened, matches[:max_count]), warning)


async def _search(
    link: Link, query: tuple[str, str, bytes], selection: globs.Selection, max_count: int
) -> tuple[Answer, bool]:
    """The sandbox's answer, and whether it stopped early.

    grep alone is quickest, but finds files in any order. So that serves only if all matches fit.
    """
    lines = max_count + _SPARE_LINES
    attempts = [(LISTING_BYTES, "")]
    if selection.names is not None:
        room = min(max(lines * 256, 2**17), max(link.channel.budget, 2**15))
        attempts.insert(
            0, (room, "\n".join(["-r", *(f"--include={name}" for name in selection.names)]))
        )
    for room, unordered in attempts:
        answer = await link.look(
            "grep.sh", "search", *query, lines, room, unordered, *selection.words
        )
        if len(answer.check(query[0])) != 3:
            raise malformed("a search result")
        if len(answer.fields[1]) < room:
            break
    return answer, len(answer.fields[1]) >= room or answer.fields[1].count(b"\n") >= lines


def _files(glob: str | None) -> globs.Selection:
    if glob is None:
        return globs.Selection()
    if arguments.text(glob, "glob").startswith("/"):
        raise ConfigError("grep's glob starts at path, so it cannot start with /.")
    return globs.select(glob if "/" in glob or not glob else f"**/{glob}")


def _parse(folder: str, records: bytes, full: bool) -> list[GrepMatch]:
    matches, position = [], 0
    while record := _RECORD.match(records, position):
        name, line, text = record.groups()
        shown = text.removesuffix(b"\r").decode("utf-8-sig" if line == b"1" else "utf-8", "replace")
        matches.append(GrepMatch(folder + to_text(name), int(line), shown))
        position = record.end()
    # All that may be left is one record that a limit cut short.
    if len(records) - position > 16384 * full:
        raise malformed("a search result")
    return matches


async def _search_odd(
    link: Link, path: str, pattern: re.Pattern[str], regex: bool, most: int
) -> list[GrepMatch]:
    """Search what the sandbox's grep takes for binary: UTF-16, or text with a stray NUL."""
    data = await ranges.fetch_whole(link, path, limit=_ODD_FILE_BYTES, advice="")
    codec, bom = encodings.detect(data, None)
    text = data[len(bom) :].decode(codec, "replace").replace("\r\n", "\n")
    if "\0" in text[:32768] or not text:
        return []
    lines = text.removesuffix("\n").split("\n")
    if regex:  # Python's matcher backtracks, so the sandbox's text could hang it.
        words = ("paged", "match_lines", regexes.to_extended(pattern), most)
        answer = await link.send(Call("lines.sh", words, payload=text.encode()))
        found = {number(word) for word in answer.check(path)[0].split()}
    else:
        found = {count for count, line in enumerate(lines, 1) if pattern.search(line)}
    return [GrepMatch(path, n, lines[n - 1]) for n in sorted(found)[:most] if 0 < n <= len(lines)]


def _shortened(match: GrepMatch) -> GrepMatch:
    if len(match.text) <= _LINE_CHARACTERS:
        return match
    return GrepMatch(match.path, match.line, match.text[:_LINE_CHARACTERS])
