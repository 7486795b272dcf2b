"""The tools that list and search."""

from __future__ import annotations

import collections
import re
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field

from ... import FileInfo, GrepMatch, Listing, Sandbox
from ._bounds import excerpt, joined, listed
from ._tool import PATH_HELP, Context, Folder, Name, Tool

IncludeIgnored = Annotated[bool, Field(description="Also .git, and what .gitignore names.")]

_IGNORED = "[Files that git ignores are left out. Set include_ignored to get them too.]"
_LOOKS_LIKE_REGEX = re.compile(r"[|\\]|\.[*+?]|\[.+\]|^\^|\$$")
_INSTALLED = re.compile(r"/(\.?venv|node_modules|site-packages)/")
_MAX_COUNTED = 20_000


class Ls(Tool):
    """List a folder, hidden entries too. Folders end in a slash, and files show their size."""

    tool_name = "ls"
    read_only = True
    path: Folder = "."

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        found = await sandbox.als(self.path)
        lines, advice = [_entry(each) for each in found], "Use glob to list a part."
        return listed(lines, context.room, found.warning, advice) or "[The folder is empty.]"


class Glob(Tool):
    """Find files and folders by name."""

    tool_name = "glob"
    read_only = True
    pattern: Name = Field(description="With *, ?, [a-z], {a,b}, and ** for any depth: **/*.py.")
    path: Folder = "."
    include_ignored: IncludeIgnored = False

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        found = await sandbox.aglob(self.pattern, self.path, gitignore=not self.include_ignored)
        # Where nothing ignores them, installed packages must still not fill the page.
        found.sort(key=lambda each: bool(_INSTALLED.search(each.path)))
        lines, advice = [_entry(each) for each in found], "Narrow the pattern or the path."
        text = listed(lines, context.room, found.warning, advice)
        return joined(text or self._nothing(), _ignored(found))

    def _nothing(self) -> str:
        if "**" in self.pattern or self.pattern.startswith(("/", "~")):
            return "[No matches.]"
        deeper = f"**/{self.pattern.removeprefix('./')}"
        return f"[No matches. To look in the folders below too, use {deeper}]"


class Grep(Tool):
    """Find lines in a file, or in the text files under a folder. Gives path:line:text."""

    tool_name = "grep"
    read_only = True
    pattern: str = Field(description="Literal text, unless regex is set.")
    path: Name = Field(".", description=f"A file or folder. {PATH_HELP}")
    glob: Name | None = Field(None, description="Only files that match, such as *.py.")
    regex: bool = Field(False, description="The pattern is a regular expression.")
    ignore_case: bool = Field(
        False,
        description="Match upper and lower case alike.",
        validation_alias=AliasChoices("ignore_case", "-i"),
    )
    max_count: int = Field(
        200,
        ge=1,
        description="The most lines to give.",
        validation_alias=AliasChoices("max_count", "head_limit"),
    )
    context: int = Field(
        0,
        ge=0,
        le=50,
        description="Lines to show either side of a match.",
        validation_alias=AliasChoices("context", "-C"),
    )
    output: Literal["lines", "files"] = Field(
        "lines", description="With files, only each path and its number of matches."
    )
    include_ignored: IncludeIgnored = False

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        by_file = self.output == "files"
        found = await sandbox.agrep(
            self.pattern,
            self.path,
            self.glob,
            regex=self.regex,
            ignore_case=self.ignore_case,
            max_count=_MAX_COUNTED if by_file else self.max_count,
            context=0 if by_file else self.context,
            gitignore=not self.include_ignored,
        )
        if by_file:
            counts = collections.Counter(match.path for match in found)
            lines = [f"{path}:{count}" for path, count in counts.items()]
        else:
            lines = [excerpt(line, context.room - 1) for line in self._lines(found)]
        advice = "Narrow the pattern, the path or the glob."
        text = listed(lines, context.room, found.warning, advice)
        return joined(text or self._nothing(), _ignored(found))

    def _lines(self, found: list[GrepMatch]) -> list[str]:
        """As grep prints them: each once, context with dashes, and `--` between groups."""
        rows: dict[tuple[str, int], str] = {}
        for match in found:
            around = [*match.before, match.text, *match.after]
            for line, text in enumerate(around, match.line - len(match.before)):
                rows.setdefault((match.path, line), f"{match.path}-{line}-{text}")
            rows[match.path, match.line] = f"{match.path}:{match.line}:{match.text}"
        lines: list[str] = []
        for (path, line), row in rows.items():
            if self.context and lines and (path, line - 1) not in rows:
                lines.append("--")
            lines.append(row)
        return lines

    def _nothing(self) -> str:
        if not self.regex and _LOOKS_LIKE_REGEX.search(self.pattern):
            hint = "The pattern was taken as literal text: set regex for a regular expression"
            return f"[No matches. {hint}, in which a|b finds either.]"
        if self.regex and r"\|" in self.pattern:
            return r"[No matches. In this regex syntax a|b finds either, and \| a literal bar.]"
        return "[No matches.]"


def _entry(info: FileInfo) -> str:
    return f"{info.path}/" if info.is_dir else f"{info.path} ({info.size} bytes)"


def _ignored(found: Listing[Any]) -> str:
    return _IGNORED if found.ignored else ""
