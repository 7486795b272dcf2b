"""Runs a user's command through the shell wrapper: started once, then polled to its end."""

from __future__ import annotations

import contextlib
import math
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from .._concurrency import threads
from .._concurrency.drivers import BLOCKING, drive
from .._errors import OutcomeUnknownError, ProviderError
from .._provider.options import MAX_ARGUMENT_BYTES
from . import library, scripts
from .client import ScriptClient
from .envelope import Call
from .frames import Answer, malformed, number

STREAM_WINDOW = 4 * 2**20  # What the sandbox holds for a reader that follows the output.
_KEPT_HEAD = 2**20
_LONGEST_WAIT = 50.0  # Proxies tend to drop a connection that is silent for a minute.
_SHELLS_OWN = ("UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS")  # bash refuses to export these.
_STATE = re.compile(r"\bexit\.(\d{1,3})\b")


class Sink(Protocol):
    """Takes one stream's bytes in order. `skip` stands for those that were not kept."""

    @property
    def size(self) -> int: ...

    def feed(self, data: bytes) -> None: ...

    def skip(self, count: int) -> None: ...


@dataclass(frozen=True)
class Command:
    line: str | tuple[str, ...]
    cwd: str | None
    env: Mapping[str, str]
    stdin: bytes = b""
    timeout: float | None = None


@dataclass
class Watch:
    """Which of a job's output is wanted, and where it goes.

    The first `head` and last `tail` bytes are wanted once it has ended or, if `eager`, all of it
    as it comes. A job with two sinks is stopped when a stream passes `head`.
    """

    sinks: Mapping[str, Sink]
    head: int = 0
    tail: int = 0
    eager: bool = False


@dataclass
class Status:
    exit_code: int | None = None
    reason: str | None = None
    lost_output: bool = False
    sizes: dict[str, int] = field(default_factory=dict)
    has_more: bool = False
    out_of_memory: bool = False


class ProcessHandle:
    """A job's folder in the sandbox. `name` is its path under the state folder."""

    def __init__(self, client: ScriptClient, name: str, watch: Watch) -> None:
        self._client = client
        self._name = name
        self._watch = watch
        self._refused = False
        limit = client.state.limits.call_seconds
        self._longest_wait = min(_LONGEST_WAIT, limit * 0.6) if limit else _LONGEST_WAIT

    async def start(self, command: Command, serial: int, wait: float) -> Status:
        script = _job_script(command, self._watch, follows=wait > 0)
        call = self._call("start.sh", ("start_job", command.cwd or ".", len(script)), wait, None)
        call.allowance = wait or None
        call.payload, call.changes, call.serial = script + command.stdin, True, serial
        call.is_private = bool(command.env.keys() - {"PYTHONUNBUFFERED"})
        answer = await self._client.send(call)
        if answer.error_name == "ESRCH":
            raise _vanished()
        self._refused = answer.code != 0 and answer.error_name != "ESTALE"
        answer.check(command.cwd or self._client.state.workdir or ".")
        return self._read(answer)

    async def poll(self, wait: float, deadline: float | None = None) -> Status:
        return await self._ask(self._call("job.sh", ("poll_job",), wait, deadline))

    async def stop(self, reason: str, deadline: float | None = None) -> Status:
        return await self._ask(self._call("job.sh", ("stop_job", reason), 5, deadline))

    async def abandon(self, serial: int, cause: BaseException) -> None:
        """Kill the job, or keep it from starting if its request has not arrived yet."""
        if self._refused:
            return
        client = self._client

        def cancel() -> bool:
            return drive(
                ProcessHandle(ScriptClient(client.state, BLOCKING), self._name, Watch({}))._cancel(
                    serial
                )
            )

        if isinstance(cause, OutcomeUnknownError | ProviderError):
            threads.submit(cancel)  # The transport is in trouble, so the caller does not wait.
            return
        with client.driver.shield():
            # In a thread, where a second Ctrl-C or cancellation cannot stop it.
            if not await client.driver.finish(cancel) and client.state.abilities.any_loop:
                await ProcessHandle(client, self._name, Watch({}))._cancel(serial)

    async def _cancel(self, serial: int) -> bool:
        call = self._call("start.sh", ("cancel_job", "cancel"), 0, None)
        call.changes, call.serial, call.seconds, call.allowance = True, serial, 5, 5
        with contextlib.suppress(Exception):  # The watchdog and the next sweep remain.
            await self._client.send(call)
            return True
        return False

    async def _ask(self, call: Call) -> Status:
        answer = await self._client.send(call)
        if answer.error_name == "ESRCH":
            raise ProcessLookupError(f"The sandbox knows no process {self._name.split('/')[1]!r}.")
        answer.check(self._name)
        return self._read(answer)

    def _call(
        self, script: str, words: tuple[scripts.Word, ...], wait: float, deadline: float | None
    ) -> Call:
        watch, wait = self._watch, max(min(wait, self._longest_wait), 0)
        patience = math.ceil(wait / (0.1 if watch.eager else 2))
        variables: dict[str, scripts.Word] = {
            "name": self._name,
            "patience": patience,
            "nap": f"{wait / (patience or 1) * (0.8 if watch.eager else 1):.3f}",
            "eager": watch.eager,
            "head": watch.head,
            "tail": watch.tail,
            **{
                name: watch.sinks[name].size if name in watch.sinks else 0
                for name in ("out", "err")
            },
        }
        return Call(
            script, words, variables, reply="own", is_job=True, seconds=wait + 1, deadline=deadline
        )

    def _read(self, answer: Answer) -> Status:
        state = answer.fields[0][:2000].decode(errors="replace")
        if state.startswith("dead"):
            raise _vanished()
        status = Status()
        progress = False
        for label, data in zip(answer.fields[1::2], answer.fields[2::2], strict=False):
            name, _, position = label.decode(errors="replace").partition(" ")
            offset, sink = number(position.encode()), self._watch.sinks.get(name)
            if name.endswith("-size"):
                status.sizes[name.removesuffix("-size")] = offset
            elif sink and offset >= sink.size and data:
                sink.skip(offset - sink.size)
                sink.feed(data)
                progress = True
        if state.startswith("finished"):
            code = _STATE.search(state)
            if not code:
                raise malformed("an exit code")
            status.exit_code = int(code[1])
            status.reason = next(
                (why for why in ("timeout", "limit") if f"why.{why}" in state), None
            )
            status.lost_output = "out-lost" in state or "err-lost" in state
            status.has_more = progress and any(
                sink.size < status.sizes.get(name, 0) for name, sink in self._watch.sinks.items()
            )
        return status


async def run(client: ScriptClient, command: Command, watch: Watch) -> Status:
    """Run a command to its end. If that is interrupted, the command is killed."""
    ledger = client.state.ledger
    serial = ledger.open()
    job = ProcessHandle(client, f"{ledger.client}/{serial}.job", watch)
    status = None
    try:
        status = await _follow(client, job, command, serial)
    except BaseException as error:
        await job.abandon(serial, error)
        raise
    finally:
        ledger.settle(serial, claimed=True)
        size = len(command.stdin) + (sum(status.sizes.values()) if status else math.inf)
        ledger.discard(serial, large=size > 64 * 1024)
    return status


async def spawn(client: ScriptClient, command: Command) -> str:
    """Start a command that outlives its caller, and return its id."""
    process_id = os.urandom(8).hex()
    job = ProcessHandle(client, spawned(process_id), Watch({}, head=_KEPT_HEAD, eager=True))
    ledger = client.state.ledger
    serial = ledger.open()
    try:
        await job.start(command, serial, wait=0)
    except BaseException as error:
        # The caller will never have the id, so nobody could end the process later.
        await job.abandon(serial, error)
        raise
    finally:
        ledger.settle(serial, claimed=True)
        ledger.discard(serial, large=False)
    return process_id


def spawned(process_id: str) -> str:
    """The folder of a spawned process, under the state folder."""
    return f"spawned/{process_id}"


async def _follow(
    client: ScriptClient, job: ProcessHandle, command: Command, serial: int
) -> Status:
    latency = client.state.limits.latency_seconds
    allowed = (command.timeout or math.inf) + 1
    staging = len(command.stdin) + len(command.line) > client.state.command_bytes // 2
    began = time.monotonic()
    status = await job.start(command, serial, allowed)
    client.state.ledger.settle(serial, claimed=False)
    due = (time.monotonic() if staging else began) + allowed
    try:
        while status.exit_code is None and (left := due - time.monotonic()) > 0:
            asked = time.monotonic()
            status = await job.poll(left, due + latency)
            if status.exit_code is None and time.monotonic() - asked < 0.02:
                await client.driver.sleep(0.02)
        # The sandbox's watchdog should have acted by now.
        for _ in range(3):
            if status.exit_code is None:
                status = await job.stop("timeout", time.monotonic() + 5 + latency)
        if status.exit_code is None:
            raise OutcomeUnknownError("The command is past its timeout and could not be stopped.")
        give_up = time.monotonic() + max(client.state.timeout, 600)
        while status.has_more:
            if time.monotonic() > give_up:
                raise ProviderError("its output did not end")
            status = await job.poll(0)
    except ProcessLookupError:
        raise _vanished() from None
    except ProviderError as error:
        raise OutcomeUnknownError(
            f"The command started, but its result did not come back: {error}"
        ) from error
    if status.exit_code is None:
        raise malformed("a status")
    return status


def _vanished() -> OutcomeUnknownError:
    return OutcomeUnknownError(
        "The command started, but what records its result was killed or removed inside the "
        "sandbox, which may be out of processes or memory."
    )


def _job_script(command: Command, watch: Watch, *, follows: bool) -> bytes:
    variables: dict[str, scripts.Word] = {
        # The leading zero keeps the watchdog out of a search for the user's own "sleep 60".
        "timeout": command.timeout and f"0{command.timeout:.3f}",
        "merged": "err" not in watch.sinks,
        "strict": "err" in watch.sinks,
        "streaming": watch.eager and follows,
        "head": watch.head,
        "tail": max(watch.tail, STREAM_WINDOW if watch.eager else 0),
        "mark": os.urandom(12).hex(),
        "marker": os.urandom(8).hex(),
    }
    settings = scripts.assignments(variables) + library.load("supervisor.sh")
    return b'%slaunch() {\n%s\n}\n"$@"\nexit\n' % (settings.encode(), _launch(command))


def _launch(command: Command) -> bytes:
    """The body of a function that gets the shell as $1 and the job's folder as $2."""

    def word(text: str) -> bytes:
        return scripts.quote_raw(scripts.to_bytes(text))

    settings = {name: word(f"{name}={value}") for name, value in command.env.items()}
    reserved = [settings.pop(name) for name in _SHELLS_OWN if name in settings]
    run = b" ".join([b"exec env", *reserved]) if reserved else b"exec"
    lines = [b"export " + setting for setting in settings.values()]
    if not isinstance(command.line, str):
        lines.append(b" ".join([run, *map(word, command.line)]))
    elif len(line := word(command.line)) <= MAX_ARGUMENT_BYTES:
        lines.append(run + b' "$1" -c -- ' + line + b' "${1##*/}"')
    else:
        lines.insert(0, b"printf %s " + line + b' >"$2/command" || exit 126')
        lines.append(run + b""" "$1" -c '. "$0"' "$2/command\"""")
    return b"\n".join(lines)
