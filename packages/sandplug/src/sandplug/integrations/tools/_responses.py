"""The shell tool that is built into OpenAI's Responses API, and its result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from ... import Sandbox
from ._bounds import encodable, joined, spill
from ._terminal import settled
from ._tool import Context, Tool, ToolResult

_LEAST_ROOM = 100
_NOTE_ROOM = 150  # For where the rest of a long output is.


@dataclass(frozen=True)
class Outcome:
    """`exit_code` is `None` after a timeout."""

    stdout: str
    stderr: str
    exit_code: int | None

    def as_json(self) -> dict[str, Any]:
        ending = {"type": "exit", "exit_code": self.exit_code}
        outcome = {"type": "timeout"} if self.exit_code is None else ending
        return {"stdout": self.stdout, "stderr": self.stderr, "outcome": outcome}

    def as_text(self) -> str:
        ending = (
            "Timed out and killed." if self.exit_code is None else f"exit code {self.exit_code}"
        )
        return joined(self.stdout, self.stderr, f"[{ending}]")


@dataclass(frozen=True)
class ShellResult(ToolResult):
    outcomes: tuple[Outcome, ...] = ()

    def with_note(self, note: str) -> ShellResult:
        *earlier, last = self.outcomes
        return replace(self, outcomes=(*earlier, replace(last, stderr=joined(last.stderr, note))))


class Shell(Tool):
    """Run shell commands in turn, each in a new shell, and get their output and exit codes."""

    tool_name = "shell"
    openai_type = "shell"
    runs_programs = True
    commands: list[str] = Field(min_length=1, max_length=100, description="The command lines.")
    timeout_ms: int | None = Field(
        None, ge=1, le=3_600_000, description="Milliseconds until each is stopped."
    )
    max_output_length: int | None = Field(None, ge=1, description="Characters for each command.")

    async def run(self, sandbox: Sandbox, context: Context) -> ShellResult:
        outcomes = tuple([await self._run(sandbox, context, each) for each in self.commands])
        return ShellResult("\n".join(each.as_text() for each in outcomes), outcomes=outcomes)

    async def _run(self, sandbox: Sandbox, context: Context, command: str) -> Outcome:
        timeout = self.timeout_ms / 1000 if self.timeout_ms else None
        if context.shell is None:
            run = await sandbox.arun(command, timeout=timeout)
            texts = [each.decode(errors="replace") for each in (run.stdout, run.stderr)]
            code = None if run.timed_out else run.exit_code
        else:  # A lasting shell has one stream.
            result = await context.runner(sandbox).aexecute(command, timeout=timeout)
            texts, code = [result.output, ""], None if result.timed_out else result.exit_code
        room = min(self.max_output_length or context.room, context.room // len(self.commands))
        share = max((room // 2 if all(texts) else room) - _NOTE_ROOM, _LEAST_ROOM)
        stdout, stderr = [encodable(await spill(sandbox, settled(each), share)) for each in texts]
        return Outcome(stdout, stderr, code)
