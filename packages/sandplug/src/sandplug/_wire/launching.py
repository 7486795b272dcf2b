"""A user's command, and the script that starts it in the sandbox."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from .._provider.options import MAX_ARGUMENT_BYTES
from . import library, scripts

STREAM_WINDOW = 4 * 2**20  # What the sandbox holds for a reader that follows the output.
_SHELLS_OWN = ("UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS")  # bash refuses to export these.


class Sink(Protocol):
    """Takes one stream's bytes in order. `skip` stands for those that were not kept."""

    @property
    def size(self) -> int: ...

    def feed(self, data: bytes) -> None: ...

    def skip(self, count: int) -> None: ...


@dataclass(frozen=True)
class Command:
    """What to run, and how.

    Attributes:
        stdin: All of its input, unless it is `interactive`: then more is written later.
        terminal: The rows and columns of its terminal, if it has one.
        about: One line that is kept with a spawned command, for listings.
        is_private: It holds values of the user's variables.
    """

    line: str | tuple[str, ...]
    cwd: str | None
    env: Mapping[str, str]
    stdin: bytes = b""
    timeout: float | None = None
    interactive: bool = False
    terminal: tuple[int, int] | None = None
    about: str | None = None
    is_private: bool = False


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


def job_script(command: Command, watch: Watch, *, follows: bool) -> bytes:
    """The job's variables, `supervisor.sh`, and a function that becomes the command."""
    rows, cols = command.terminal or (None, None)
    variables: dict[str, scripts.Word] = {
        # The leading zero keeps the watchdog out of a search for the user's own "sleep 60".
        "timeout": command.timeout and f"0{command.timeout:.3f}",
        "merged": "err" not in watch.sinks,
        "strict": "err" in watch.sinks,
        "streaming": watch.eager and follows,
        "head": watch.head,
        "tail": max(watch.tail, STREAM_WINDOW if watch.eager else 0),
        "reads": 1 if command.interactive else 16,
        "rows": rows,
        "cols": cols,
        "about": command.about,
        "mark": os.urandom(12).hex(),
        "marker": os.urandom(8).hex(),  # `signal_job` finds it at the end of the first line.
    }
    settings = scripts.assignments(variables) + library.load("supervisor.sh")
    if command.interactive:
        settings += library.load("interactive.sh")
    if command.terminal:
        settings += scripts.assignments({"relay": library.source("terminal.py")})
    return b'%slaunch() {\n%s\n}\n"$@"\nexit\n' % (settings.encode(), _launch(command))


def _launch(command: Command) -> bytes:
    """The body of a function that gets the shell, the job's folder and perhaps setsid."""

    def word(text: str) -> bytes:
        return scripts.quote_raw(scripts.to_bytes(text))

    settings = {name: word(f"{name}={value}") for name, value in command.env.items()}
    reserved = [settings.pop(name) for name in _SHELLS_OWN if name in settings]
    run = b" ".join([b"exec $3 env", *reserved]) if reserved else b"exec $3"
    lines = [b"export " + setting for setting in settings.values()]
    if not isinstance(command.line, str):  # Through a shell, for its codes 126 and 127.
        lines.append(b" ".join([run, b"""/bin/sh -c 'exec "$@"' sh""", *map(word, command.line)]))
    elif len(line := word(command.line)) <= MAX_ARGUMENT_BYTES:
        lines.append(run + b' "$1" -c -- ' + line + b' "${1##*/}"')
    else:
        lines.insert(0, b"printf %s " + line + b' >"$2/command" || exit 126')
        lines.append(run + b""" "$1" -c '. "$0"' "$2/command\"""")
    return b"\n".join(lines)
