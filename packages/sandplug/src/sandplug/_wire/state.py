"""The state that a sandbox's blocking and async calls share."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Mapping
from typing import Protocol

from .._errors import SandboxGoneError, UnsupportedError
from .._provider.capabilities import Capabilities
from .._provider.connection import MAX_PIECE_BYTES, Connection
from .._provider.declarations import Abilities
from .._provider.options import MAX_ARGUMENT_BYTES
from .ledger import Ledger
from .pools import Pool
from .residents import Resident, resident_pool
from .taps import Taps

MAX_BODY_BYTES = 12 * 2**20  # No script prints more, base64 included.
_SMALLEST_WINDOW = 512


class Lease(Protocol):
    """A session's hold on the sandbox. `check` raises once it is lost; the others block."""

    def check(self) -> None: ...

    def suspend(self) -> None: ...

    def restore(self) -> None: ...

    def release(self) -> None: ...


class SandboxState:
    """A connection, the sandbox's settings, and what the client has learnt about the transport.

    Attributes:
        raw: Replies need neither base64 nor pages.
        user: Whom calls run as, if that is not the provider's own user.
        residents: Set once the sandbox is ready, if its streams are to carry calls.
        taps: Set with them.
        window: How many characters of a reply's body arrive whole.
    """

    def __init__(
        self,
        connection: Connection,
        capabilities: Capabilities,
        *,
        timeout: float,
        workdir: str | None = None,
        env: Mapping[str, str] | None = None,
        abilities: Abilities | None = None,
    ) -> None:
        self.connection = connection
        self.timeout = timeout
        self.workdir = workdir
        self.env = dict(env or {})
        self.closed = False
        self.lease: Lease | None = None
        self.capabilities = capabilities
        self.abilities = abilities or Abilities.of(connection)
        self.user: str | None = None
        self.residents: Pool[Resident] | None = None
        self.taps: Taps | None = None
        self._ledgers: dict[str | None, Ledger] = {}

        self.limits = limits = connection.limits
        self.command_bytes = min(limits.command_bytes, MAX_ARGUMENT_BYTES)
        self.raw = limits.exact and limits.reply_bytes >= MAX_BODY_BYTES
        self.window = _window_for(min(limits.reply_bytes, MAX_BODY_BYTES))

    @property
    def ledger(self) -> Ledger:
        # A forked child that kept its parent's numbers would be given its parent's results.
        first = next(iter(self._ledgers.copy().values()), None)
        if first and first.pid != os.getpid():
            self._ledgers.clear()
            first = None
        return self._ledgers.get(self.user) or self._ledgers.setdefault(self.user, Ledger(first))

    @property
    def switched_user(self) -> str | None:
        """The user that our own script has to switch to, since the provider cannot."""
        return None if self.limits.any_user else self.user

    @property
    def budget(self) -> int:
        """How many bytes a script may print and still fit one reply."""
        if self.raw:
            return MAX_PIECE_BYTES
        return min(max(self.window * 57 // 77 - 600, 64), MAX_PIECE_BYTES)

    def switch_to(self, user: str) -> None:
        """Run all further calls as this user. The provider's file API would not act as that one."""
        self.user, self.residents, self.taps = user, None, None
        self.abilities = dataclasses.replace(self.abilities, transfer=None)

    def for_user(self, user: str) -> SandboxState:
        """A view of this state for one operation that runs as another user."""
        view = copy.copy(self)
        view.switch_to(user)
        return view

    def use_streams(self) -> None:
        """From now on, send calls to resident shells, if the provider's streams are quick."""
        streams, limits = self.abilities.streams, self.limits
        if streams and limits.fast_streams and self.user == self.switched_user:
            self.residents = resident_pool(streams, self.user)
            self.taps = Taps(streams, self.user)

    def close(self) -> None:
        self.closed = True
        if self.residents and self.taps:
            self.residents.close()
            self.taps.close()

    def drop_idle_streams(self) -> None:
        if self.residents and self.taps:
            self.residents.drop_idle()
            self.taps.drop_idle()

    def narrow(self, arrived: int) -> bool:
        """Learn from a transport that clips replies without saying so."""
        window = max(_window_for(arrived * 9 // 10), _SMALLEST_WINDOW)
        if self.raw or window >= self.window or arrived < 900:
            return False
        self.window = window
        return True

    def check_open(self) -> None:
        if self.closed:
            raise SandboxGoneError(f"This handle on sandbox {self.connection.id} is closed.")
        if self.lease:
            self.lease.check()

    def check_shell(self) -> None:
        self.check_open()
        if not self.capabilities.shell:
            raise UnsupportedError("This sandbox has no shell: it offers run_code only.")


def _window_for(reply_bytes: int) -> int:
    """Leaves room for the frame, a banner, and a CR with each LF."""
    return max((reply_bytes - min(reply_bytes // 4, 2048)) * 76 // 78, _SMALLEST_WINDOW)
