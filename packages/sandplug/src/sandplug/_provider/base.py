"""The class that a provider package registers."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from .._errors import UnsupportedError
from .._results import SandboxInfo, SnapshotInfo
from .capabilities import Capabilities
from .connection import Connection
from .options import Options

OptionsT = TypeVar("OptionsT", bound=Options)

MARK_LABEL = "sandplug-mark"
"""The label in `Launch.labels` that holds `Launch.mark`."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What the core asks of one `create`, beside the options.

    Attributes:
        mark: Unique to this creation; at most 63 of `a-z`, `0-9` and `-`. Store it with the
            sandbox in the very request that creates it, and return it from `list`: that is how
            lost replies, sessions and reaping find the sandbox. It suits as a name and as an
            idempotency key.
        labels: The user's labels and ours, the mark among them, for services that have labels.
        keep: The sandbox is meant to outlive this process.
    """

    mark: str
    labels: Mapping[str, str]
    keep: bool

    @staticmethod
    def is_mark(name: str) -> bool:
        """Whether a name is a mark, for what can carry one only as its name."""
        return bool(re.fullmatch(r"sp\d+-[0-9a-f]{16}-[kos][0-9a-f-]*", name))


class Provider(ABC, Generic[OptionsT]):
    """Creates and finds the sandboxes of one service. Methods block.

    The constructor does no I/O and imports no SDK. It raises `ConfigError` for options that
    cannot be honoured, and may narrow `capabilities` to suit the options.

    Attributes:
        name: The name in config strings, and of the entry point.
        options_model: The pydantic model of its options.
        capabilities: What it can do.
        ready_seconds: How long a new or resumed sandbox may take to answer its first command.
        works_at_exit: Its SDK still works while the interpreter shuts down. If not, a sandbox
            that is still open then is destroyed from a new process.
        emulator: `module:Class` of its emulator, for `sandplug emulate`.
        checks: `module:Class` of its `sandplug.testing.ProviderChecks`, for `sandplug check`.
    """

    name: ClassVar[str]
    options_model: ClassVar[type[Options]] = Options
    capabilities: Capabilities = Capabilities()
    ready_seconds: float = 120.0
    works_at_exit: ClassVar[bool] = True
    emulator: ClassVar[str | None] = None
    checks: ClassVar[str | None] = None

    def __init__(self, options: OptionsT) -> None:
        self.options = options

    @property
    def location(self) -> Mapping[str, str]:
        """The `Connection.location` of the sandboxes that `list` gives, for their uris."""
        return {}

    @abstractmethod
    def create(self, launch: Launch) -> Connection:
        """Start a sandbox. The core waits until it answers.

        If this raises, the core looks for the mark in `list`. After a retryable error it adopts
        what it finds or tries again; after any other it destroys what it finds.
        """

    @abstractmethod
    def attach(self, sandbox_id: str) -> Connection:
        """Connect to a sandbox, running or paused, or raise `SandboxGoneError`."""

    @abstractmethod
    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        """The sandboxes that have not ended, from every page. `state` is `paused` for those.

        `labels` may be used to narrow the query. The core filters by mark in any case.
        """

    def fork(self, sandbox_id: str, launch: Launch) -> Connection:
        """Goes with `Capabilities.native_fork`: `create`, from the files of a running sandbox."""
        raise UnsupportedError(f"The {self.name} provider cannot copy a sandbox.")

    def list_snapshots(self) -> Iterable[SnapshotInfo]:
        """Goes with `Capabilities.snapshot`."""
        raise UnsupportedError(f"The {self.name} provider has no snapshots.")

    def delete_snapshot(self, snapshot_id: str) -> None:
        """Goes with `Capabilities.snapshot`. One that is gone is no error."""
        raise UnsupportedError(f"The {self.name} provider has no snapshots.")

    def reap_resources(self, is_orphan: Callable[[str], bool]) -> None:
        """Delete what `create` makes beside a sandbox, such as a policy or a secret.

        `reap` calls this. `is_orphan(mark)` is true if that mark's owner has died and no
        sandbox has it. What a kept sandbox leaves must be judged by its age.
        """

    def diagnose(self) -> Iterable[tuple[bool, str]]:
        """Findings for `sandplug doctor`, as (works, text), without creating anything billed."""
        return ()

    def close(self) -> None:
        """Free clients. Called last, after `close` on each of its connections."""
