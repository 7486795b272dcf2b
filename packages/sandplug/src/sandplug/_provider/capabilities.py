"""What a provider declares that it can do."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a provider can do beyond commands and files.

    Attributes:
        options: The common options that it honours. `workdir`, `env` and `timeout` always work,
            `ttl` goes with `expiry` and `snapshot` with `snapshot`. Others are refused.
        expiry: What ends a forgotten sandbox: a limit on its `lifetime`, or being `idle`.
        isolated: Commands cannot see the caller's files and processes.
        attach: Sandboxes can be listed, and attached to from another process.
        allow_list: `network` may be a list of hosts.
        shell: Commands and file operations work.
        native_fork: The service copies a sandbox itself. Without it, `fork` needs `snapshot`.
    """

    options: frozenset[str] = frozenset()
    expiry: Literal["lifetime", "idle"] | None = None
    isolated: bool = True
    attach: bool = True
    allow_list: bool = False
    shell: bool = True
    snapshot: bool = False
    endpoint: bool = False
    extend: bool = False
    pause: bool = False
    native_fork: bool = False
