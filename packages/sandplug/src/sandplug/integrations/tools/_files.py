"""The tools that read and change one file."""

from __future__ import annotations

import codecs
import contextlib
from typing import Annotated

from pydantic import AliasChoices, Field

from ... import BinaryFileError, ConfigError, EditError, Sandbox
from . import _images, _nearest
from ._bounds import fitting, joined, listed
from ._tool import Context, File, Tool, ToolResult

Encoding = Annotated[str | None, Field(description="Only if it is not UTF-8, such as cp1252.")]

_MAX_STYLED_BYTES = 4 * 2**20  # No model writes a larger file whole.
_MAX_PAGES = 8
# UTF-32's marks come first, as one of them starts with UTF-16's.
_MARKED_CODECS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


class Read(Tool):
    """Read a text file, or see a PNG, JPEG, GIF or WebP image. Each line is shown after its
    number and a tab, which are not part of the file. A long file comes in pages."""

    tool_name = "read"
    read_only = True
    path: File
    offset: int = Field(0, ge=0, description="How many lines to skip.")
    limit: int = Field(2000, ge=1, description="The most lines to show.")
    encoding: Encoding = None

    async def run(self, sandbox: Sandbox, context: Context) -> str | ToolResult:
        try:
            return await show_page(
                sandbox, self.path, self.offset, self.limit, context.room, encoding=self.encoding
            )
        except BinaryFileError:
            return await _images.read_image(sandbox, self.path)


class Write(Tool):
    """Create a text file, or replace all of one. Missing folders are made."""

    tool_name = "write"
    path: File
    content: str = Field(description="The whole content.")
    encoding: Encoding = None

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        return await write_in_style(sandbox, self.path, self.content, self.encoding)


class Edit(Tool):
    """Replace exact text in a file. It must occur once, unless replace_all is set."""

    tool_name = "edit"
    path: File
    old: str = Field(
        description="The text as it is now, with its indentation.",
        validation_alias=AliasChoices("old", "old_string"),
    )
    new: str = Field(
        description="The text to put in its place.",
        validation_alias=AliasChoices("new", "new_string"),
    )
    replace_all: bool = Field(False, description="Replace every occurrence.")
    encoding: Encoding = None

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        try:
            count = await sandbox.aedit(
                self.path, self.old, self.new, self.replace_all, encoding=self.encoding
            )
        except EditError as error:
            if error.matches != 0:
                raise
            text = await leading_text(sandbox, self.path, self.encoding)
            raise with_nearest(error, text, self.old) from None
        return f"Made {count} {'replacement' if count == 1 else 'replacements'} in {self.path}."


class LoadSkill(Tool):
    """Get a skill's instructions for a kind of task. Without a name, list the skills."""

    tool_name = "load_skill"
    read_only = True
    name: str | None = Field(None, description="The skill's name.")

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        skills = await sandbox.alist_skills(context.skills)
        if not self.name:
            lines = [f"{each.name}: {' '.join(each.description.split())}" for each in skills]
            advice = "The rest can be loaded by name too."
            return listed(lines, context.room, skills.warning, advice) or "[There are no skills.]"
        skill = next((each for each in skills if each.name == self.name), None)
        if skill is None:
            raise ConfigError(
                f"There is no skill {self.name!r}. The skills are: "
                f"{', '.join(each.name for each in skills) or 'none'}. {skills.warning or ''}"
            )
        text = await sandbox.aload_skill(skill)
        cut = " It is cut: read that file for the rest." if len(text) > context.room else ""
        return joined(text[: context.room], f"[From {skill.path}; paths start beside it.{cut}]")


async def show_page(
    sandbox: Sandbox,
    path: str,
    offset: int,
    limit: int,
    room: int,
    *,
    encoding: str | None = None,
    number_width: int = 0,
    go_on: str = "offset={shown}",
) -> str:
    """Numbered lines. `go_on` spells the next page's argument, from `shown` or `next`."""
    page = await sandbox.aread(path, offset, limit, encoding=encoding)
    if not page.text:
        return f"[{page.warning or 'The file is empty.'}]"
    first = offset + 1
    lines = page.text.removesuffix("\n").split("\n")
    shown = fitting((f"{n:>{number_width}}\t{line}" for n, line in enumerate(lines, first)), room)
    notes = [f"[{page.warning}]"] if page.warning and not page.truncated else []
    if not shown or page.truncated:
        start = lines[0][: room - 20]
        shown = [f"{first:>{number_width}}\t{start}"]
        command = f"sed -n {first}p FILE | cut -c {len(start) + 1}-{2 * len(start)}"
        notes.append(f"[Line {first} is cut. For more of it, run: {command}]")
    last = offset + len(shown)
    if last < page.total_lines:
        argument = go_on.format(shown=last, next=last + 1)
        notes.append(f"[Lines {first}-{last} of {page.total_lines}. Go on with {argument}.]")
    return "\n".join(shown + notes)


async def write_in_style(sandbox: Sandbox, path: str, text: str, encoding: str | None) -> str:
    """Keeps the line endings and the BOM of the file that it replaces, as `read` hides them."""
    old = b""
    with contextlib.suppress(OSError):  # The write reports what is wrong with the path.
        if 0 < (await sandbox.astat(path)).size <= _MAX_STYLED_BYTES:
            old = await sandbox.aread_bytes(path)
    mark = b"" if encoding else next((each for each in _MARKED_CODECS if old.startswith(each)), b"")
    codec = encoding or _MARKED_CODECS.get(mark, "utf-8")
    try:
        before = old.decode(codec, "replace")
        is_crlf = 2 * before.count("\r\n") > before.count("\n") and "\r" not in text
        styled = text.replace("\n", "\r\n") if is_crlf else text
        data = mark + (styled.removeprefix("\ufeff") if mark else styled).encode(codec)
    except (LookupError, ValueError) as error:
        raise ConfigError(f"The content cannot be written as {codec}: {error}.") from None
    await sandbox.awrite(path, data)

    report = f"Wrote {len(text)} characters to {path}."
    kept = ["CRLF line endings"] if styled != text else []
    kept += [f"{codec} with a BOM"] if mark else []
    if kept:
        report += f" It keeps its {' and its '.join(kept)}; remove it first to change that."
    elif not encoding and not text.isascii() and old != before.encode():
        report += " It had another encoding, and is now UTF-8."
    return report


async def leading_text(sandbox: Sandbox, path: str, encoding: str | None = None) -> str:
    """The file as `read` shows it, up to a few megabytes."""
    pages: list[str] = []
    offset: int | None = 0
    while offset is not None and len(pages) < _MAX_PAGES:
        page = await sandbox.aread(path, offset, 10**6, encoding=encoding)
        pages.append(f"{page.text}\n" if page.truncated else page.text)
        offset = page.next_offset
    return "".join(pages)


def with_nearest(error: EditError, text: str, old: str) -> EditError:
    return EditError(joined(str(error), _nearest.explain(text, old)), error.matches)
