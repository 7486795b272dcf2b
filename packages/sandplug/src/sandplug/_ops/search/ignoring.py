"""Finds out what git would ignore in a folder of the sandbox, so that a search can keep out."""

from __future__ import annotations

import codecs
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ..._errors import OutputLimitError
from ..._wire.frames import malformed
from ..._wire.runtime import Runtime
from ..._wire.scripts import to_text
from ..files import ranges
from . import globs
from .gitignore import IgnoreRules

_SURVEY_BYTES = 8 * 2**20
_GUESSING_ROUNDS = 3
_MOST_TESTS = 200  # find tries each on every folder. What they leave in is filtered out afterwards.
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Ignored:
    """The ignored paths under `top`, and how `find` can leave out most of them."""

    def __init__(self, top: str, rules: IgnoreRules, folders: set[str]) -> None:
        self._top, self._rules, self._folders = top.rstrip("/") + "/", rules, folders
        ignored = [path for path in folders if rules.ignores(path, True)]
        wanted = {posixpath.basename(path) for path in folders.difference(ignored)}
        outermost = sorted(
            (path for path in ignored if not rules.ignores(path.rpartition("/")[0], True)),
            key=lambda path: (path.count("/"), path),
        )
        names = dict.fromkeys(map(posixpath.basename, outermost))
        self.names = [".git", *(name for name in names if name not in wanted)][:_MOST_TESTS]
        """Every folder of such a name is ignored."""
        self.paths = [p for p in outermost if posixpath.basename(p) in wanted][:_MOST_TESTS]
        """Others, whose names are not enough."""
        self.left_out = bool(outermost)
        """Whether a folder is ignored, or a path that has been asked about."""

    def __contains__(self, path: str) -> bool:
        path = posixpath.normpath(path)
        is_ignored = self._rules.ignores(path, path in self._folders)
        self.left_out |= is_ignored and posixpath.basename(path) != ".git"
        return is_ignored

    def tests(self) -> globs.Tests:
        by_name = globs.any_of(("-name", _escaped(name)) for name in self.names)
        by_path = [
            ("-path", _escaped(globs.ROOT + path.removeprefix(self._top))) for path in self.paths
        ]
        return ("!", "(", *globs.any_of([("-type", "d", *by_name), *by_path]), "-prune", ")")

    def leave_out(self, files: Iterable[str]) -> None:
        """Add tests for the ignored files that are named most often."""
        counted = Counter(path for path in files if path in self)
        self.paths += [path for path, _ in counted.most_common(_MOST_TESTS // 4)]


async def survey(runtime: Runtime, path: str, selections: Sequence[globs.Selection]) -> Ignored:
    """The sandbox guesses which folders need no visit. A wrong guess costs another look."""
    starts = [word for each in selections for word in (each.start, each.depth)]
    wrong: set[str] = set()
    for looks in range(_GUESSING_ROUNDS + 1):
        wanted = "all" if looks == _GUESSING_ROUNDS else "".join(f"{each}//" for each in wrong)
        words = ("survey_ignored", path, _SURVEY_BYTES, wanted, *starts)
        answer = await runtime.look("ignore.sh", *words)
        top, rules, folders, skipped = await _parse(runtime, answer.check(path), path)
        if answer.complaint:
            raise answer.error(path)
        missed = {each for each in skipped if not rules.ignores(each, True)}
        if not missed:
            return Ignored(top, rules, folders | skipped)
        wrong |= missed
    raise malformed("a list of folders")


async def _parse(
    runtime: Runtime, fields: list[bytes], path: str
) -> tuple[str, IgnoreRules, set[str], set[str]]:
    """The top folder, the rules, the folders that were seen and those that were skipped."""
    if len(fields) != 2 or not fields[0].startswith(b"/"):
        raise malformed("a list of folders")
    if len(fields[1]) >= _SURVEY_BYTES:
        raise OutputLimitError(f"{path} has too many folders for gitignore. Narrow the path.")
    top = to_text(fields[0])
    rules, folder = IgnoreRules(top), ""
    folders: set[str] = set()
    skipped: set[str] = set()
    records = iter(fields[1].split(b"\0")[:-1])
    for record in records:
        name = to_text(record[1:]).rstrip("/")
        match record[:1]:
            case b"F":
                folder = name
                folders.add(name)
            case b"S":
                skipped.add(name)
            case b"R":
                rules.add_repository(folder)
            case b"I":
                content = next(records, b"")
                if content.startswith(_UTF16):  # The shell has dropped its NULs.
                    content = await ranges.fetch_whole(runtime, name, limit=2**20, advice="")
                rules.add(folder, content)
            case _:
                raise malformed("a list of folders")
    return top, rules, folders, skipped


def _escaped(name: str) -> str:
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", name)
