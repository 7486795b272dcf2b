"""The tools of Codex, which OpenAI's models are trained on."""

from __future__ import annotations

import functools
import os
import re
import shlex
import time
from typing import Annotated

from pydantic import AliasChoices, Field

from ... import BinaryFileError, ConfigError, Sandbox
from .._jobs import PLAIN_TERMINAL, Progress
from . import _images
from ._bounds import listed, spill
from ._terminal import settled
from ._tool import Context, File, Name, Tool, ToolResult

Tokens = Annotated[int, Field(ge=1, description="Longer output loses its middle.")]

_CHARACTERS_PER_TOKEN = 4
_PATCH_COMMAND = re.compile(
    r"\s*(?:cd +(?P<folder>[^\s'\"\\$`;&|]+|'[^']+'|\"[^\"\\$`]+\") *&& *)?"
    r"apply_?patch *<<-? *(?P<quote>['\"]?)(?P<end>\w+)(?P=quote)\r?\n"
    # Up to the first terminator, so that a command which follows is not taken for the patch.
    r"(?P<patch>(?:(?!(?P=end)\r?\n).*\n)+)(?P=end)\s*"
)


class ExecCommand(Tool):
    """Run a command in a new shell. If it is still running after yield_time_ms, you get its
    output so far and a session ID for write_stdin."""

    tool_name = "exec_command"
    runs_programs = True
    tolerated = frozenset({"sandbox_permissions", "justification", "prefix_rule"})
    cmd: str = Field(description="The command line.")
    workdir: Name | None = Field(None, description="Where it starts.")
    shell: str | None = Field(None, description="The shell's program. By default bash, or sh.")
    login: bool = Field(False, description="Read the profile first, which may replace PATH.")
    tty: bool = Field(False, description="Give it a terminal. Without one it takes no input.")
    yield_time_ms: int = Field(10_000, description="How long to wait for its end: 250 to 30000.")
    max_output_tokens: Tokens = 10_000

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        began = time.monotonic()
        if patching := _PATCH_COMMAND.fullmatch(self.cmd):
            folders = [self.workdir or ".", *shlex.split(patching["folder"] or "")]
            cwd = folders[-1] if folders[-1].startswith(("/", "~")) else "/".join(folders)
            summary = await apply(sandbox, context, patching["patch"], cwd)
            progress = Progress(0, summary, 0)
        else:
            spawn = functools.partial(
                context.runner(sandbox).aspawn,
                self._command(),
                cwd=self.workdir or None,
                env=PLAIN_TERMINAL if self.tty else None,
                pty=self.tty,
            )
            seconds = _seconds(self.yield_time_ms, 250, 30_000)
            progress = await context.memory.jobs.start(
                sandbox, spawn, seconds, tty=self.tty, takes_input=self.tty
            )
        return await _report(sandbox, context, progress, began, self.max_output_tokens)

    def _command(self) -> str:
        if not (self.shell or self.login):
            return self.cmd
        shell = shlex.quote(self.shell) if self.shell else '"$(command -v bash || echo sh)"'
        return f"exec {shell} {'-lc' if self.login else '-c'} {shlex.quote(self.cmd)}"


class WriteStdin(Tool):
    """Type into a running session, and get its new output. Without chars, only wait for output."""

    tool_name = "write_stdin"
    runs_programs = True
    session_id: int = Field(description="As exec_command gave it.")
    chars: str = Field("", description=r"End a line with \n. \u0003 is Ctrl-C.")
    yield_time_ms: int = Field(
        250, description="How long to wait for its end: 250 to 30000, or to 300000 without chars."
    )
    max_output_tokens: Tokens = 10_000

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        began, jobs = time.monotonic(), context.memory.jobs
        if self.chars:
            await jobs.write(sandbox, self.session_id, self.chars)
            seconds = _seconds(self.yield_time_ms, 250, 30_000)
        else:
            seconds = _seconds(self.yield_time_ms, 5000, 300_000)
        progress = await jobs.collect(sandbox, self.session_id, seconds)
        return await _report(sandbox, context, progress, began, self.max_output_tokens)


class ApplyPatch(Tool):
    """Add, change, move and delete files. All of them change, or none. Between the lines
    `*** Begin Patch` and `*** End Patch`, each file has a line `*** Add File: PATH`,
    `*** Delete File: PATH` or `*** Update File: PATH`; `*** Move to: PATH` may follow the last.
    An update's chunks start with `@@`, or `@@ LINE` to name a line above the chunk. Their lines
    start with a space to stay, `-` to go or `+` to come, as all lines of a new file do. Keep three
    unchanged lines either side."""

    tool_name = "apply_patch"
    grammar = r"""
start: "*** Begin Patch" NL (added | deleted | updated)+ "*** End Patch" NL?
added: "*** Add File: " REST NL ("+" REST? NL)*
deleted: "*** Delete File: " REST NL
updated: "*** Update File: " REST NL ("*** Move to: " REST NL)? (heading | line)* at_end?
heading: "@@" REST? NL
line: (" " | "-" | "+") REST? NL
at_end: "*** End of File" NL
REST: /[^\n]+/
NL: "\n"
""".lstrip()
    input: str = Field(description="The patch.", validation_alias=AliasChoices("input", "patch"))

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        return await apply(sandbox, context, self.input, None)


class ViewImage(Tool):
    """See a PNG, JPEG, GIF or WebP image."""

    tool_name = "view_image"
    read_only = True
    tolerated = frozenset({"detail"})
    path: File

    async def run(self, sandbox: Sandbox, context: Context) -> ToolResult:
        try:
            return await _images.read_image(sandbox, self.path)
        except BinaryFileError:
            raise ConfigError(f"{self.path} is no PNG, JPEG, GIF or WebP image.") from None


async def apply(sandbox: Sandbox, context: Context, patch: str, cwd: str | None) -> str:
    changes = await sandbox.aapply_patch(patch, cwd=cwd)
    letters, root = {"added": "A", "deleted": "D"}, f"{sandbox.workdir}/"
    lines = [f"{letters.get(each.action, 'M')} {each.path.removeprefix(root)}" for each in changes]
    return "Success. Updated the following files:\n" + listed(lines, context.room, None, "")


def _seconds(milliseconds: int, least: int, most: int) -> float:
    return min(max(milliseconds, least), most) / 1000


async def _report(
    sandbox: Sandbox, context: Context, progress: Progress, began: float, tokens: int
) -> str:
    lines = [
        f"Chunk ID: {os.urandom(3).hex()}",
        f"Wall time: {time.monotonic() - began:.4f} seconds",
    ]
    if progress.exit_code is None:
        lines.append(f"Process running with session ID {progress.number}")
    else:
        lines.append(f"Process exited with code {progress.exit_code}")
    output = settled(progress.output)
    room = min(max(tokens * _CHARACTERS_PER_TOKEN, 60), context.room)
    if len(output) > room:
        lines.append(f"Original token count: {-(-len(output) // _CHARACTERS_PER_TOKEN)}")
    return "\n".join([*lines, "Output:", await spill(sandbox, output, room)])
