"""The tools for commands that run on while the model does other things."""

from __future__ import annotations

import functools
from typing import Annotated

from pydantic import Field

from ... import Sandbox
from .._jobs import PLAIN_TERMINAL, Progress
from ._bounds import joined, spill
from ._terminal import settled
from ._tool import Context, Tool

Number = Annotated[int, Field(description="The number that start_job gave.")]
Wait = Annotated[float, Field(ge=0, le=600, description="The most seconds to wait for its end.")]
Until = Annotated[
    str | None, Field(description="Stop waiting once it prints this text, such as a prompt.")
]


class StartJob(Tool):
    """Start a shell command that runs on in the background: a server, a long build, or a program
    that wants input, such as a debugger. Gives its number and its first output."""

    tool_name = "start_job"
    runs_programs = True
    command: str = Field(description="The command line.")
    tty: bool = Field(False, description="Give it a terminal, as prompts and REPLs may need.")
    wait: Wait = 2
    until: Until = None

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        spawn = functools.partial(
            context.runner(sandbox).aspawn,
            self.command,
            env=PLAIN_TERMINAL if self.tty else None,
            stdin=True,
            pty=self.tty,
        )
        progress = await context.memory.jobs.start(
            sandbox, spawn, self.wait, tty=self.tty, takes_input=True, until=self.until
        )
        return await _report(sandbox, context, progress)


class CheckJob(Tool):
    """Get a background job's new output, after sending it input if you like."""

    tool_name = "check_job"
    runs_programs = True
    job: Number
    input: str = Field(
        "", description=r"End a line with \n. Alone, \u0003 is Ctrl-C and \u0004 ends the input."
    )
    wait: Wait = 2
    until: Until = None

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        jobs = context.memory.jobs
        if self.input:
            await jobs.write(sandbox, self.job, self.input)
        progress = await jobs.collect(sandbox, self.job, self.wait, self.until)
        return await _report(sandbox, context, progress)


class StopJob(Tool):
    """Kill a background job and all that it started, and get its last output."""

    tool_name = "stop_job"
    job: Number

    async def run(self, sandbox: Sandbox, context: Context) -> str:
        return await _report(sandbox, context, await context.memory.jobs.stop(sandbox, self.job))


async def _report(sandbox: Sandbox, context: Context, progress: Progress) -> str:
    output = await spill(sandbox, settled(progress.output), context.room)
    if progress.exit_code is None:
        return joined(output, f"[Job {progress.number} is running.]")
    return joined(output, f"[exit code {progress.exit_code}]")
