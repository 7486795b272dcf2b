"""`execute` and `run`."""

from __future__ import annotations

import dataclasses
import inspect
import os
import re
import time
import warnings
from collections.abc import Callable, Mapping, Sequence

from ..._errors import CommandError, ConfigError, OutputLimitError
from ..._provider.options import MAX_ARGUMENT_BYTES, check_user
from ..._results import ExecuteResponse, RunResult
from ..._wire.jobs import Status
from ..._wire.launching import Command, Watch
from ..._wire.runtime import Runtime
from ..._wire.scripts import to_bytes
from .. import arguments
from ..arguments import StrPath
from . import shells
from .output import LOST, LOST_MARKER, Excerpt, TextStream, Whole, too_much_output

TIMEOUT_CODE = 124
_LISTS_PROCESSES = re.compile(r"\b(?:pgrep|pkill|ps|top)\b|/cmdline")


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
    user: str | None = None,
    shell: str | None = None,
) -> ExecuteResponse:
    runtime = runtime.as_user(checked_user(user))
    prepared = prepare(runtime, arguments.text(command, "command"), timeout, cwd, env, stdin)
    if shell is not None:
        prepared = shells.within(runtime, shell, prepared, env or {}, saves=True)
    prepared = out_of_sight(prepared)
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
    user: str | None = None,
) -> RunResult:
    runtime = runtime.as_user(checked_user(user))
    prepared = out_of_sight(prepare(runtime, command_line(command), timeout, cwd, env, stdin))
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
    given = {**state.env, **arguments.variables(env)}
    if env:
        warn_of_unexpanded_path(env)
    return Command(
        line,
        cwd=None if cwd is None else arguments.path(cwd),
        # Python holds back what it prints into a pipe, and a timeout would lose that.
        env={"PYTHONUNBUFFERED": "1", **given},
        is_private=bool(given),
        stdin=b"" if stdin is None else arguments.content(stdin, "stdin"),
        timeout=min(state.timeout if timeout is None else arguments.seconds(timeout), 1e8) or None,
    )


def checked_user(user: str | int | None) -> str | None:
    if user is None:
        return None
    try:
        return check_user(str(user) if type(user) is int else arguments.text(user, "user"))
    except ValueError as error:
        raise ConfigError(f"Bad user {user!r}: {error}.") from None


def warn_of_unexpanded_path(env: Mapping[str, str]) -> None:
    if re.search(r"\$\{?PATH\b", env.get("PATH", "")):
        warnings.warn(
            "Values in env are literal, so $PATH in PATH is not expanded and programs may not be "
            "found. List every folder, or run `export PATH=FOLDER:$PATH` in sb.shell().",
            stacklevel=2,
        )


def out_of_sight(command: Command) -> Command:
    """Keeps a line that searches the processes, as `pgrep -f` does, from finding its own shell.

    Other lines stay an argument of `-c`, where the shell hands its process to their last program.
    """
    line = command.line
    if not isinstance(line, str) or not _LISTS_PROCESSES.search(line):
        return command
    if len(to_bytes(line)) > MAX_ARGUMENT_BYTES:  # It runs from a file already.
        return command
    env = {**command.env, "SANDPLUG_LINE": line}
    return dataclasses.replace(command, line='eval "unset SANDPLUG_LINE; $SANDPLUG_LINE"', env=env)


async def reset(runtime: Runtime, shell: str) -> None:
    await run(runtime, shells.forgetting(runtime, shell), check=True)


def _ending(status: Status) -> tuple[int, bool]:
    if status.reason == "timeout" or status.exit_code is None:
        return TIMEOUT_CODE, True
    return status.exit_code, False
