"""The tools that run a command or code to its end."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from ... import CodeResult, Sandbox
from . import _images
from ._bounds import joined, spill
from ._terminal import settled
from ._tool import Context, Name, Seconds, Tool, ToolResult

RESTARTED = "[The interpreter restarted, so earlier variables are gone.]"
_READABLE = ("text/plain", "text/markdown", "application/json", "text/latex", "text/html")


class Bash(Tool):
    """Run a shell command in the sandbox and get its output and exit code. Each call is a new
    shell in the working directory, without input: files last, but `cd` and variables do not.
    Start a server with `command >log 2>&1 &`."""

    tool_name = "bash"
    runs_programs = True
    command: str = Field(description="The command line.")
    timeout: Seconds = None

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        return await run_command(sandbox, context, self.command, self.timeout)


class LastingBash(Bash):
    """Run a shell command in the sandbox and get its output and exit code. The folder, exported
    variables and functions last from call to call, so `cd` and an activated environment stay.
    Other tools still start at the working directory. There is no input. Start a server with
    `command >log 2>&1 &`."""

    restart: bool = Field(False, description="First go back to a new shell's state.")

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        if self.restart:
            await restart_shell(sandbox, context)
        return await super().run(sandbox, context)


class RunCode(Tool):
    """Run code in an interpreter whose variables last between calls. You get what it prints, the
    value of a final expression, matplotlib's figures, and what you pass to display(). Files that
    it writes stay in the sandbox."""

    tool_name = "run_code"
    runs_programs = True
    code: str = Field(description="The source code.")
    language: Literal["python", "javascript"] = Field("python", description="Its language.")
    timeout: Seconds = None
    interpreter: Name | None = Field(
        None, description="Another program, such as .venv/bin/python. It has its own variables."
    )
    restart: bool = Field(False, description="First forget all variables and loaded modules.")

    async def run(self, sandbox: Sandbox, context: Context) -> ToolResult:
        language = self.language if "language" in self.model_fields_set else None
        if self.restart:
            await sandbox.areset_code(
                language=self.language if sandbox.capabilities.shell else None
            )
        result = await sandbox.arun_code(
            self.code, language=language, timeout=self.timeout, interpreter=self.interpreter
        )
        output = code_output(result)
        if result.files:
            output = joined(output, f"[Files written: {', '.join(result.files)}]")
        images, notes = _images.choose(o for o in result.outputs if o.mime.startswith("image/"))
        if result.stale_modules:
            notes.append(stale_note(result, "Set restart to load the new code."))
        if result.state_lost:
            notes.append(RESTARTED)
        room = context.room - sum(map(len, notes))
        text = joined(await spill(sandbox, output, max(room, 200)), *notes)
        return ToolResult(text or "[No output.]", images=images)


async def run_command(
    sandbox: Sandbox, context: Context, command: str, timeout: float | None
) -> str:
    result = await context.runner(sandbox).aexecute(command, timeout=timeout)
    output = await spill(sandbox, settled(result.output), context.room, whole=not result.truncated)
    ending = f"[exit code {result.exit_code}]"
    if result.timed_out:
        ending = "[Timed out and killed. Raise timeout, or run it in the background.]"
    elif result.out_of_memory:
        ending = f"[The sandbox ran out of memory, and a process was killed.]\n{ending}"
    return joined(output, ending)


async def restart_shell(sandbox: Sandbox, context: Context) -> None:
    shell = context.runner(sandbox)
    assert not isinstance(shell, Sandbox)
    await shell.areset()


def code_output(result: CodeResult) -> str:
    """All that can be said in text. Markup is left out where there is a plainer form."""
    readable = [each for each in result.outputs if each.mime in _READABLE]
    plain = [each for each in readable if each.mime == "text/plain"]
    has_own_repr = result.value and " object at 0x" not in result.value
    shown = plain if plain or has_own_repr else readable
    texts = [each.data.decode(errors="replace") for each in shown]
    streams = settled(result.stdout), settled(result.stderr)
    parts = [part for part in (*streams, *texts, result.value, result.error) if part]
    return "".join([*(part.removesuffix("\n") + "\n" for part in parts[:-1]), *parts[-1:]])


def stale_note(result: CodeResult, advice: str) -> str:
    names = ", ".join(result.stale_modules[:5]) + (", ..." if result.stale_modules[5:] else "")
    return f"[These modules changed on disk, so the loaded code is stale: {names}. {advice}]"
