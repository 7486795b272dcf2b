"""The handle on a background process."""

from __future__ import annotations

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

    def __init__(self, state: SandboxState, subject: Subject, process_id: str) -> None:
        super().__init__(state, subject)
        self._id = process_id

    def __repr__(self) -> str:
        return f"<Process {self._id}>"

    @property
    def id(self) -> str:
        """Finds the process again through `Sandbox.process`, from any client."""
        return self._id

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

    def stream(self) -> Iterator[str]:
        """Both streams as text, from the start until it ends.

        The sandbox keeps the first 1 MiB and the last 4 MiB; a marker stands for what is gone.
        """
        reader = processes.Reader(self._id)
        while not reader.ended:
            yield from drive(reader.read(self._blocking))

    async def astream(self) -> AsyncIterator[str]:
        """The async twin of `stream`."""
        reader = processes.Reader(self._id)
        while not reader.ended:
            for text in await reader.read(self._async):
                yield text
