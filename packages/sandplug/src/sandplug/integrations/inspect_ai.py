"""The `sandplug` sandbox type of Inspect AI: `Task(sandbox=("sandplug", spec))`."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from importlib import resources
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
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
    RunResult,
    Sandbox,
    SandboxGoneError,
    aopen_sandbox,
)

__all__ = ["SandplugEnvironment"]

_SYSTEM = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_FILE_ERRORS = (errno.EACCES, errno.ENOENT, errno.EISDIR, errno.ENOTDIR)
_WRITE = '[ -e "$0" ] || mkdir -p -- "$(dirname -- "$0")" && exec tee -- "$0" >/dev/null'


@sandboxenv(name="sandplug")
class SandplugEnvironment(SandboxEnvironment):
    """One sandbox for each sample. `sandbox().as_type(SandplugEnvironment).sandbox` is it."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._own_user: list[str] = []
        self._can_switch = False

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
        with _translated(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR):
            argv = cmd
            if user and await self._is_another(user):
                argv, env = _as_user(user, cmd, env or {}), None
            result = await self.sandbox.arun(
                argv, stdin=input, cwd=cwd, env=env, timeout=timeout or 0, max_output=2 * limit
            )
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
        with _translated(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR):
            if user and await self._is_another(user):
                argv = _as_user(user, ["/bin/sh", "-c", _WRITE, file], _SYSTEM)
                _check_file(await self.sandbox.arun(argv, stdin=contents), file)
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
        with _translated(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR):
            if user and await self._is_another(user):
                argv = _as_user(user, ["cat", "--", file], _SYSTEM)
                data = _check_file(await self.sandbox.arun(argv, max_output=limit), file)
            elif (info := await self.sandbox.astat(file)).size > limit and not info.is_dir:
                raise OutputLimitError(f"{file} has {info.size} bytes.")
            else:
                data = await self.sandbox.aread_bytes(file)
        return data.decode() if text else data

    async def _is_another(self, user: str) -> bool:
        """Whether a switch of user is needed. Raises if it is, and cannot be made."""
        if not self._own_user:
            asked = await self.sandbox.arun(["/bin/sh", "-c", "id -u; id -un"], env=_SYSTEM)
            self._own_user = asked.stdout.decode(errors="replace").split()
        if user in self._own_user:
            return False
        # Even root cannot switch in a container that has dropped its capabilities.
        if not self._can_switch and self._own_user[:1] == ["0"]:
            trial = await self.sandbox.arun(_as_user("0", ["true"], _SYSTEM))
            self._can_switch = trial.exit_code == 0
        if not self._can_switch:
            raise SandboxUserUnsupportedError(
                f"This {self.sandbox.provider} sandbox cannot act as {user!r}. That takes root "
                "with the SETUID and SETGID capabilities, and setpriv or su in the image."
            )
        return True


def _as_user(user: str, argv: list[str], env: dict[str, str]) -> list[str]:
    """The variables are set after the switch, so that root never runs with them."""
    script = resources.files(__package__).joinpath("as_user.sh").read_text()
    settings = [f"{name}={value}" for name, value in env.items()]
    # env would take a program with "=" in its name for one more setting.
    return [
        "/bin/sh",
        "-c",
        script,
        "sh",
        user,
        *settings,
        "/bin/sh",
        "-c",
        'exec "$@"',
        "sh",
        *argv,
    ]


def _check_file(result: RunResult, file: str) -> bytes:
    if result.timed_out:
        raise TimeoutError(f"Timed out on {file}.")
    if not result.exit_code:
        return result.stdout
    complaint = result.stderr.decode(errors="replace").strip()
    for number in _FILE_ERRORS:
        if complaint.endswith(os.strerror(number)):
            raise OSError(number, os.strerror(number), file)
    raise OSError(errno.EIO, complaint, file)


@contextlib.contextmanager
def _translated(limit: str) -> Iterator[None]:
    try:
        yield
    except OutputLimitError as error:
        raise OutputLimitExceededError(limit, None) from error
    except OutcomeUnknownError as error:
        raise SandboxTimeoutError(str(error), reason="no_response") from error
    except SandboxGoneError as error:
        raise SandboxUnavailableError(str(error)) from error
