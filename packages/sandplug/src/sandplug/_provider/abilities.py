"""The abilities that a connection may add. It declares one by inheriting the protocol."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from .._results import CodeResult, Endpoint, Skill
from .capabilities import Capabilities
from .connection import Reply, Request


@runtime_checkable
class SupportsAsync(Protocol):
    """Serves async callers without a thread. It must work on both asyncio and trio."""

    async def arun(self, request: Request) -> Reply: ...


class SupportsAsyncio(Protocol):
    """As `SupportsAsync`, for an SDK that needs asyncio. On trio, `run` is called in a thread."""

    async def arun(self, request: Request) -> Reply: ...


class Stream(ABC):
    """A two-way byte stream to one process. One thread reads while another may write or close.

    Errors are as for `Connection.run`. After any but a timeout, the core closes the stream.
    """

    @abstractmethod
    def read(self, timeout: float | None) -> bytes:
        """Some of the process's standard output, unchanged, or `b""` at its end.

        Raises `TimeoutError` if nothing comes within `timeout` seconds, and stays usable then.
        """

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Send all of these bytes to its standard input, unchanged, in order and at most once."""

    @abstractmethod
    def close(self) -> None:
        """End its input, and wake a waiting `read` or `write`. Never blocks for long or raises.

        What the process has detached with `setsid` must live on.
        """

    def resize(self, rows: int, cols: int) -> None:  # noqa: B027
        """Change the size of its terminal, if it was opened with one."""


class SupportsStreams(Protocol):
    """Keeps a process open for input and output."""

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        """Start a program as `run` would: as the same user, with the same variables.

        Standard error is left out, unless `pty` gives the rows and columns of a terminal to run it
        in. Raise `UnsupportedError` for a kind of stream that this sandbox lacks. The input must
        also end when this process dies.
        """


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
        user: As `Request.user`.
        on_out_of_memory: Call this if the sandbox's memory limit killed one of its processes.
    """

    command: str | tuple[str, ...] = field(repr=False)
    cwd: str | None
    env: Mapping[str, str] = field(repr=False)
    stdin: bytes = field(repr=False)
    timeout: float | None
    on_stdout: Callable[[bytes], None]
    on_stderr: Callable[[bytes], None] | None
    user: str | None = None
    on_out_of_memory: Callable[[], None] = lambda: None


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
class SupportsCodeReset(Protocol):
    """Goes with `SupportsCode`. Without it, `Sandbox.reset_code` is refused."""

    def reset_code(self) -> None:
        """Forget all variables and loaded modules. The next result does not set `state_lost`."""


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


class SupportsSnapshotLabels(Protocol):
    """Stores labels with a snapshot, for `list_snapshots` to give back."""

    def labelled_snapshot(self, labels: Mapping[str, str]) -> str:
        """As `SupportsSnapshot.snapshot`."""


class SupportsRecordedOptions(Protocol):
    """Knows how the sandbox was created, so that a fork of an attached one is like it."""

    def recorded_options(self) -> Mapping[str, Any]:
        """Options such as `network`, `cpu` and `user`, from a record that commands cannot change.

        Without `network`, a fork gets none.
        """


class SupportsDeniedHosts(Protocol):
    """Knows which connections the `network` option has refused."""

    def denied_hosts(self) -> Sequence[str]:
        """Each once, oldest first, as the entry that would allow it: `host` or `host:port`."""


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
