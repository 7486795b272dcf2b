"""The `sandplug` sandbox type of Inspect AI: `Task(sandbox=("sandplug", spec))`."""

from __future__ import annotations

import contextlib
import errno
import os
import shlex
from collections.abc import Iterator
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from .. import (
    ConfigError,
    OutcomeUnknownError,
    OutputLimitError,
    Sandbox,
    SandboxGoneError,
    UnsupportedError,
    aopen_sandbox,
)
from ._users import read_as, write_as

__all__ = ["SandplugEnvironment"]


@sandboxenv(name="sandplug")
class SandplugEnvironment(SandboxEnvironment):
    """One sandbox for each sample. `sandbox().as_type(SandplugEnvironment).sandbox` is it."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, str | None):
            raise ConfigError("The sandplug sandbox takes a config string, such as 'docker'.")
        if config and os.path.isabs(config):
            # Inspect makes a path of "docker" when the task has a folder of that name.
            config = os.path.basename(config)
        return {"default": cls(await aopen_sandbox(config))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).sandbox.aclose()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """`timeout_retry` has no effect: a command never runs twice."""
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        with _translated(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, user):
            try:
                result = await self.sandbox.arun(
                    cmd,
                    stdin=input,
                    cwd=cwd,
                    env=env,
                    user=user or None,
                    timeout=timeout or 0,
                    max_output=2 * limit,
                )
            except UnsupportedError as error:
                if f"has no user {user}" not in str(error):
                    raise
                return ExecResult(False, 125, "", f"{error}\n")  # As from Inspect's own Docker.
        # Inspect lets a provider keep only the end of a long stream.
        stdout, stderr = (
            stream[-limit:].decode(errors="replace") for stream in (result.stdout, result.stderr)
        )
        if result.timed_out:
            message = f"The command timed out after {timeout} seconds."
            raise SandboxTimeoutError(message, stdout + stderr, reason="command")
        if result.exit_code == 126 and f"{cmd[0]}: Permission denied" in stderr:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(result.exit_code == 0, result.exit_code, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _translated(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, user):
            if user:
                await write_as(self.sandbox, file, contents, user)
            else:
                await self.sandbox.awrite(file, contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _translated(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, user):
            if user:
                data = await read_as(self.sandbox, file, user, limit)
            elif (info := await self.sandbox.astat(file)).size > limit and not info.is_dir:
                raise OutputLimitError(f"{file} has {info.size} bytes.")
            else:
                data = await self.sandbox.aread_bytes(file)
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        """The command that opens a terminal in this sample's sandbox."""
        if not self.sandbox.capabilities.attach:
            raise NotImplementedError(f"A {self.sandbox.provider} sandbox cannot be attached to.")
        words = ["sandplug", "shell", "-s", self.sandbox.uri, *(["--user", user] if user else [])]
        return SandboxConnection(type="sandplug", command=shlex.join(words))


@contextlib.contextmanager
def _translated(limit: str, user: str | None) -> Iterator[None]:
    try:
        yield
    except OutputLimitError as error:
        raise OutputLimitExceededError(limit, None) from error
    except OutcomeUnknownError as error:
        raise SandboxTimeoutError(str(error), reason="no_response") from error
    except SandboxGoneError as error:
        raise SandboxUnavailableError(str(error)) from error
    except UnsupportedError as error:
        if not user:
            raise
        raise SandboxUserUnsupportedError(str(error)) from error
