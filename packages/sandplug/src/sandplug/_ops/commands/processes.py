"""Background processes."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping, Sequence

from ..._errors import ConfigError
from ..._wire.jobs import Watch
from ..._wire.runtime import Runtime
from .. import arguments
from ..arguments import StrPath
from . import running
from .output import LOST_MARKER, TextStream


async def spawn(
    runtime: Runtime,
    command: str | Sequence[StrPath],
    *,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """The new process's id."""
    line = running.command_line(command)
    return await runtime.spawn(running.prepare(runtime, line, 0, cwd, env, None))


async def process(runtime: Runtime, process_id: str) -> str:
    """The same id, once the sandbox has shown that it knows it."""
    if not isinstance(process_id, str):
        raise ConfigError("A process id is the text in Process.id, not a pid.")
    if not re.fullmatch(r"[0-9a-f]{16}", process_id):
        raise ProcessLookupError(f"The sandbox knows no process {process_id!r}.")
    await poll(runtime, process_id)
    return process_id


async def poll(runtime: Runtime, process_id: str) -> int | None:
    return (await runtime.process(process_id).poll(0)).exit_code


async def wait(runtime: Runtime, process_id: str, timeout: float | None) -> int:
    due = time.monotonic() + (math.inf if timeout is None else arguments.seconds(timeout))
    handle, deadline = runtime.process(process_id), due + runtime.state.limits.latency_seconds
    while (code := (await handle.poll(due - time.monotonic(), deadline)).exit_code) is None:
        if time.monotonic() >= due:
            raise TimeoutError(f"Process {process_id} is still running after {timeout} s.")
    return code


async def kill(runtime: Runtime, process_id: str) -> None:
    await runtime.process(process_id).stop("kill")


class Reader:
    """Follows a process's output from its start."""

    def __init__(self, process_id: str) -> None:
        self.ended = False
        self._process_id = process_id
        self._texts: list[str] = []
        self._stream = TextStream(self._texts.append)

    async def read(self, runtime: Runtime) -> list[str]:
        handle = runtime.process(self._process_id, Watch({"out": self._stream}, eager=True))
        status = await handle.poll(math.inf)
        if status.exit_code is not None and not status.has_more:
            self._stream.flush()
            self.ended = True
            if status.lost_output:
                self._texts.append(LOST_MARKER)
        texts = self._texts.copy()
        self._texts.clear()
        return texts
