"""A provider's handle on one sandbox, and the abilities that it may add."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from .._results import CodeResult, Endpoint, Skill

if TYPE_CHECKING:
    from .base import Capabilities

MAX_PIECE_BYTES = 4 * 2**20


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What one call of `Connection.run` can carry. The core chunks, stages or polls to fit.

    Attributes:
        command_bytes: The longest command. Commands are ASCII.
        reply_bytes: The longest output that arrives whole.
        call_seconds: How long a call may last, if the service has a limit.
        stdin_bytes: How much `Request.stdin` may hold; 0 if there is no stdin.
        latency_seconds: How long a call may take beyond its work before it counts as lost.
        exact: `run` starts `Request.argv` itself and returns the output's bytes unchanged.
        reliable: No request is ever lost or repeated, and `run` enforces its own timeout.
            Nothing that crosses a network is reliable.
    """

    command_bytes: int = 64 * 1024 - 64
    reply_bytes: int = 2**20
    call_seconds: float | None = None
    stdin_bytes: int = 0
    latency_seconds: float = 30.0
    exact: bool = False
    reliable: bool = False


@dataclass(frozen=True, kw_only=True)
class Request:
    """One shell command of the core's making. It is safe to send twice.

    Attributes:
        command: For any POSIX shell, in any folder.
        timeout: Seconds after which the core no longer waits for the reply.
        stdin: Empty unless `Limits.stdin_bytes` allows it. If empty, it is never read.
        interruptible: If false, it changes a file and should not be killed when its caller leaves.
    """

    command: str = field(repr=False)
    timeout: float
    stdin: bytes = field(default=b"", repr=False)
    interruptible: bool = True

    @property
    def argv(self) -> list[str]:
        """The command for services that take an argument list."""
        return ["/bin/sh", "-c", self.command]


@dataclass(frozen=True)
class Reply:
    """What a request printed. Standard error may be merged in or left out."""

    output: str | bytes = field(repr=False)


class Connection(ABC):
    """One sandbox. Methods block, and may be called from many threads at once.

    Raise `SandboxGoneError` once the sandbox is gone, `AuthError` for refused credentials, and
    `ProviderError` for the rest. From `run`, a retryable `ProviderError`, a `ConnectionError` or
    a `TimeoutError` makes the core ask again, so a provider needs no retries of its own. Any
    other `ProviderError` means that the request was refused.

    Attributes:
        id: Enough for `Provider.attach` to find the sandbox. Never a secret.
        limits: What one call can carry.
        workdir: The default working directory. `None` means wherever `run` starts.
        native: The vendor's own handle.
        paused: `attach` found it paused. The core then resumes it before use.
        location: Connection options as they were resolved, such as a region taken from the
            environment. They go into the uri.
    """

    id: str
    limits: Limits = Limits()
    workdir: str | None = None
    native: Any = None
    paused: bool = False
    location: Mapping[str, str] = MappingProxyType({})

    @abstractmethod
    def run(self, request: Request) -> Reply:
        """Run the command and return its output. Stop reading past `limits.reply_bytes`."""

    @abstractmethod
    def destroy(self) -> None:
        """End the sandbox and all that is billed for it. One that is gone is no error."""

    def close(self) -> None:  # noqa: B027
        """Free what this process holds. Called last, whether or not the sandbox was destroyed."""


@runtime_checkable
class SupportsAsync(Protocol):
    """Serves async callers without a thread. It must work on both asyncio and trio."""

    async def arun(self, request: Request) -> Reply: ...


@runtime_checkable
class SupportsTransfer(Protocol):
    """Moves large data through the service's file API, in pieces of at most 4 MiB.

    Paths are absolute and their folder exists. Errors are as for `Connection.run`.
    """

    def put_file(self, path: str, data: bytes) -> None: ...

    def get_file(self, path: str, limit: int) -> bytes:
        """The file's bytes. Stop reading past `limit`."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """A user's command, for providers that control processes themselves.

    Attributes:
        command: A line for bash (or `sh` where there is none), or an argument list.
        timeout: Seconds, or `None` for no limit.
        on_stderr: `None` means that both streams share one pipe and go to `on_stdout`.
    """

    command: str | tuple[str, ...] = field(repr=False)
    cwd: str | None
    env: Mapping[str, str] = field(repr=False)
    stdin: bytes = field(repr=False)
    timeout: float | None
    on_stdout: Callable[[bytes], None]
    on_stderr: Callable[[bytes], None] | None


@runtime_checkable
class SupportsJobs(Protocol):
    """Runs commands without the core's wrapper, and so takes over all of its guarantees.

    Both methods return the exit code, or `None` after a timeout. On a timeout, a cancellation
    or an error from a callback they kill all of the command's processes.
    """

    def run_job(self, job: Job) -> int | None: ...

    async def arun_job(self, job: Job) -> int | None: ...


@dataclass(frozen=True, kw_only=True)
class CodeRequest:
    """Code for a service's own interpreter. `files` go into its working directory first."""

    code: str = field(repr=False)
    language: str
    files: Mapping[str, bytes] = field(repr=False)
    timeout: float | None
    cwd: str | None
    env: Mapping[str, str] = field(repr=False)


@runtime_checkable
class SupportsCode(Protocol):
    """Has an interpreter of its own for `languages`. For others, the core starts one.

    `run_code` is called once: after a lost reply it raises `OutcomeUnknownError`.
    """

    @property
    def languages(self) -> frozenset[str]: ...

    def run_code(self, request: CodeRequest) -> CodeResult: ...


@runtime_checkable
class SupportsSkills(Protocol):
    """Has a catalog of skills. No directories means its default one."""

    def list_skills(self, directories: Sequence[str]) -> Sequence[Skill] | None:
        """`None` if this sandbox has no catalog after all; the core then scans for them."""


@runtime_checkable
class SupportsPreparation(Protocol):
    """Has work to do before first use. A sandbox that is only to be destroyed is spared it."""

    def prepare(self) -> Capabilities:
        """Wait until the sandbox can be used or resumed, and say what this very one can do."""


@runtime_checkable
class SupportsSettings(Protocol):
    """Keeps `workdir` and `env` outside the sandbox, so the core stores no record inside it.

    After `create` and `attach`, `Connection.workdir` exists and `env` is what was asked for.
    """

    @property
    def env(self) -> Mapping[str, str]: ...


@runtime_checkable
class SupportsSnapshot(Protocol):
    """Goes with `Capabilities.snapshot`."""

    def snapshot(self) -> str:
        """Save the files, and return an id for the `snapshot` option once it can be used."""


@runtime_checkable
class SupportsEndpoint(Protocol):
    """Goes with `Capabilities.endpoint`."""

    def endpoint(self, port: int) -> Endpoint: ...


@runtime_checkable
class SupportsExtend(Protocol):
    """Goes with `Capabilities.extend`."""

    def extend(self, ttl: float) -> None:
        """Make the sandbox end `ttl` seconds from now."""


@runtime_checkable
class SupportsPause(Protocol):
    """Goes with `Capabilities.pause`. Both methods wait for the change and are safe to repeat."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...
