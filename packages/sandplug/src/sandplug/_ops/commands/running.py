"""`execute` and `run`."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Mapping, Sequence

from ..._errors import CommandError, ConfigError, OutputLimitError
from ..._provider.options import MAX_ARGUMENT_BYTES
from ..._results import ExecuteResponse, RunResult
from ..._wire.jobs import Command, Status, Watch
from ..._wire.runtime import Runtime
from ..._wire.scripts import to_bytes
from .. import arguments
from ..arguments import StrPath
from .output import LOST, LOST_MARKER, Excerpt, TextStream, Whole, too_much_output

TIMEOUT_CODE = 124


async def execute(
    runtime: Runtime,
    command: str,
    *,
    timeout: float | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str | bytes | None = None,
    max_output: int = 2**20,
    on_output: Callable[[str], object] | None = None,
) -> ExecuteResponse:
    prepared = prepare(runtime, arguments.text(command, "command"), timeout, cwd, env, stdin)
    if on_output and (not callable(on_output) or inspect.iscoroutinefunction(on_output)):
        raise ConfigError("on_output must be a plain function that takes the text.")
    stream = TextStream(on_output) if on_output else None
    excerpt = Excerpt(arguments.count(max_output, "max_output", least=1), stream)
    watch = Watch({"out": excerpt}, excerpt.head_limit, excerpt.tail_limit or 1, eager=bool(stream))
    began = time.monotonic()
    status = await runtime.run(prepared, watch)
    excerpt.skip(status.sizes.get("out", 0) - excerpt.size)
    if stream:
        stream.flush()
    output, truncated = excerpt.render()
    if status.lost_output:
        output, truncated = output + LOST_MARKER, True
        if on_output:
            on_output(LOST_MARKER)
    code, timed_out = _ending(status)
    return ExecuteResponse(
        output, code, truncated, timed_out, time.monotonic() - began, status.out_of_memory
    )


async def run(
    runtime: Runtime,
    command: str | Sequence[StrPath],
    *,
    timeout: float | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str | bytes | None = None,
    max_output: int = 64 * 2**20,
    check: bool = False,
) -> RunResult:
    prepared = prepare(runtime, command_line(command), timeout, cwd, env, stdin)
    limit = arguments.count(max_output, "max_output", least=0)
    out, err = Whole(limit), Whole(limit)
    out.partner, err.partner = err, out
    began = time.monotonic()
    try:
        status = await runtime.run(prepared, Watch({"out": out, "err": err}, limit))
    finally:
        out.partner = err.partner = None  # So that the buffers go without a garbage collection.
    if status.reason == "limit" or sum(status.sizes.values()) > limit:
        raise too_much_output(limit)
    code, timed_out = _ending(status)
    if status.lost_output or sum(status.sizes.values()) > out.size + err.size:
        raise OutputLimitError(f"The command exited with code {code}, but {LOST}.")
    result = RunResult(
        out.value(), err.value(), code, timed_out, time.monotonic() - began, status.out_of_memory
    )
    if check and code:
        raise CommandError(result)
    return result


def command_line(command: str | Sequence[StrPath]) -> str | tuple[str, ...]:
    if isinstance(command, str | bytes) or not isinstance(command, Sequence):
        return arguments.text(command, "command")
    argv = tuple(
        arguments.text(os.fspath(word) if isinstance(word, os.PathLike) else word, "argument")
        for word in command
    )
    if not argv or not argv[0] or argv[0].startswith("-"):
        raise ConfigError("An argument list must start with the name of a program.")
    if max(len(to_bytes(word)) for word in argv) > 128 * 1024 - 1:
        raise ConfigError(
            f"Linux cannot pass an argument this long. Keep to {MAX_ARGUMENT_BYTES} bytes, "
            "or use stdin or a file."
        )
    return argv


def prepare(
    runtime: Runtime,
    line: str | tuple[str, ...],
    timeout: float | None,
    cwd: StrPath | None,
    env: Mapping[str, str] | None,
    stdin: str | bytes | None,
) -> Command:
    state = runtime.state
    state.check_shell()
    return Command(
        line,
        cwd=None if cwd is None else arguments.path(cwd),
        env={**state.env, **arguments.variables(env)},
        stdin=b"" if stdin is None else arguments.content(stdin, "stdin"),
        timeout=min(state.timeout if timeout is None else arguments.seconds(timeout), 1e8) or None,
    )


def _ending(status: Status) -> tuple[int, bool]:
    if status.reason == "timeout" or status.exit_code is None:
        return TIMEOUT_CODE, True
    return status.exit_code, False
