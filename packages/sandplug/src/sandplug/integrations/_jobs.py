"""Numbered background processes, for tools and adapters that come back for more output."""

from __future__ import annotations

import contextlib
import itertools
import signal
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .. import ConfigError, Process, Sandbox, SandboxError, SandboxGoneError
from ._blocking import like, shielded, unwrapped

MAX_JOBS = 64
# What a person would want of a terminal only gets in a model's way.
PLAIN_TERMINAL = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat"}
_KEPT_START = 2**18  # So many characters of a process's output are never dropped.


class UnknownJobError(ConfigError):
    pass


class ClosedInputError(ConfigError):
    pass


@dataclass(frozen=True)
class Progress:
    """What a job has printed since it was last asked. It runs on while `exit_code` is `None`."""

    number: int
    output: str
    exit_code: int | None


@dataclass
class _Job:
    process: Process
    owner: object
    tty: bool
    takes_input: bool
    seen: int = 0
    to_skip: int = 0


class Jobs:
    """The jobs of one sandbox. One is forgotten once its end has been reported."""

    def __init__(self) -> None:
        self._jobs: dict[int, _Job] = {}
        self._numbers = itertools.count(1000)
        self._lock = threading.Lock()

    async def start(
        self,
        sandbox: Sandbox,
        spawn: Callable[[], Awaitable[Process]],
        seconds: float,
        *,
        tty: bool,
        takes_input: bool,
        until: str | None = None,
    ) -> Progress:
        """A job whose number nobody has been told yet is killed if the wait is cancelled."""
        await self._make_room(sandbox)
        job = _Job(await spawn(), unwrapped(sandbox), tty, takes_input)
        with self._lock:
            number = next(self._numbers)
            self._jobs[number] = job
        try:
            return await self.collect(sandbox, number, seconds, until)
        except (SandboxError, OSError) as error:
            error.add_note(f"It has started, as number {number}.")
            raise
        except BaseException:
            with shielded(sandbox):
                await like(sandbox, job.process).akill()
            self._jobs.pop(number, None)
            raise

    async def write(self, sandbox: Sandbox, number: int, text: str) -> None:
        """Input for a job that has ended is dropped: `collect` tells of the end."""
        job, process = await self._find(sandbox, number)
        if not job.takes_input and text != "\x03":
            raise ClosedInputError(
                "Its input is closed. Start it again with tty set, to type into it."
            )
        try:
            if text == "\x03" and not job.tty:
                await process.asend_signal(signal.SIGINT)
            elif text == "\x04" and not job.tty:
                await process.aclose_stdin()
            else:
                await process.awrite(text)
        except BrokenPipeError:
            if await process.apoll() is None:
                raise

    async def collect(
        self, sandbox: Sandbox, number: int, seconds: float, until: str | None = None
    ) -> Progress:
        """Wait for the job's end, or for the text `until`, but no longer than `seconds`."""
        job, process = await self._find(sandbox, number)
        output = ""
        if until and not job.to_skip:
            output = await process.aread(seconds, until=until)
            code = await process.apoll()
        else:
            try:
                code = await process.await_(seconds)
            except TimeoutError:
                code = None
        output += await process.aread()
        output, job.to_skip = output[job.to_skip :], max(job.to_skip - len(output), 0)
        job.seen += len(output)
        if code is not None:
            self._jobs.pop(number, None)
        return Progress(number, output.replace("\r\n", "\n") if job.tty else output, code)

    async def stop(self, sandbox: Sandbox, number: int) -> Progress:
        _, process = await self._find(sandbox, number)
        await process.akill()
        return await self.collect(sandbox, number, 30)

    async def stop_all(self, sandbox: Sandbox) -> None:
        """Those that have ended are left alone, with the servers that they started."""
        while self._jobs:
            process = like(sandbox, self._jobs.popitem()[1].process)
            with contextlib.suppress(SandboxGoneError, ProcessLookupError):
                if await process.apoll() is None:
                    await process.akill()

    def numbers(self) -> list[int]:
        return list(self._jobs)

    async def _find(self, sandbox: Sandbox, number: int) -> tuple[_Job, Process]:
        job = self._jobs.get(number)
        if not job:
            known = ", ".join(map(str, self.numbers())) or "none"
            raise UnknownJobError(f"Number {number} is unknown, or has ended. Still open: {known}.")
        if job.owner is not unwrapped(sandbox):
            # A new handle reads from the start. Beyond what is surely kept, repeats beat gaps.
            job.process, job.owner = await sandbox.aprocess(job.process.id), unwrapped(sandbox)
            job.seen = job.to_skip = min(job.seen, _KEPT_START)
        return job, like(sandbox, job.process)

    async def _make_room(self, sandbox: Sandbox) -> None:
        for number in self.numbers():
            if len(self._jobs) < MAX_JOBS:
                return
            if await (await self._find(sandbox, number))[1].apoll() is not None:
                self._jobs.pop(number, None)
        if len(self._jobs) >= MAX_JOBS:
            raise ConfigError(f"{MAX_JOBS} commands are still running. Stop some of them first.")
