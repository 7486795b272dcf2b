"""Runs a user's command through the shell wrapper: started once, then polled to its end."""

from __future__ import annotations

import contextlib
import errno
import functools
import math
import os
import re
import time
from dataclasses import dataclass, field

from .._concurrency import threads
from .._concurrency.drivers import BLOCKING, drive
from .._errors import ConfigError, OutcomeUnknownError, ProviderError, UnsupportedError
from . import bridge, scripts
from .client import ScriptClient
from .envelope import Call
from .frames import Answer, malformed, number
from .launching import Command, Watch, job_script
from .taps import MOST_TYPED_BYTES, Taps

_KEPT_HEAD = 2**20
_LONGEST_WAIT = 50.0  # Proxies tend to drop a connection that is silent for a minute.
_LONGEST_TAP_WAIT = 2.0  # A cancelled wait goes on in its thread.
_STATE = re.compile(r"\bexit\.(\d{1,3})\b")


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

    async def start(self, command: Command, serial: int, wait: float, intake: str = "") -> Status:
        """`intake` is how the command takes further input, as `launch_job` names it."""
        script = job_script(command, self._watch, follows=wait > 0)
        words = ("start_job", command.cwd or ".", len(script), intake)
        call = self._call("start.sh", words, wait, None)
        call.variables = {**call.variables, "attended": wait > 0 and not self._watch.eager}
        call.allowance = wait or None
        call.payload, call.changes, call.serial = script + command.stdin, True, serial
        call.is_private = command.is_private
        answer = await self._client.send(call)
        if answer.error_name == "ESRCH":
            raise _vanished()
        self._refused = answer.code != 0 and answer.error_name != "ESTALE"
        if answer.error_name == "ENOTTY":
            raise UnsupportedError(
                "This provider has no terminal, and the image has neither `script` nor `python3` "
                "to make one. Add either, or use stdin=True."
            )
        answer.check(command.cwd or self._client.state.workdir or ".")
        return self._read(answer)

    async def poll(self, wait: float, deadline: float | None = None) -> Status:
        state, sink = self._client.state, self._watch.sinks.get("out")
        if sink and state.taps and self._name in state.taps:
            state.check_open()
            began = time.monotonic()
            seconds = max(min(wait, _LONGEST_TAP_WAIT), 0)
            read = functools.partial(state.taps.read, self._name, sink.size, seconds)
            if (data := await self._client.driver.call(read)) is not None:
                if data:
                    sink.feed(data)
                return Status()
            wait -= time.monotonic() - began
        return await self._ask(self._call("job.sh", ("poll_job",), wait, deadline))

    async def stop(self, reason: str, deadline: float | None = None) -> Status:
        return await self._ask(self._call("job.sh", ("stop_job", reason), 5, deadline))

    async def write(self, data: bytes) -> None:
        state = self._client.state
        if state.taps and self._name in state.taps and len(data) <= MOST_TYPED_BYTES:
            await self._type(state.taps, data)
        elif (folder := (await self._control("write_input", payload=data))[0]) and state.taps:
            state.taps.add(self._name, scripts.to_text(folder))

    async def close_input(self) -> None:
        await self._control("close_input")

    async def signal(self, name: str) -> None:
        await self._control("signal_job", name)

    async def resize(self, rows: int, cols: int) -> None:
        await self._control("resize_terminal", rows, cols)

    async def connect_terminal(self, size: tuple[int, int]) -> None:
        """Start the command of a job whose intake is `bridge`, on the provider's own terminal."""
        state = self._client.state
        assert state.abilities.streams
        folder = scripts.to_text((await self._control("locate_job"))[0])
        as_user = functools.partial(scripts.as_user, state.user)
        connect = functools.partial(bridge.connect, state.abilities.streams, as_user, folder, size)
        await self._client.driver.finish(connect)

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

    async def _type(self, taps: Taps, data: bytes) -> None:
        self._client.state.check_open()
        ledger = self._client.state.ledger
        serial, arrived = ledger.open(), False
        try:
            send = functools.partial(taps.type, self._name, ledger.client, serial, data)
            if not (arrived := await self._client.driver.call(send)):
                await self._control("write_input", payload=data, serial=serial)
        finally:
            ledger.settle(serial, claimed=not arrived)  # The relay removes its own claims.

    async def _cancel(self, serial: int) -> bool:
        call = self._call("start.sh", ("cancel_job", "cancel"), 0, None)
        call.changes, call.serial, call.seconds, call.allowance = True, serial, 5, 5
        with contextlib.suppress(Exception):  # The watchdog and the next sweep remain.
            await self._client.send(call)
            return True
        return False

    async def _ask(self, call: Call) -> Status:
        answer = await self._client.send(call)
        self._check(answer)
        return self._read(answer)

    async def _control(
        self, *words: scripts.Word, payload: bytes = b"", serial: int | None = None
    ) -> list[bytes]:
        call = Call("control.sh", words, {"name": self._name}, payload, changes=True, serial=serial)
        call.is_private = True  # What is typed may be a password.
        return self._check(await self._client.send(call))

    def _check(self, answer: Answer) -> list[bytes]:
        process_id = self._name.partition("/")[2]
        match answer.error_name:
            case "ESRCH":
                raise ProcessLookupError(f"The sandbox knows no process {process_id!r}.")
            case "EPIPE":
                raise BrokenPipeError(errno.EPIPE, f"Process {process_id} takes no more input")
            case "ENOINPUT":
                raise ConfigError("This process takes no input. Spawn it with stdin or pty set.")
            case "ENOTTY":
                raise ConfigError("This process has no terminal. Spawn it with pty=True.")
        return answer.check(self._name)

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
            status.out_of_memory = "out-of-memory" in state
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
    if not command.terminal:
        return await _spawn(client, command, "pipe" if command.interactive else "")
    try:
        # A terminal that is made in the sandbox lasts even if this client goes.
        return await _spawn(client, command, "terminal")
    except UnsupportedError:
        if not client.state.abilities.streams:
            raise
    return await _spawn(client, command, "bridge")


async def _spawn(client: ScriptClient, command: Command, intake: str) -> str:
    process_id = os.urandom(8).hex()
    job = ProcessHandle(client, spawned(process_id), Watch({}, head=_KEPT_HEAD, eager=True))
    ledger = client.state.ledger
    serial = ledger.open()
    try:
        await job.start(command, serial, 0, intake)
        if command.terminal and intake == "bridge":
            await job.connect_terminal(command.terminal)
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
