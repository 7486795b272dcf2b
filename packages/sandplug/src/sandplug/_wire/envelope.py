"""Turns a call of a script's function into a shell command."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from . import library, scripts
from .ledger import Sweep
from .scripts import Word
from .state import SandboxState

_HEADER_ROOM = 1300  # For `shell.sh`, and the variables that differ between copies of a request.
_SWITCH_ROOM = 1900  # For `users.sh`.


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
        # A resident shell can be killed, even where the provider never loses a request.
        self.claims = call.changes and bool(state.residents or not state.limits.reliable)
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
        switch = _SWITCH_ROOM if state.switched_user else 0
        quotes = 0 if state.limits.exact and not switch else 3 * self.script.count("'") + switch
        workdir = 4 * len(scripts.to_bytes(state.workdir or ""))
        return state.command_bytes - len(self.script) - quotes - workdir - _HEADER_ROOM

    def command(self, skip: int) -> str:
        """One copy of the request, for `Connection.run`."""
        state = self.state
        header = scripts.assignments(self._header(skip, resident=False))
        if self.call.is_job and self.call.changes:
            header = scripts.KEEP_ENVIRONMENT + header
        body = self.script if self.sweep or self.is_staged else self._script(sweeping=False)
        if not (state.limits.exact or self.call.is_job or state.switched_user):
            # Outside the script, the payload is parsed once rather than twice.
            script = f"{header}source=$1\n{body}"
            return scripts.in_cheapest_shell(script, self.source, self.token)
        # In braces, so that a command that is cut short on the way does nothing at all.
        script = f"{{ {header}source={self.source}\n{body}\n}}"
        if state.limits.exact and not state.switched_user:
            return script
        return scripts.in_own_process(script, state.switched_user)

    def for_resident(self) -> tuple[list[tuple[str, str]], str]:
        """The functions that the request needs, and a line that runs it in a subshell."""
        first = "start_sweep" if self.sweep else ":"
        functions = library.needed_as_functions(self.call.script, self._called | {first})
        source, payload = self.source, self.call.payload
        if (
            source[0] == "="
            and payload
            and isinstance(payload, bytes)
            and scripts.is_plain(payload)
        ):
            source = "+" + scripts.quote_raw(payload).decode()  # No process list shows this one.
        settings = scripts.assignments(self._header(0, resident=True))[:-1]
        words = f"{settings} {self._variables[:-1]} source={source}; {functions[-1][0]}; {first}"
        line = f"({scripts.on_one_line(f'{words}; {self._words}')})"
        if self.stdin:
            return functions, f"echo {base64.b64encode(self.stdin).decode()} | base64 -d | {line}"
        return functions, f"{line} </dev/null"

    def _script(self, *, sweeping: bool) -> str:
        first = "start_sweep" if sweeping else ""
        functions = library.needed_for(self.call.script, self._called | {first})
        return f"{self._variables}{functions}{first}\n{self._words}"

    def _header(self, skip: int, *, resident: bool) -> dict[str, Word]:
        state, sweep = self.state, self.sweep
        return {
            "token": self.token,
            "workdir": state.workdir,
            "home": state.env.get("HOME"),
            # A command can open a resident's pipe through /proc and take bytes from a reply. Only a
            # frame with a length shows that. `local`, which is reliable, uses sockets instead.
            "raw": state.raw and (state.limits.reliable or not resident),
            "resident": resident,
            "guest": state.user,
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
