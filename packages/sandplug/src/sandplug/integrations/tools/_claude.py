"""The two tools that Anthropic's API declares by type, and that its models are trained on."""

from __future__ import annotations

import posixpath
from typing import Literal

from pydantic import Field

from ... import BinaryFileError, ConfigError, EditError, Sandbox
from . import _commands, _files, _images
from ._bounds import joined, listed
from ._tool import PATH_HELP, Context, Name, Tool, ToolResult

_NUMBER_WIDTH = 6  # As cat -n has it.
_CONTEXT_LINES = 4
_ALL_LINES = 10**6


class Bash(Tool):
    """Run a shell command in the sandbox and get its output and exit code. The folder, exported
    variables and functions last from call to call. There is no input. Start a server with
    `command >log 2>&1 &`."""

    tool_name = "bash"
    anthropic_type = "bash_20250124"
    runs_programs = True
    tolerated = frozenset({"description"})
    command: str | None = Field(None, description="The command line.")
    restart: bool = Field(False, description="Go back to a new shell's state.")
    timeout_ms: int | None = Field(
        None, ge=1, le=3_600_000, description="Milliseconds until it is stopped."
    )

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        if self.command is None and not self.restart:
            raise ConfigError("Give a command, or set restart.")
        if self.restart:
            await _commands.restart_shell(sandbox, context)
        if not self.command and self.restart:
            return "The shell has been restarted."
        seconds = self.timeout_ms / 1000 if self.timeout_ms else None
        return await _commands.run_command(sandbox, context, self.command or "", seconds)


class Editor(Tool):
    """View a text file, an image or a folder; create a file; replace text that occurs once in it;
    or insert lines."""

    tool_name = "str_replace_based_edit_tool"
    anthropic_type = "text_editor_20250728"
    command: Literal["view", "create", "str_replace", "insert"] = Field(description="What to do.")
    path: Name = Field(description=f"The file or folder. {PATH_HELP}")
    view_range: list[int] | None = Field(
        None,
        min_length=2,
        max_length=2,
        description="For view: the first and the last line, from 1. -1 is the end.",
    )
    file_text: str | None = Field(None, description="For create: the whole content.")
    old_str: str | None = Field(None, description="For str_replace: the text as it is now.")
    new_str: str | None = Field(None, description="For str_replace: the text to put there.")
    insert_line: int | None = Field(
        None, ge=0, description="For insert: the line that it follows. 0 is the top."
    )
    insert_text: str | None = Field(None, description="For insert: the new lines.")

    async def run(self, sandbox: Sandbox, context: Context) -> str | ToolResult:
        inserted = self.new_str if self.insert_text is None else self.insert_text
        if self.command == "view":
            return await self._view(sandbox, context)
        if self.command == "create" and self.file_text is not None:
            return await _files.write_in_style(sandbox, self.path, self.file_text, None)
        if self.command == "str_replace" and self.old_str is not None:
            return await self._replace(sandbox, context, self.old_str, self.new_str or "")
        if self.command == "insert" and self.insert_line is not None and inserted is not None:
            await _insert(sandbox, self.path, self.insert_line, inserted)
            return await self._edited(sandbox, context, self.insert_line, inserted)
        needs = {"create": "file_text", "str_replace": "old_str"}
        raise ConfigError(
            f"{self.command} needs {needs.get(self.command, 'insert_line and insert_text')}."
        )

    async def _view(self, sandbox: Sandbox, context: Context) -> str | ToolResult:
        first, last = self.view_range or (1, -1)
        if first < 1 or (last != -1 and last < first):
            raise ConfigError("view_range is the first line, from 1, and a later one or -1.")
        count = _ALL_LINES if last == -1 else last - first + 1
        try:
            return await self._page(sandbox, context, first - 1, count)
        except BinaryFileError:
            return await _images.read_image(sandbox, self.path)
        except IsADirectoryError:
            found = await sandbox.aglob("{[!.]*,[!.]*/[!.]*}", self.path)
        lines = [posixpath.join(each.path, "") if each.is_dir else each.path for each in found]
        listing = listed(lines, context.room, found.warning, "View a folder further down.")
        return joined("Two levels of the folder, without hidden names:", listing or "[Nothing.]")

    async def _replace(self, sandbox: Sandbox, context: Context, old: str, new: str) -> str:
        text = await _files.leading_text(sandbox, self.path)
        try:
            await sandbox.aedit(self.path, old, new)
        except EditError as error:
            if error.matches:
                raise EditError(
                    f"old_str occurs {error.matches} times in {self.path}. Include more of its "
                    "surroundings.",
                    error.matches,
                ) from None
            raise _files.with_nearest(error, text, old) from None
        at = text.find(old.replace("\r\n", "\n"))
        if at < 0:
            return f"{self.path} has been edited."
        return await self._edited(sandbox, context, text.count("\n", 0, at), new)

    async def _edited(self, sandbox: Sandbox, context: Context, offset: int, new: str) -> str:
        start = max(offset - _CONTEXT_LINES, 0)
        end = offset + new.removesuffix("\n").count("\n") + 1 + _CONTEXT_LINES
        page = await self._page(sandbox, context, start, end - start)
        return f"{self.path} has been edited:\n{page}"

    async def _page(self, sandbox: Sandbox, context: Context, offset: int, count: int) -> str:
        return await _files.show_page(
            sandbox,
            self.path,
            offset,
            count,
            context.room,
            number_width=_NUMBER_WIDTH,
            go_on="view_range=[{next}, -1]",
        )


async def _insert(sandbox: Sandbox, path: str, after: int, text: str) -> None:
    """As an edit of the lines around it, which is atomic and keeps the file's style."""
    reach = 1
    while True:
        start = max(after - reach, 0)
        page = await sandbox.aread(path, start, after - start + reach)
        if after > page.total_lines:
            raise ConfigError(f"insert_line must be from 0 to {page.total_lines}.")
        if not page.total_lines:
            await _files.write_in_style(sandbox, path, text, None)
            return
        *above, below = page.text.split("\n", after - start)
        if len(above) == after - start:
            new = "".join(f"{line}\n" for line in [*above, text.removesuffix("\n")]) + below
        elif page.next_offset is None and not page.truncated:  # The last line has no newline.
            new = f"{page.text}\n{text}"
        else:
            raise EditError(f"The lines of {path} are too long or too alike. Use a command.")
        try:
            await sandbox.aedit(path, page.text, new)
            return
        except EditError as error:
            if not error.matches or reach > page.total_lines:
                raise
        reach *= 8
