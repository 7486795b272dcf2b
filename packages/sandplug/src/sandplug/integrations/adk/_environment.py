"""An environment for ADK's own `EnvironmentToolset` and `SkillToolset`."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from google.adk import environment
from google.adk.agents.context import Context
from google.adk.environment import BaseEnvironment, ExecutionResult

from ... import ConfigError, Sandbox
from ._binding import REPLACED, Binding, Key, key_of


class SandplugEnvironment(BaseEnvironment):
    """A sandbox for each session, made at its first use and ended by `release` or its `ttl`.

    Calls without a context share one more sandbox, which `close` ends.

    Args:
        spec: A config string, as for `Sessions`.
        **options: As for `Sessions`.
    """

    def __init__(self, spec: str | None = None, **options: Any) -> None:
        if not hasattr(environment, "EnvironmentScope"):
            raise ConfigError(
                "SandplugEnvironment needs google-adk 2.17: an older one does not say whose call "
                "it makes, so all users would share one sandbox. Use SandplugToolset."
            )
        self._binding = Binding(spec, options)
        self._own_key: Key | None = None
        self._own_state: dict[str, str] = {}

    @property
    def working_dir(self) -> Path | None:
        """None: each session has its own. Without this, an older ADK never reaches `__init__`."""
        return None

    @property
    def scope(self) -> environment.EnvironmentScope:
        return environment.EnvironmentScope.SESSION

    async def execute(
        self, command: str, *, timeout: float | None = None, ctx: Context | None = None
    ) -> ExecutionResult:
        async with self._binding.alease(*self._whose(ctx)) as (sandbox, replaced):
            result = await sandbox.arun(command, timeout=timeout or 0)
        return ExecutionResult(
            exit_code=result.exit_code,
            stdout=result.stdout.decode(errors="replace"),
            stderr=(f"{REPLACED}\n" if replaced else "") + result.stderr.decode(errors="replace"),
            timed_out=result.timed_out,
        )

    async def read_file(self, path: Path, *, ctx: Context | None = None) -> bytes:
        async with self._for_files(ctx) as sandbox:
            return await sandbox.aread_bytes(path)

    async def write_file(
        self, path: Path, content: str | bytes, *, ctx: Context | None = None
    ) -> None:
        async with self._for_files(ctx) as sandbox:
            await sandbox.awrite(path, content)

    async def release(self, ctx: Context) -> None:
        """Destroy the sandbox of this context's session."""
        await self._binding.end(key_of(ctx.session), ctx.state)

    async def close(self) -> None:
        if self._own_key:
            await self._binding.end(self._own_key, self._own_state)

    @contextlib.asynccontextmanager
    async def _for_files(self, ctx: Context | None) -> AsyncIterator[Sandbox]:
        async with self._binding.alease(*self._whose(ctx), can_tell=False) as (sandbox, _):
            try:
                yield sandbox
            except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
                # ADK's EditFile tells the model of a ValueError, but ends the run on these.
                raise ValueError(f"{error.filename}: {error.strerror}") from error

    def _whose(self, ctx: Context | None) -> tuple[Key, Any]:
        if ctx is not None:
            return key_of(ctx.session), ctx.state
        self._own_key = self._own_key or (uuid.uuid4().hex,)
        return self._own_key, self._own_state
