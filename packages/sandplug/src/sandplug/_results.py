"""The values that operations return."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class ExecuteResponse:
    """A command's result as a model should see it: both streams as one bounded text.

    `out_of_memory` means that the `memory` limit killed one of its processes, where that is known.
    """

    output: str
    exit_code: int
    truncated: bool = False
    timed_out: bool = False
    duration: float = 0.0
    out_of_memory: bool = False


@dataclass(frozen=True)
class RunResult:
    """A command's result as a program needs it: each stream complete and byte-exact."""

    stdout: bytes
    stderr: bytes
    exit_code: int
    timed_out: bool = False
    duration: float = 0.0
    out_of_memory: bool = False


@dataclass(frozen=True)
class Output:
    """One form of something that code showed, such as `image/png` or `text/html` in UTF-8."""

    mime: str
    data: bytes

    def __repr__(self) -> str:
        return f"<Output {self.mime}, {len(self.data)} bytes>"


@dataclass(frozen=True)
class CodeResult:
    """What `run_code` gives.

    `error` is an uncaught exception with its traceback, or a note on a timeout or crash; text on
    stderr alone is no failure. `files` holds those that the code made or changed, by their paths
    from the working directory. `state_lost` means that earlier variables are gone.

    `value` is the `repr` of a final expression. `outputs` holds figures, what `display()` was
    given, and the value's rich forms. `stale_modules` names the loaded modules whose files have
    changed since: their old code still runs.
    """

    stdout: str = ""
    stderr: str = ""
    error: str | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    timed_out: bool = False
    state_lost: bool = False
    value: str | None = None
    outputs: tuple[Output, ...] = ()
    stale_modules: tuple[str, ...] = ()


@dataclass(frozen=True)
class Skill:
    """A skill in the sandbox. `path` is that of its `SKILL.md`."""

    name: str
    description: str
    path: str


@dataclass(frozen=True)
class ReadResult:
    """One page of a text file.

    `next_offset` is `None` on the last page. `truncated` means that a line too long for a page
    was cut.
    """

    text: str
    total_lines: int
    next_offset: int | None
    truncated: bool
    encoding: str
    warning: str | None = None


@dataclass(frozen=True)
class FileInfo:
    """A file or folder. `modified` is in seconds since the epoch. Links show their target."""

    path: str
    is_dir: bool
    size: int
    modified: float


@dataclass(frozen=True)
class GrepMatch:
    """A matching line, without its line ending. `line` counts from 1.

    `before` and `after` are the `context` lines next to it, whether they match or not.
    """

    path: str
    line: int
    text: str
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileChange:
    """What a patch did to one file. One that was moved may have been edited too."""

    path: str
    action: Literal["added", "modified", "deleted", "moved"]
    moved_from: str | None = None


class Listing(list[T]):
    """A sorted list that knows when it is incomplete: then `warning` says why.

    `ignored` means that `gitignore=True` left out a match, or a folder other than `.git`.
    """

    ignored = False

    def __init__(self, items: Iterable[T] = (), warning: str | None = None) -> None:
        super().__init__(items)
        self.warning = warning

    @property
    def truncated(self) -> bool:
        return self.warning is not None


@dataclass(frozen=True)
class Endpoint:
    """How to reach a port. `url` and `headers` may hold secrets, so the repr hides them."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    expires: float | None = None


@dataclass(frozen=True)
class SandboxInfo:
    """A sandbox in a listing. Times are in seconds since the epoch.

    `mark` is sandplug's ownership record, and is `None` on a sandbox made by something else.
    Providers leave `uri` empty; the core fills it in.
    """

    id: str
    mark: str | None = None
    state: str = "running"
    created: float | None = None
    expires: float | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    uri: str = ""


@dataclass(frozen=True)
class SnapshotInfo:
    """A snapshot in a listing. `id` is the value for the `snapshot` option."""

    id: str
    created: float | None = None
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
