"""How a container of ours is recognised, found and removed.

Its name and record are a stored format. Labels cannot change but a name can, so the name holds
the lifetime: `MARK.SECONDS`, counted from creation. The name also tells a sandbox from a container
that only inherited our labels through an image.
"""

from __future__ import annotations

import contextlib
import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from sandplug import ProviderError, SandboxGoneError, SandboxInfo
from sandplug.provider import MARK_LABEL

from . import _endings
from ._engine import Engine, EngineError, describe

RECORD_LABEL = "sandplug-docker"
_SETTINGS_LABEL = "sandplug-docker-settings"
_START_SECONDS = 300  # How long a container may take from creation to running.
_REMOVAL_SECONDS = 60


@dataclass(frozen=True)
class Record:
    """What attaching needs. `labels` names those that were asked for, as the image adds its own."""

    user: str
    workdir: str
    runtime: str
    labels: list[str]

    def as_label(self) -> dict[str, str]:
        return {RECORD_LABEL: json.dumps({"version": 1, **asdict(self)})}


@dataclass(frozen=True)
class Settings:
    """`options` are for a fork to inherit. `env` is the gateway's, and stays out of snapshots."""

    options: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    has_gateway: bool = False

    def as_label(self, mark: str) -> dict[str, str]:
        return {_SETTINGS_LABEL: json.dumps({"mark": mark, **asdict(self)})}

    @classmethod
    def of(cls, labels: Mapping[str, str], mark: str) -> Settings:
        """A container of version 0.1 has none, or only the one that its image came with."""
        stored = json.loads(labels.get(_SETTINGS_LABEL, "{}"))
        if "mark" not in stored or stored["mark"] != mark:
            return cls()
        return cls(stored["options"], stored["env"], stored["has_gateway"])


@dataclass(frozen=True)
class Container:
    id: str
    mark: str
    state: str
    created: float
    expires: float
    labels: Mapping[str, str]
    record: Record
    settings: Settings

    @property
    def is_alive(self) -> bool:
        return self.state in ("running", "paused")


def is_transparent(runtime: str) -> bool:
    """gVisor and Kata may keep a container's files and network where the engine misses them."""
    return runtime.rpartition("/")[2] in (
        "runc",
        "crun",
        "youki",
        "nvidia",
        "io.containerd.runc.v2",
    )


def name_for(mark: str, lifetime: float) -> str:
    return f"{mark}.{math.ceil(lifetime)}"


def find(engine: Engine, container_id: str) -> Container:
    """Raises `SandboxGoneError` unless it is a live sandbox."""
    container = found = reason = None
    # The engine would take any prefix of an id, and so perhaps another container.
    is_id = re.fullmatch(r"[0-9a-f]{12,64}", container_id)
    if is_id and (found := inspect(engine, container_id)):
        created = datetime.fromisoformat(found["Created"]).timestamp()
        state, labels = found["State"]["Status"], found["Config"]["Labels"]
        container = _recognise(found["Id"], found["Name"], state, created, labels)
    if container and _removed_if_overdue(engine, container):
        reason = "expired"
    elif container and container.is_alive:
        return container
    elif is_id and (container or not found):
        reason = _endings.reason_for(engine, container_id)
    raise SandboxGoneError(
        f"The engine at {engine.address.url} has no sandbox {container_id}: "
        f"{_endings.EXPLANATIONS[reason]}.",
        reason=reason,
    )


def listed(engine: Engine, labels: Mapping[str, str]) -> Iterator[SandboxInfo]:
    filters = {"label": [RECORD_LABEL, *(f"{name}={value}" for name, value in labels.items())]}
    for row in engine.call("GET", "/containers/json", all=1, filters=json.dumps(filters)):
        name = (row["Names"] or [""])[0]
        each = _recognise(row["Id"], name, row["State"], row["Created"], row["Labels"])
        if each and not _removed_if_overdue(engine, each) and each.is_alive:
            yield SandboxInfo(
                each.id, each.mark, each.state, each.created, each.expires, each.labels
            )


def inspect(engine: Engine, container: str) -> dict[str, Any] | None:
    return describe(engine, f"/containers/{container}")


def remove(engine: Engine, container: str) -> None:
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while True:
        try:
            engine.call("DELETE", f"/containers/{container}", force=1, v=1)
            return
        except EngineError as error:
            if error.status == 404:
                return
            # The engine's own removal of a container that has ended gets in the way of ours.
            if error.status not in (409, 500) or time.monotonic() > deadline:
                raise
        time.sleep(0.2)


def _recognise(
    full_id: str, name: str, state: str, created: float, labels: Mapping[str, str] | None
) -> Container | None:
    mark, _, lifetime = name.lstrip("/").rpartition(".")
    if not labels or labels.get(MARK_LABEL) != mark or not lifetime.isdecimal():
        return None
    try:
        stored = json.loads(labels[RECORD_LABEL])
        if stored["version"] != 1:
            return None
        record = Record(stored["user"], stored["workdir"], stored["runtime"], stored["labels"])
        asked = {name: labels[name] for name in record.labels}
        settings = Settings.of(labels, mark)
    except (ValueError, LookupError, TypeError):
        return None
    expires = created + int(lifetime)
    return Container(full_id[:12], mark, state, created, expires, asked, record, settings)


def _removed_if_overdue(engine: Engine, container: Container) -> bool:
    """A container that is paused, or never started, has no running timer to end it."""
    grace = 1 if container.state == "paused" else _START_SECONDS
    if container.state == "running" or engine.now() < container.expires + grace:
        return False
    with contextlib.suppress(ProviderError):  # The next look tries again.
        remove(engine, container.id)
    return True
