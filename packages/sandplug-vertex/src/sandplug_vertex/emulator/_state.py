"""What the emulated service holds."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import dataclass, field

from sandplug.testing.emulation import Machine

from ._wire import Table, timestamp

ENGINES = "reasoningEngines"
SANDBOXES = "sandboxEnvironments"
TEMPLATES = "sandboxEnvironmentTemplates"
SNAPSHOTS = "sandboxEnvironmentSnapshots"


@dataclass(kw_only=True)
class Behaviour:
    """What a test may change.

    Attributes:
        operation_seconds: How long an operation is pending.
        template_lag_seconds: How much longer that of a template is, once it is active.
        unreachable_seconds: How long a sandbox that has begun to run takes no request.
        failing: Collections, and `pause`, `resume` and `delete`, whose operations fail.
        echoes_spec: Whether the record of a sandbox made from a template has a spec.
        lists_template_names: Whether templates have their display names in a listing.
        most_sandboxes: The quota.
        subprocesses: Whether Python code may start them.
        images: The shell command that stands for each container image. By default, a file
            server runs on each of the container's ports.
    """

    operation_seconds: float = 0.02
    template_lag_seconds: float = 540
    unreachable_seconds: float = 0.1
    shell_seconds: float = 600
    code_seconds: float = 300
    routing_token_seconds: float = 3600
    failing: set[str] = field(default_factory=set)
    forbidden_projects: set[str] = field(default_factory=set)
    echoes_spec: bool = True
    lists_template_names: bool = True
    most_sandboxes: int = 1000
    subprocesses: bool = True
    images: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class Record:
    """An engine, template, snapshot or sandbox.

    Attributes:
        fields: Those that were sent and are returned.
        passing: The state until `settles`, after which it is `settled`.
        variant: `shell`, `python`, `javascript`, `container` or `browser`.
        template: The fields of the template that it comes from.
    """

    name: str
    fields: Table
    created: float = field(default_factory=time.time)
    expires: float = math.inf
    passing: str = ""
    settled: str = ""
    settles: float = 0.0
    variant: str = ""
    template: Table = field(default_factory=dict)
    machine: Machine | None = None
    saved: str | None = None
    turn: threading.Lock = field(default_factory=threading.Lock)

    @property
    def collection(self) -> str:
        return self.name.split("/")[-2]

    @property
    def parent(self) -> str:
        return self.name.rsplit("/", 2)[0]

    @property
    def state(self) -> str:
        if time.time() < self.settles:
            return self.passing
        has_ended = self.machine and not self.machine.alive and self.settled != "TERMINATED"
        return "DELETED" if has_ended or time.time() > self.expires else self.settled

    def move(self, passing: str, settled: str, seconds: float) -> None:
        self.settles, self.passing, self.settled = time.time() + seconds, passing, settled

    def view(self) -> Table:
        view = {**self.fields, "name": self.name, "createTime": timestamp(self.created)}
        expires = self.machine.expires if self.machine else self.expires
        if self.passing == "DEPROVISIONING":  # A deletion does not change when it was due.
            expires = self.expires
        if expires < math.inf:
            view["expireTime"] = timestamp(expires)
        if self.collection in (SANDBOXES, TEMPLATES):
            view["state"] = f"STATE_{self.state}" if self.collection == SANDBOXES else self.state
        return view
