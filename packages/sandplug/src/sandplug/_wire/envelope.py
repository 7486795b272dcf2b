"""Turns a call of a script's function into a shell command."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from . import library, scripts
from .ledger import Sweep
from .scripts import Word
from .state import SandboxState

_HEADER_ROOM = 1300  # For `shell.sh`, and the variables that differ between copies of a request.


@dataclass
class Call:
    """A function of a script in `sh/`, and its arguments.

    Attributes:
        reply: A `short` answer fits any reply, and a `long` one comes in pages. With `own`, the
            function frames its answer, and takes its claim if it `changes` something.
        sweeps: It may carry the removal of what earlier requests left.
        seconds: How long one copy may work. `None` means the sandbox's default timeout.
        deadline: When to stop asking. Without one, the call and each piece of its payload get
            `allowance` seconds, or else the sandbox's default timeout.
        changes: It must take effect at most once, and so carries a claim.
        is_job: It starts or waits for a user's command, and so needs a `$$` of its own.
        is_private: Its payload holds the values of variables, which no service's log may get.
        payload: Bytes that the script reads with `payload`. An iterable is read once.
        serial: The request's number, if the caller opened it and will discard its files.
    """

    script: str
    words: Sequence[Word]
    variables: Mapping[str, Word] = field(default_factory=dict)
    payload: bytes | Iterable[bytes] = b""
    reply: Literal["short", "long", "own"] = "short"
    sweeps: bool = True
    changes: bool = False
    is_job: bool = False
    is_private: bool = False
    seconds: float | None = None
    deadline: float | None = None
    allowance: float | None = None
    serial: int | None = None

    @property
    def command(self) -> Sequence[Word]:
        """The words, after the function that answers for them."""
        if self.reply == "own":
            return self.words
        if self.changes:
            return ("change", *self.words)
        return ("paged" if self.reply == "long" else "reply", *self.words)


class Envelope:
    """A call made ready to send, as often as it takes."""

    def __init__(self, state: SandboxState, call: Call, serial: int) -> None:
        self.state = state
        self.call = call
        self.serial = serial
        self.token = os.urandom(8).hex()
        self.claims = call.changes and not state.limits.reliable
        self._called = frozenset(library.functions(call.script).keys() & call.command)
        self._variables = scripts.assignments(call.variables)
        self._words = " ".join([scripts.quote(word) for word in call.command])
        self.script = self._script(sweeping=call.sweeps)
        self.is_staged = False
        self.source = "="
        self.length = 0
        self.stdin = b""
        self.sweep: Sweep | None = None
        self.has_files = False
        self.sent = 0

    @property
    def room(self) -> int:
        """How many characters the command has to spare. Below 0, the script does not fit."""
        state = self.state
        quotes = 0 if state.limits.exact else 3 * self.script.count("'")
        workdir = 4 * len(scripts.to_bytes(state.workdir or ""))
        return state.command_bytes - len(self.script) - quotes - workdir - _HEADER_ROOM

    def command(self, skip: int) -> str:
        header = self._header(skip)
        body = self.script if self.sweep or self.is_staged else self._script(sweeping=False)
        if not self.state.limits.exact and not self.call.is_job:
            # Outside the script, the payload is parsed once rather than twice.
            script = f"{header}source=$1\n{body}"
            return scripts.in_cheapest_shell(script, self.source, self.token)
        # In braces, so that a command that is cut short on the way does nothing at all.
        script = f"{{ {header}source={self.source}\n{body}\n}}"
        return script if self.state.limits.exact else scripts.in_own_process(script)

    def _script(self, *, sweeping: bool) -> str:
        first = "start_sweep" if sweeping else ""
        functions = library.needed_for(self.call.script, self._called | {first})
        return f"{self._variables}{functions}{first}\n{self._words}"

    def _header(self, skip: int) -> str:
        state, sweep = self.state, self.sweep
        header = scripts.assignments(
            {
                "token": self.token,
                "workdir": state.workdir,
                "raw": state.raw,
                "client": state.ledger.client,
                "serial": self.serial,
                "claim": self.claims and self.serial,
                "textual": None,
                "optional": None,
                "again": self.sent > 0,
                "known": state.ledger.has_claimed,
                "window": state.window,
                "budget": state.budget,
                "skip": skip,
                "floor": sweep.floor if sweep else None,
                "garbage": " ".join(map(str, sweep.garbage)) if sweep else None,
                "thorough": sweep.thorough if sweep else None,
                "length": self.length,
            }
        )
        starts_job = self.call.is_job and self.call.changes
        return scripts.KEEP_ENVIRONMENT + header if starts_job else header
