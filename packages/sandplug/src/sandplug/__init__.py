"""One way to run commands and work on files in any sandbox."""

import importlib
from typing import TYPE_CHECKING

from ._errors import (
    AuthError,
    BinaryFileError,
    CommandError,
    ConfigError,
    EditError,
    OutcomeUnknownError,
    OutputLimitError,
    ProviderError,
    SandboxBusyError,
    SandboxError,
    SandboxGoneError,
    SetupError,
    UnsupportedError,
)
from ._protocol import SandboxBackendProtocol
from ._results import (
    CodeResult,
    Endpoint,
    ExecuteResponse,
    FileInfo,
    GrepMatch,
    Listing,
    ReadResult,
    RunResult,
    SandboxInfo,
    Skill,
    SnapshotInfo,
)

# The rest needs pydantic and anyio. A framework that only names the protocol pays for neither.
if TYPE_CHECKING:
    from ._inventory import (
        adelete_snapshot,
        alist_sandboxes,
        alist_snapshots,
        areap,
        delete_snapshot,
        list_sandboxes,
        list_snapshots,
        reap,
    )
    from ._opening import aopen_sandbox, create_sandbox, open_sandbox
    from ._ops.processes import Process
    from ._pool import SandboxPool
    from ._provider.base import Capabilities
    from ._sandbox import Sandbox
    from ._sessions import Sessions
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in (
                "_opening",
                "_ops.processes",
                "_provider.base",
                "_inventory",
                "_sessions",
                "_pool",
            ):
                if value := getattr(importlib.import_module(f"{__name__}.{home}"), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AuthError",
    "BinaryFileError",
    "Capabilities",
    "CodeResult",
    "CommandError",
    "ConfigError",
    "EditError",
    "Endpoint",
    "ExecuteResponse",
    "FileInfo",
    "GrepMatch",
    "Listing",
    "OutcomeUnknownError",
    "OutputLimitError",
    "Process",
    "ProviderError",
    "ReadResult",
    "RunResult",
    "Sandbox",
    "SandboxBackendProtocol",
    "SandboxBusyError",
    "SandboxError",
    "SandboxGoneError",
    "SandboxInfo",
    "SandboxPool",
    "Sessions",
    "SetupError",
    "Skill",
    "SnapshotInfo",
    "UnsupportedError",
    "adelete_snapshot",
    "alist_sandboxes",
    "alist_snapshots",
    "aopen_sandbox",
    "areap",
    "create_sandbox",
    "delete_snapshot",
    "list_sandboxes",
    "list_snapshots",
    "open_sandbox",
    "reap",
]
