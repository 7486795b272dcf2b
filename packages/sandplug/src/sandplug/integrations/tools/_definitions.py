"""The tools. A class's docstring and fields are what the model is told."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from ... import ConfigError, FileInfo, Sandbox
from ._bounds import excerpt, fitting, listed, spill

RESTARTED = "[The interpreter restarted, so earlier variables are gone.]"
_PATH = "Absolute, or from the working directory."
File = Annotated[str, Field(description=f"The file. {_PATH}")]
Folder = Annotated[str, Field(description=f"The folder. {_PATH}")]
Seconds = Annotated[
    float | None, Field(ge=0.001, le=3600, description="Seconds until it is stopped.")
]
Encoding = Annotated[str | None, Field(description="Only if it is not UTF-8, such as cp1252.")]


@dataclass(frozen=True)
class Settings:
    """`room` is the number of characters for a result's content."""

    room: int
    skills: Sequence[str]


class Tool(BaseModel):
    """One call of a tool, with its arguments checked."""

    model_config = ConfigDict(extra="forbid")
    tool_name: ClassVar[str]
    read_only: ClassVar[bool] = False

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        raise NotImplementedError

    @classmethod
    def description(cls) -> str:
        return " ".join(inspect.cleandoc(cls.__doc__ or "").split())

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """A JSON Schema in the plain subset that every model API takes."""
        schema = cls.model_json_schema()
        properties = {}
        for name, field in schema["properties"].items():
            field = field.pop("anyOf", [{}])[0] | field
            properties[name] = {k: v for k, v in field.items() if k != "title" and v is not None}
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}


class Bash(Tool):
    """Run a shell command in the sandbox and get its output and exit code. Each call is a new
    shell in the working directory, without input: files last, but `cd` and variables do not.
    Start a server with `command >log 2>&1 &`."""

    tool_name = "bash"
    command: str = Field(description="The command line.")
    timeout: Seconds = None

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        result = await sandbox.aexecute(self.command, timeout=self.timeout)
        output = await spill(sandbox, result.output, settings.room, whole=not result.truncated)
        ending = f"[exit code {result.exit_code}]"
        if result.timed_out:
            ending = "[Timed out and killed. Raise timeout, or run it in the background.]"
        return _lines(output, ending)


class Read(Tool):
    """Read a text file. Each line is shown after its number and a tab, which are not part of
    the file. A long file comes in pages."""

    tool_name = "read"
    read_only = True
    path: File
    offset: int = Field(0, ge=0, description="How many lines to skip.")
    limit: int = Field(2000, ge=1, description="The most lines to show.")
    encoding: Encoding = None

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        page = await sandbox.aread(self.path, self.offset, self.limit, encoding=self.encoding)
        if not page.text:
            return f"[{page.warning or 'The file is empty.'}]"
        first = self.offset + 1
        lines = page.text.removesuffix("\n").split("\n")
        shown = fitting((f"{n}\t{line}" for n, line in enumerate(lines, first)), settings.room)
        notes = [f"[{page.warning}]"] if page.warning and not page.truncated else []
        if not shown or page.truncated:
            start = lines[0][: settings.room - 20]
            shown = [f"{first}\t{start}"]
            command = f"sed -n {first}p FILE | cut -c {len(start) + 1}-{2 * len(start)}"
            notes.append(f"[Line {first} is cut. For more of it, run: {command}]")
        last = self.offset + len(shown)
        if last < page.total_lines:
            notes.append(f"[Lines {first}-{last} of {page.total_lines}. Go on with offset={last}.]")
        return "\n".join(shown + notes)


class Write(Tool):
    """Create a text file, or replace all of one. Missing folders are made."""

    tool_name = "write"
    path: File
    content: str = Field(description="The whole content.")

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        await sandbox.awrite(self.path, self.content)
        return f"Wrote {len(self.content)} characters to {self.path}."


class Edit(Tool):
    """Replace exact text in a file. It must occur once, unless replace_all is set."""

    tool_name = "edit"
    path: File
    old: str = Field(description="The text as it is now, with its indentation.")
    new: str = Field(description="The text to put in its place.")
    replace_all: bool = Field(False, description="Replace every occurrence.")
    encoding: Encoding = None

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        count = await sandbox.aedit(
            self.path, self.old, self.new, self.replace_all, encoding=self.encoding
        )
        return f"Made {count} replacement{'s' * (count > 1)} in {self.path}."


class Ls(Tool):
    """List a folder, hidden entries too. Folders end in a slash, and files show their size."""

    tool_name = "ls"
    read_only = True
    path: Folder = "."

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        found = await sandbox.als(self.path)
        lines, advice = [_entry(each) for each in found], "Use glob to list a part."
        return listed(lines, settings.room, found.warning, advice) or "[The folder is empty.]"


class Glob(Tool):
    """Find files and folders by name."""

    tool_name = "glob"
    read_only = True
    pattern: str = Field(description="With *, ?, [a-z], {a,b}, and ** for any depth: **/*.py.")
    path: Folder = "."

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        found = await sandbox.aglob(self.pattern, self.path)
        lines, advice = [_entry(each) for each in found], "Narrow the pattern or the path."
        return listed(lines, settings.room, found.warning, advice) or "[No matches.]"


class Grep(Tool):
    """Find lines in a file, or in the text files under a folder. Gives path:line:text."""

    tool_name = "grep"
    read_only = True
    pattern: str = Field(description="Literal text, unless regex is set.")
    path: str = Field(".", description=f"A file or folder. {_PATH}")
    glob: str | None = Field(None, description="Only files that match, such as *.py.")
    regex: bool = Field(False, description="The pattern is a regular expression.")
    ignore_case: bool = Field(False, description="Match upper and lower case alike.")
    max_count: int = Field(200, ge=1, description="The most lines to give.")

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        found = await sandbox.agrep(**self.model_dump())
        lines = [excerpt(f"{m.path}:{m.line}:{m.text}", settings.room - 1) for m in found]
        advice = "Narrow the pattern, the path or the glob."
        return listed(lines, settings.room, found.warning, advice) or "[No matches.]"


class RunCode(Tool):
    """Run code in an interpreter whose variables last between calls. Print what you want to
    see. Files that it writes stay in the sandbox."""

    tool_name = "run_code"
    code: str = Field(description="The source code.")
    language: Literal["python", "javascript"] = Field("python", description="Its language.")
    timeout: Seconds = None

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        result = await sandbox.arun_code(self.code, language=self.language, timeout=self.timeout)
        output = _lines(result.stdout, result.stderr, result.error or "")
        if result.files:
            output = _lines(output, f"[Files written: {', '.join(result.files)}]")
        lost = RESTARTED * result.state_lost
        return _lines(await spill(sandbox, output, settings.room), lost) or "[No output.]"


class LoadSkill(Tool):
    """Get a skill's instructions for a kind of task. Without a name, list the skills."""

    tool_name = "load_skill"
    read_only = True
    name: str | None = Field(None, description="The skill's name.")

    async def run(self, sandbox: Sandbox, settings: Settings) -> str:
        skills = await sandbox.alist_skills(settings.skills)
        if not self.name:
            lines = [f"{each.name}: {' '.join(each.description.split())}" for each in skills]
            advice = "The rest can be loaded by name too."
            return listed(lines, settings.room, skills.warning, advice) or "[There are no skills.]"
        skill = next((each for each in skills if each.name == self.name), None)
        if skill is None:
            raise ConfigError(
                f"There is no skill {self.name!r}. The skills are: "
                f"{', '.join(each.name for each in skills) or 'none'}. {skills.warning or ''}"
            )
        text = await sandbox.aload_skill(skill)
        cut = " It is cut: read that file for the rest." * (len(text) > settings.room)
        return _lines(text[: settings.room], f"[From {skill.path}; paths start beside it.{cut}]")


TOOLS = {tool.tool_name: tool for tool in Tool.__subclasses__()}


def select(names: Iterable[str] | None) -> dict[str, type[Tool]]:
    chosen = list(TOOLS) if names is None else [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in chosen if name not in TOOLS]:
        raise ConfigError(f"There is no tool {unknown[0]!r}. The tools are: {', '.join(TOOLS)}.")
    return {name: TOOLS[name] for name in chosen}


def _entry(info: FileInfo) -> str:
    return f"{info.path}/" if info.is_dir else f"{info.path} ({info.size} bytes)"


def _lines(*parts: str) -> str:
    return "\n".join(part.removesuffix("\n") for part in parts if part)
