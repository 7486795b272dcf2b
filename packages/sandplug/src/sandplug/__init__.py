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
    QuotaExceededError,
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
    FileChange,
    FileInfo,
    GrepMatch,
    Listing,
    Output,
    ReadResult,
    RunResult,
    SandboxInfo,
    Skill,
    SnapshotInfo,
)

__version__ = "0.2.0"

# The rest needs pydantic and anyio. A framework that only names the protocol pays for neither.
_HOMES = {
    "._lifecycle.opening": ("aopen_sandbox", "create_sandbox", "open_sandbox"),
    "._lifecycle.inventory": (
        "adelete_snapshot",
        "alist_sandboxes",
        "alist_snapshots",
        "areap",
        "delete_snapshot",
        "list_sandboxes",
        "list_snapshots",
        "reap",
    ),
    "._shell": ("Shell",),
    "._process": ("Process",),
    "._provider.capabilities": ("Capabilities",),
    "._sandbox": ("Sandbox", "SandboxContext"),
    "._sessions.pool": ("SandboxPool",),
    "._sessions.sessions": ("Sessions",),
    "._sessions.stores": ("FolderStore",),
}

if TYPE_CHECKING:
    from ._lifecycle.inventory import (
        adelete_snapshot,
        alist_sandboxes,
        alist_snapshots,
        areap,
        delete_snapshot,
        list_sandboxes,
        list_snapshots,
        reap,
    )
    from ._lifecycle.opening import aopen_sandbox, create_sandbox, open_sandbox
    from ._process import Process
    from ._provider.capabilities import Capabilities
    from ._sandbox import Sandbox, SandboxContext
    from ._sessions.pool import SandboxPool
    from ._sessions.sessions import Sessions
    from ._sessions.stores import FolderStore
    from ._shell import Shell
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(home, __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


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
    "FileChange",
    "FileInfo",
    "FolderStore",
    "GrepMatch",
    "Listing",
    "OutcomeUnknownError",
    "Output",
    "OutputLimitError",
    "Process",
    "ProviderError",
    "QuotaExceededError",
    "ReadResult",
    "RunResult",
    "Sandbox",
    "SandboxBackendProtocol",
    "SandboxBusyError",
    "SandboxContext",
    "SandboxError",
    "SandboxGoneError",
    "SandboxInfo",
    "SandboxPool",
    "Sessions",
    "SetupError",
    "Shell",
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
