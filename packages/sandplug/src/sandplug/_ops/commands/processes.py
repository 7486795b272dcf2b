"""Background processes: starting and finding them, their input, their output and their end.

A process's id is 16 hex digits. `@` and a user follow if it was spawned as another user.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import re
import shlex
import signal
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._errors import ConfigError, UnsupportedError
from ..._wire.frames import malformed
from ..._wire.jobs import ProcessHandle
from ..._wire.launching import Watch
from ..._wire.runtime import Runtime
from .. import arguments
from ..arguments import StrPath
from . import running, shells
from .output import LOST_MARKER, TextStream

_ID = re.compile(r"([0-9a-f]{16})(?:@([\w.@$:-]{1,129}))?", re.A)
_TITLE_CHARACTERS = 200
_MOST_READ_CHARACTERS = 16 * 2**20


class Spawned(NamedTuple):
    started: float
    id: str
    command: str


async def spawn(
    runtime: Runtime,
    command: str | Sequence[StrPath],
    *,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    user: str | None = None,
    stdin: bool = False,
    pty: bool | tuple[int, int] = False,
    shell: str | None = None,
) -> Spawned:
    if not isinstance(stdin, bool):
        raise ConfigError("For spawn, stdin is True or False. Send the input with Process.write.")
    terminal = _terminal_size(pty)
    line = running.command_line(command)
    title = (line if isinstance(line, str) else shlex.join(line))[:_TITLE_CHARACTERS]
    started, acting = time.time(), runtime.as_user(running.checked_user(user))
    prepared = running.prepare(acting, line, 0, cwd, env, None)
    prepared = dataclasses.replace(
        prepared,
        env={"TERM": "xterm-256color", **prepared.env} if terminal else prepared.env,
        interactive=stdin or bool(terminal),
        terminal=terminal,
        about=json.dumps([started, title, runtime.state.connection.id]),
    )
    if shell is not None:
        lent = {"TERM": prepared.env["TERM"], **(env or {})} if terminal else env or {}
        prepared = shells.within(acting, shell, prepared, lent, saves=False)
    suffix = ""
    if acting is not runtime:
        (await runtime.change("control.sh", "note_user", acting.state.user)).check("the user")
        suffix = f"@{acting.state.user}"
    return Spawned(started, await acting.spawn(running.out_of_sight(prepared)) + suffix, title)


async def process(runtime: Runtime, process_id: str) -> Spawned:
    if not isinstance(process_id, str):
        raise ConfigError("A process id is the text in Process.id, not a pid.")
    parts = _ID.fullmatch(process_id)
    if not parts or not (found := await _listed(runtime, parts[1], parts[2])):
        raise ProcessLookupError(f"The sandbox knows no process {process_id!r}.")
    return found[0]


async def processes(runtime: Runtime) -> list[Spawned]:
    return sorted(await _listed(runtime, "*", None))


async def poll(runtime: Runtime, process_id: str) -> int | None:
    return (await _handle(runtime, process_id).poll(0)).exit_code


async def wait(runtime: Runtime, process_id: str, timeout: float | None) -> int:
    due = _due(timeout)
    handle, deadline = _handle(runtime, process_id), due + runtime.state.limits.latency_seconds
    while (code := (await handle.poll(due - time.monotonic(), deadline)).exit_code) is None:
        if time.monotonic() >= due:
            raise TimeoutError(f"Process {process_id} is still running after {timeout} s.")
    return code


async def kill(runtime: Runtime, process_id: str) -> None:
    await _handle(runtime, process_id).stop("kill")


async def write(runtime: Runtime, process_id: str, data: str | bytes) -> None:
    await _handle(runtime, process_id).write(arguments.content(data, "input"))


async def close_stdin(runtime: Runtime, process_id: str) -> None:
    await _handle(runtime, process_id).close_input()


async def send_signal(runtime: Runtime, process_id: str, number: int) -> None:
    if arguments.count(number, "The signal", least=1) > 64:
        raise ConfigError(f"{number} is not a signal: the highest is 64.")
    # By name where there is one, since the caller's system may number it differently.
    name = number.name.removeprefix("SIG") if isinstance(number, signal.Signals) else str(number)
    await _handle(runtime, process_id).signal(name)


async def resize(runtime: Runtime, process_id: str, rows: int, cols: int) -> None:
    size = _terminal_size((rows, cols))
    assert size
    await _handle(runtime, process_id).resize(*size)


async def read(runtime: Runtime, reader: Reader, timeout: float | None, until: str | None) -> str:
    due = _due(timeout)
    wanted = "" if until is None else arguments.text(until, "text to wait for")
    overlap, searched, size = "", 0, 0
    while True:
        has_more = await reader.fetch(
            runtime, 0 if reader.texts and not searched else due - time.monotonic()
        )
        fresh = "".join(reader.texts[searched:])
        searched, size = len(reader.texts), size + len(fresh)
        found = bool(size) and wanted in overlap + fresh
        overlap = wanted if found else (overlap + fresh)[-len(wanted) :]
        is_over = found or time.monotonic() >= due
        if reader.ended or size > _MOST_READ_CHARACTERS or (is_over and not has_more):
            return "".join(reader.take())


class Reader:
    """Follows a process's output from its start. Text stays here until it is taken."""

    def __init__(self, process_id: str) -> None:
        self.ended = False
        self.texts: list[str] = []
        self._process_id = process_id
        self._stream = TextStream(self.texts.append)

    async def fetch(self, runtime: Runtime, wait: float) -> bool:
        """Wait that long for more text. True if a reply could not hold all that there is."""
        if self.ended:
            return False
        watch = Watch({"out": self._stream}, eager=True)
        status = await _handle(runtime, self._process_id, watch).poll(wait)
        if status.exit_code is not None and not status.has_more:
            self._stream.flush()
            self.ended = True
            if status.lost_output:
                self.texts.append(LOST_MARKER)
        return status.has_more

    def take(self) -> list[str]:
        taken = self.texts.copy()
        del self.texts[: len(taken)]
        return taken


def _handle(runtime: Runtime, process_id: str, watch: Watch | None = None) -> ProcessHandle:
    name, _, user = process_id.partition("@")
    return runtime.as_user(user or None).process(name, watch)


async def _listed(runtime: Runtime, pattern: str, user: str | None) -> list[Spawned]:
    answer = await runtime.as_user(user).look("control.sh", "list_jobs", pattern)
    found: list[Spawned] = []
    own_id = runtime.state.connection.id
    for line in answer.check("the processes")[0].decode(errors="replace").splitlines():
        name, _, about = line.partition(" ")
        if not user and _ID.fullmatch("0" * 16 + name):
            # A user is noted before its spawn, which fails if we cannot become that user.
            with contextlib.suppress(UnsupportedError):
                found += await _listed(runtime, pattern, name[1:])
        elif _ID.fullmatch(name):
            try:  # Version 0.1 stored none of these.
                started, command, owner = json.loads(about) if about else (0, "", own_id)
                each = Spawned(float(started), f"{name}@{user}" if user else name, str(command))
            except (ValueError, TypeError, RecursionError):
                raise malformed("a list of processes") from None
            # A snapshot brings its parent's records along, whose pids mean something else here.
            if owner == own_id or pattern != "*":
                found.append(each)
    return found


def _terminal_size(pty: object) -> tuple[int, int] | None:
    match pty:
        case False | None:
            return None
        case True:
            return 24, 80
        case (int(rows), int(cols)) if 0 < rows < 2**16 and 0 < cols < 2**16:
            return rows, cols
    raise ConfigError(f"A terminal's size is (rows, cols), each from 1 to 65535, not {pty!r}.")


def _due(timeout: float | None) -> float:
    return time.monotonic() + (math.inf if timeout is None else arguments.seconds(timeout))
