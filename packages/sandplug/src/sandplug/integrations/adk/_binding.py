"""Finds the sandbox of an ADK session."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import AsyncIterator
from typing import Any

from google.adk.sessions import Session

from ... import Sandbox, Sessions, create_sandbox
from ..._config.spec import parse, resolve
from ..._sandbox import SandboxContext
from ..tools import _instructions

REPLACED = "[The earlier sandbox has ended, with its files and variables. This ran in a new one.]"
_PATIENCE_SECONDS = 3700  # Longer than the longest call that a model can ask for.
_OF_SESSIONS = inspect.signature(Sessions).parameters.keys()

Key = tuple[str, ...]


def key_of(session: Session) -> Key:
    return session.app_name, session.user_id, session.id


class Binding:
    """Holds only settings, so that an agent can be pickled for deployment.

    A lease lasts for one call. ADK makes calls in parallel, and these take turns. A uri in
    place of a spec gives every session that one sandbox, which is not ours to end.

    ADK saves only the state that a tool call changes. Any other caller must pass a copy: a tool
    call that found the sandbox on record already would change nothing, so it would never be saved.
    """

    def __init__(self, spec: str | None, options: dict[str, Any]) -> None:
        self._spec = spec
        self._options = {"namespace": "adk", "on_gone": "replace", **options}
        self._uri = spec if spec and parse(spec)[1] else None
        if self._uri:
            self._options = options
            resolve(spec, options)  # Each of these refuses a bad spec now.
        else:
            self._sessions({})

    def instructions(self) -> str:
        """What can be said of a session's sandbox before it exists."""
        options = {name: value for name, value in self._options.items() if name not in _OF_SESSIONS}
        return _instructions.of_spec(self._spec, options)

    def lease(self, key: Key, state: Any) -> SandboxContext:
        if self._uri:
            return create_sandbox(self._uri, **self._options)
        return self._sessions(state).lease(*key, wait=_PATIENCE_SECONDS)

    @contextlib.asynccontextmanager
    async def alease(
        self, key: Key, state: Any, *, can_tell: bool = True
    ) -> AsyncIterator[tuple[Sandbox, bool]]:
        """The sandbox, and whether it replaces one that the session had.

        Unless the caller can tell the model of that, the next lease reports it again.
        """
        record = _Record(state, can_tell)
        async with self.lease(key, record) as sandbox:
            yield sandbox, record.replaced

    async def end(self, key: Key, state: Any) -> None:
        if not self._uri:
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
