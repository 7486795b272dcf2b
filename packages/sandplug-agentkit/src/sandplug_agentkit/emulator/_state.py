"""What the emulated service knows."""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from sandplug.testing.emulation import Machine, Machines

Json = dict[str, Any]

REGIONS = ("cn-beijing", "cn-shanghai", "ap-southeast-1")
TOOLS = {"t-code": "CodeEnv", "t-skill": "Skill", "t-aio": "All-in-one"}


@dataclass
class Quirks:
    """Behaviour that differs between images, or that AgentKit does not document.

    Attributes:
        ttl_from: What `SetSessionTtl` counts from.
        start_seconds: How long a Session is `Starting`. Its servers take as long again.
        create: `late` answers `ErrCreateSessionFail`, and the Session comes up all the same.
            After `broken` it never does, and after `failed` its status is `Failed`.
        error_status: The HTTP status of the control plane's errors, if always the same.
        snapshots: The Tools have `EnableSnapshot`.
        saved_status: What a snapshot's status turns into.
        storage: Where the Tools mount a bucket, if they do.
        most_sessions: The quota.
        most_shells: How many bash sessions may run a command at once.
        bash: The image has `/v1/bash`.
        late_output: The poll that first reports a command's end lacks the last of its output.
        skills_route: The image has `GET /v1/skills`.
        api_key: What the sandboxes want as `X-API-Key`.
        agent: `old` speaks another version of the protocol, and `none` is an image without one.
        streaming: The A2A agent offers `message/stream`.
        events_per_stream: An event stream is cut in the middle of the event after this many.
    """

    ttl_from: Literal["now", "creation"] = "now"
    start_seconds: float = 0.05
    create: Literal["ok", "late", "broken", "failed"] = "ok"
    error_status: int | None = None
    snapshots: bool = True
    saved_status: str = "Ready"
    storage: str | None = None
    most_sessions: int = 1000
    most_shells: int = 50
    bash: bool = True
    late_output: bool = True
    skills_route: bool = True
    api_key: str | None = None
    agent: Literal["current", "old", "none"] = "current"
    streaming: bool = True
    events_per_stream: int | None = None


@dataclass
class Session:
    """`servers` holds what the servers inside it keep in memory."""

    machine: Machine
    tool_id: str
    region: str
    name: str
    ready_at: float
    serving_at: float
    listed_at: float = 0.0
    halted: str | None = None
    mounts: list[Json] = field(default_factory=list)
    was_due: float | None = None  # When it would have expired, once it is deleted.
    instance: str = field(default_factory=lambda: f"vefaas-{secrets.token_hex(8)}")
    token: str = field(default_factory=lambda: f"{secrets.token_urlsafe(24)}+/=", repr=False)
    servers: dict[type, Any] = field(default_factory=dict)

    @property
    def status(self) -> str:
        if not self.machine.alive:
            return "Terminating" if time.time() < self.machine.expires + 1 else "Terminated"
        return self.halted or ("Ready" if time.time() >= self.ready_at else "Starting")


@dataclass(frozen=True)
class Submission:
    """A task that an agent has started."""

    sandbox_id: str
    text: str
    conversation: str
    headers: dict[str, str] = field(repr=False)
    metadata: Json = field(default_factory=dict)


@dataclass
class Cloud:
    machines: Machines
    quirks: Quirks = field(default_factory=Quirks)
    sessions: dict[str, Session] = field(default_factory=dict)
    submissions: list[Submission] = field(default_factory=list)
