"""Finds the sandbox of an ADK session."""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

import anyio
from google.adk.sessions import Session

from ... import Sandbox, SandboxBusyError, Sessions

REPLACED = "[The earlier sandbox has ended, with its files and variables. This ran in a new one.]"
_PATIENCE_SECONDS = 3700  # Longer than the longest call that a model can ask for.
_PAUSE_SECONDS = 0.05

Key = tuple[str, ...]


def key_of(session: Session) -> Key:
    return session.app_name, session.user_id, session.id


class Binding:
    """Holds only settings, so that an agent can be pickled for deployment.

    A lease lasts for one call. ADK makes calls in parallel, and these take turns.

    ADK saves only the state that a tool call changes. Any other caller must pass a copy: a tool
    call that found the sandbox on record already would change nothing, so it would never be saved.
    """

    def __init__(self, spec: str | None, options: dict[str, Any]) -> None:
        self._spec = spec
        self._options = {"namespace": "adk", "on_gone": "replace", **options}
        self._sessions({})  # Refuses a bad spec now.

    @contextlib.contextmanager
    def lease(self, key: Key, state: Any) -> Iterator[Sandbox]:
        sessions, give_up = self._sessions(state), time.monotonic() + _PATIENCE_SECONDS
        with contextlib.ExitStack() as stack:
            while True:
                try:
                    sandbox = stack.enter_context(sessions.lease(*key))
                    break
                except SandboxBusyError:
                    if time.monotonic() > give_up:
                        raise
                time.sleep(_PAUSE_SECONDS)
            yield sandbox

    @contextlib.asynccontextmanager
    async def alease(
        self, key: Key, state: Any, *, can_tell: bool = True
    ) -> AsyncIterator[tuple[Sandbox, bool]]:
        """The sandbox, and whether it replaces one that the session had.

        Unless the caller can tell the model of that, the next lease reports it again.
        """
        record = _Record(state, can_tell)
        sessions, give_up = self._sessions(record), time.monotonic() + _PATIENCE_SECONDS
        async with contextlib.AsyncExitStack() as stack:
            while True:
                try:
                    sandbox = await stack.enter_async_context(sessions.lease(*key))
                    break
                except SandboxBusyError:
                    if time.monotonic() > give_up:
                        raise
                await anyio.sleep(_PAUSE_SECONDS)
            yield sandbox, record.replaced

    async def end(self, key: Key, state: Any) -> None:
        await self._sessions(state).aend(*key)

    def _sessions(self, store: Any) -> Sessions:
        return Sessions(self._spec, store=store, **self._options)


class _Record:
    """A session's state, which notices when the sandbox on record changes."""

    def __init__(self, state: Any, can_tell: bool) -> None:
        self.get, self._state, self._can_tell = state.get, state, can_tell
        self.replaced = False

    def __setitem__(self, name: str, value: str) -> None:
        self.replaced = bool(self.get(name))
        if self._can_tell or not self.replaced:
            self._state[name] = value
