"""The handle on a background process."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Iterator

from ._concurrency.drivers import drive
from ._facade import Facade
from ._ops.commands import processes
from ._telemetry import Subject
from ._wire.state import SandboxState


class Process(Facade):
    """A command that runs in the background until it ends, is killed or its sandbox ends.

    Methods raise `ProcessLookupError` once the sandbox has forgotten it, a day after its end.
    """

    _span_prefix = "process."

    def __init__(self, state: SandboxState, subject: Subject, spawned: processes.Spawned) -> None:
        super().__init__(state, subject)
        self._id = spawned.id
        self._command = spawned.command
        self._reader = processes.Reader(spawned.id)

    def __repr__(self) -> str:
        return f"<Process {self._id}>"

    @property
    def id(self) -> str:
        """Finds the process again through `Sandbox.process`, from any client."""
        return self._id

    @property
    def command(self) -> str:
        """The first 200 characters of what was spawned."""
        return self._command

    def poll(self) -> int | None:
        """The exit code, or `None` while it runs."""
        return self._do(processes.poll, self._id)

    async def apoll(self) -> int | None:
        """The async twin of `poll`."""
        return await self._ado(processes.poll, self._id)

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the exit code. After `timeout` seconds, raise `TimeoutError` and let it run."""
        return self._do(processes.wait, self._id, timeout)

    async def await_(self, timeout: float | None = None) -> int:
        """The async twin of `wait`, whose regular name would be a keyword."""
        return await self._ado(processes.wait, self._id, timeout)

    def kill(self) -> None:
        """Kill it and all that it started. Safe to repeat."""
        self._do(processes.kill, self._id)

    async def akill(self) -> None:
        """The async twin of `kill`."""
        await self._ado(processes.kill, self._id)

    def send_signal(self, number: int) -> None:
        """Send a signal to the command's processes, which may trap it. No error after its end."""
        self._do(processes.send_signal, self._id, number)

    async def asend_signal(self, number: int) -> None:
        """The async twin of `send_signal`."""
        await self._ado(processes.send_signal, self._id, number)

    def write(self, data: str | bytes) -> None:
        """Send these bytes, or this text as UTF-8, to its input: in order, and exactly once.

        As with a pipe, this waits while the process leaves more than 64 KiB unread.

        Raises:
            BrokenPipeError: It has ended, or its input is closed.
            ConfigError: It was spawned with neither `stdin` nor `pty`.
        """
        self._do(processes.write, self._id, data)

    async def awrite(self, data: str | bytes) -> None:
        """The async twin of `write`."""
        await self._ado(processes.write, self._id, data)

    def close_stdin(self) -> None:
        """End its input. On a terminal, this types Ctrl-D. Safe to repeat."""
        self._do(processes.close_stdin, self._id)

    async def aclose_stdin(self) -> None:
        """The async twin of `close_stdin`."""
        await self._ado(processes.close_stdin, self._id)

    def resize(self, rows: int, cols: int) -> None:
        """Change the size of its terminal. Raises `ConfigError` if it has none."""
        self._do(processes.resize, self._id, rows, cols)

    async def aresize(self, rows: int, cols: int) -> None:
        """The async twin of `resize`."""
        await self._ado(processes.resize, self._id, rows, cols)

    def read(self, timeout: float | None = 0, *, until: str | None = None) -> str:
        """The output that this handle's `read` has not yet returned, or `""` if there is none.

        It waits for some output, the process's end or the timeout, and gives 16 MiB or so at most.

        Args:
            timeout: Seconds. `None` means no limit.
            until: Wait for this text, such as a prompt, rather than for any output.
        """
        return self._do(processes.read, self._reader, timeout, until)

    async def aread(self, timeout: float | None = 0, *, until: str | None = None) -> str:
        """The async twin of `read`."""
        return await self._ado(processes.read, self._reader, timeout, until)

    def stream(self) -> Iterator[str]:
        """Both streams as text, from the start until it ends.

        The sandbox keeps the first 1 MiB and the last 4 MiB; a marker stands for what is gone.
        """
        reader = processes.Reader(self._id)
        while not reader.ended:
            drive(reader.fetch(self._blocking, math.inf))
            yield from reader.take()

    async def astream(self) -> AsyncIterator[str]:
        """The async twin of `stream`."""
        reader = processes.Reader(self._id)
        while not reader.ended:
            await reader.fetch(self._async, math.inf)
            for text in reader.take():
                yield text
