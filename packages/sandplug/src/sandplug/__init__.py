"""One way to run commands and work on files in any sandbox."""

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
from ._protocol import SandboxBackendProtocol
from ._provider.base import Capabilities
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
from ._sandbox import Sandbox
from ._sessions import Sessions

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
