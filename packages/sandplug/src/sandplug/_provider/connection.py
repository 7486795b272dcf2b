"""A provider's handle on one sandbox."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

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
        any_user: `run` starts the command as `Request.user`, and `run_job` as `Job.user`.
        fast_streams: A write and a read on an open stream are quicker than `run`, so streams
            carry ordinary calls too.
        logs_commands: The service keeps each command and its output. The values of variables then
            travel only on stdin or through the file API, which it needs `SupportsTransfer` for.
        free_stdin: Stdin takes no further request, so all data travels on it.
    """

    command_bytes: int = 64 * 1024 - 64
    reply_bytes: int = 2**20
    call_seconds: float | None = None
    stdin_bytes: int = 0
    latency_seconds: float = 30.0
    exact: bool = False
    reliable: bool = False
    any_user: bool = False
    fast_streams: bool = False
    logs_commands: bool = False
    free_stdin: bool = False


@dataclass(frozen=True, kw_only=True)
class Request:
    """One shell command of the core's making. It is safe to send twice.

    Attributes:
        command: For any POSIX shell, in any folder.
        timeout: Seconds after which the core no longer waits for the reply.
        stdin: Empty unless `Limits.stdin_bytes` allows it. If empty, it is never read.
        interruptible: If false, it changes a file and should not be killed when its caller leaves.
        user: A name or uid, perhaps with `:group`. Always `None`, which means the sandbox's own
            user, unless `Limits.any_user` is set.
    """

    command: str = field(repr=False)
    timeout: float
    stdin: bytes = field(default=b"", repr=False)
    interruptible: bool = True
    user: str | None = None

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

    Declare each further ability by inheriting its protocol, such as `SupportsStreams`.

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
