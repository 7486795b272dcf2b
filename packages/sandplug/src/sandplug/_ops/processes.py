"""Background processes."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence

from .._drivers import ASYNC, BLOCKING, drive
from .._errors import ConfigError
from .._wire.channel import Channel
from .._wire.jobs import RemoteJob, Status, Watch
from .._wire.link import Link
from . import arguments, commands
from .arguments import StrPath
from .output import LOST_MARKER, TextStream

_KEPT_HEAD = 2**20


class Process:
    """A command that runs in the background until it ends, is killed or its sandbox ends.

    Methods raise `ProcessLookupError` once the sandbox has forgotten it, a day after its end.
    """

    def __init__(self, channel: Channel, process_id: str) -> None:
        self._id = process_id
        self._blocking = Link(channel, BLOCKING)
        self._async = Link(channel, ASYNC)

    def __repr__(self) -> str:
        return f"<Process {self._id}>"

    @property
    def id(self) -> str:
        """Finds the process again through `Sandbox.process`, from any client."""
        return self._id

    def poll(self) -> int | None:
        """The exit code, or `None` while it runs."""
        return drive(self._job(self._blocking).poll(0)).exit_code

    async def apoll(self) -> int | None:
        return (await self._job(self._async).poll(0)).exit_code

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the exit code. After `timeout` seconds, raise `TimeoutError` and let it run."""
        return drive(self._wait(self._blocking, timeout))

    async def await_(self, timeout: float | None = None) -> int:
        """The async twin of `wait`, whose regular name would be a keyword."""
        return await self._wait(self._async, timeout)

    def kill(self) -> None:
        """Kill it and all that it started. Safe to repeat."""
        drive(self._job(self._blocking).stop("kill"))

    async def akill(self) -> None:
        await self._job(self._async).stop("kill")

    def stream(self) -> Iterator[str]:
        """Both streams as text, from the start until it ends.

        The sandbox keeps the first 1 MiB and the last 4 MiB; a marker stands for what is gone.
        """
        reader = _Reader(self._blocking, self._id)
        while not reader.ended:
            yield from drive(reader.read())

    async def astream(self) -> AsyncIterator[str]:
        reader = _Reader(self._async, self._id)
        while not reader.ended:
            for text in await reader.read():
                yield text

    def _job(self, link: Link) -> RemoteJob:
        return RemoteJob(link, _folder(self._id), Watch({}))

    async def _wait(self, link: Link, timeout: float | None) -> int:
        due = time.monotonic() + (math.inf if timeout is None else arguments.seconds(timeout))
        job, deadline = self._job(link), due + link.channel.limits.latency_seconds
        while (code := (await job.poll(due - time.monotonic(), deadline)).exit_code) is None:
            if time.monotonic() >= due:
                raise TimeoutError(f"Process {self._id} is still running after {timeout} s.")
        return code


class _Reader:
    def __init__(self, link: Link, process_id: str) -> None:
        self.ended = False
        self._texts: list[str] = []
        self._stream = TextStream(self._texts.append)
        self._job = RemoteJob(link, _folder(process_id), Watch({"out": self._stream}, eager=True))

    async def read(self) -> list[str]:
        status: Status = await self._job.poll(math.inf)
        if status.exit_code is not None and not status.has_more:
            self._stream.flush()
            self.ended = True
            if status.lost_output:
                self._texts.append(LOST_MARKER)
        texts = self._texts.copy()
        self._texts.clear()
        return texts


async def spawn(
    link: Link,
    command: str | Sequence[StrPath],
    *,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
) -> Process:
    """Start a shell line or an argument list in the background, with no timeout."""
    prepared = commands.prepare(link, commands.command_line(command), 0, cwd, env, None)
    process_id = os.urandom(8).hex()
    job = RemoteJob(link, _folder(process_id), Watch({}, head=_KEPT_HEAD, eager=True))
    ledger = link.channel.ledger
    serial = ledger.open()
    try:
        await job.start(prepared, serial, wait=0)
    except BaseException as error:
        # The caller will never have the id, so nobody could end the process later.
        await job.abandon(serial, error)
        raise
    finally:
        ledger.settle(serial, claimed=True)
        ledger.discard(serial, large=False)
    return Process(link.channel, process_id)


async def process(link: Link, process_id: str) -> Process:
    """Find a spawned process by its id, or raise `ProcessLookupError`."""
    if not isinstance(process_id, str):
        raise ConfigError("A process id is the text in Process.id, not a pid.")
    if not re.fullmatch(r"[0-9a-f]{16}", process_id):
        raise ProcessLookupError(f"The sandbox knows no process {process_id!r}.")
    await RemoteJob(link, _folder(process_id), Watch({})).poll(0)
    return Process(link.channel, process_id)


def _folder(process_id: str) -> str:
    return f"spawned/{process_id}"
