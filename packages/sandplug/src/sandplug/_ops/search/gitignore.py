"""git's rules for ignoring files. pathspec translates each pattern; this decides between them."""

from __future__ import annotations

import functools
import os
import posixpath
import re
from pathlib import Path

from ..._wire.scripts import to_bytes
from ..files import encodings
from . import regexes

RULES, REPOSITORY_RULES = ".gitignore", ".git/info/exclude"
# pathspec's expressions also match all that is under a match, which is wrong for a negation. So
# each pattern and each path gets one more name, which no file can have and which tells its kind.
_FILE, _FOLDER, _EITHER = "/\0f", "/\0d", "/\0?"


class IgnoreRules:
    """The ignore files of a tree and of the folders above it. Paths are absolute.

    `top` is the folder that the caller named, so neither it nor those above it count as ignored.
    """

    def __init__(self, top: str) -> None:
        self._top = top.rstrip("/") + "/"
        self._files: dict[str, list[_RuleFile]] = {}
        self._repositories: set[str] = set()
        self._folders: dict[str, bool] = {}

    def add(self, folder: str, content: bytes) -> None:
        """Of one folder's files, the one that is added last counts most."""
        self._files.setdefault(folder.rstrip("/"), []).insert(0, _parse(content))

    def add_repository(self, folder: str) -> None:
        """Rules from further up do not reach into it."""
        self._repositories.add(folder.rstrip("/"))

    def read_local(self, folder: str) -> None:
        """Add what a folder on this machine has. As in git, a link is not an ignore file."""
        if os.path.lexists(os.path.join(folder, ".git")):
            self.add_repository(folder)
        for path in (Path(folder, REPOSITORY_RULES), Path(folder, RULES)):
            if path.is_file() and not path.is_symlink():
                self.add(folder, path.read_bytes())

    def ignores(self, path: str, is_dir: bool) -> bool:
        if not is_dir:
            return self._decide(path, _FILE)
        if path not in self._folders:
            self._folders[path] = self._decide(path, _FOLDER)
        return self._folders[path]

    def _decide(self, path: str, kind: str) -> bool:
        if self._top.startswith(f"{path}/"):
            return False
        folder, _, name = path.rpartition("/")
        # Nothing brings back what is under an ignored folder.
        if name == ".git" or self.ignores(folder, True):
            return True
        while True:
            for rules in self._files.get(folder, ()):
                verdict = rules.verdict(path[len(folder) + 1 :], kind)
                if verdict is not None:
                    return verdict
            if not folder or folder in self._repositories:
                return False
            folder = posixpath.dirname(folder).rstrip("/")


def for_local_tree(top: str) -> IgnoreRules:
    """The rules from above `top`, which apply if it is inside a repository."""
    rules, above = IgnoreRules(top), []
    for folder in (Path(top), *Path(top).parents):
        above.append(folder.as_posix())
        if os.path.lexists(folder / ".git"):
            for each in above[1:]:
                rules.read_local(each)
            break
    return rules


class _RuleFile:
    """Its patterns as two expressions, for names and for paths. The last pattern comes first."""

    def __init__(self, lines: list[str]) -> None:
        self._ignoring: dict[int, bool] = {}
        names: list[str] = []
        paths: list[str] = []
        for index, line in reversed(list(enumerate(lines))):
            pattern = line.removeprefix("!")
            if not line.startswith("#") and (expression := _translate(pattern)):
                self._ignoring[index] = pattern == line
                group = f"(?P<line{index}>{expression})"
                (paths if "/" in pattern.removesuffix("/") else names).append(group)
        self._names, self._paths = (re.compile("|".join(x) or "(?!)", re.S) for x in (names, paths))

    def verdict(self, path: str, kind: str) -> bool | None:
        path = _as_git_sees(to_bytes(path))
        found = self._names.match(path.rpartition("/")[2] + kind), self._paths.match(path + kind)
        lines = [int(each.lastgroup[4:]) for each in found if each and each.lastgroup]
        return self._ignoring[max(lines)] if lines else None


@functools.lru_cache(maxsize=64)
def _parse(content: bytes) -> _RuleFile:
    codec, bom = encodings.detect(content, None)
    content = content[len(bom) :]
    if codec != "utf-8":
        content = content.decode(codec, "replace").encode()
    lines = (line.removesuffix("\r") for line in _as_git_sees(content).split("\n"))
    return _RuleFile(list(map(_without_trailing_spaces, lines)))


def _without_trailing_spaces(line: str) -> str:
    """One that follows a backslash stays."""
    bare = line.rstrip(" ")
    backslashes = len(bare) - len(bare.rstrip("\\"))
    return line[: len(bare) + backslashes % 2]


def _as_git_sees(data: bytes) -> str:
    """One character for each byte."""
    return data.decode("latin-1")


def _translate(pattern: str) -> str | None:
    """The expression for a pattern, from the folder of its file. A faulty one matches nothing."""
    from pathspec import GitIgnoreSpec

    kind = _FOLDER if pattern.endswith("/") else _EITHER
    body = pattern.removesuffix("/").removeprefix("/")
    if not body or "" in body.split("/"):
        return None
    if body.rpartition("/")[2] == "**":
        body += "/*"  # It matches what is inside a folder, and not the folder.
    try:
        line = f"/{regexes.without_posix_classes(body)}{kind}"
        (translated,) = GitIgnoreSpec.from_lines([line]).patterns
    except (ValueError, re.error):
        return None
    expression = translated.regex
    return re.sub(r"\(\?P<\w+>", "(?:", str(expression.pattern)) if expression else None
