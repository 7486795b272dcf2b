"""Why a container has gone, from the engine's log of events, which is short."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from sandplug import SandboxError

from ._engine import Engine

EXPLANATIONS = {
    "expired": "it reached its ttl",
    "removed": "it was destroyed",
    "out-of-memory": "it ran out of memory",
    "failed": "its main process failed",
    None: "it has expired, was destroyed or never existed",
}
# timer.sh ends with 1 when its time is up, and removal kills it.
_BY_EXIT_CODE = {"1": "expired", "137": "removed"}
_LOOK_BACK_SECONDS = 86400


def reason_for(engine: Engine, container: str) -> str | None:
    """As for `SandboxGoneError.reason`."""
    with contextlib.suppress(SandboxError, ValueError, LookupError):
        events = {each["Action"]: each for each in _events(engine, container)}
        death = events.get("die") or events["died"]
        if "oom" in events and "kill" not in events and death["time"] - events["oom"]["time"] < 2:
            return "out-of-memory"
        about = death["Actor"]["Attributes"]
        return _BY_EXIT_CODE.get(about.get("exitCode") or about["containerExitCode"], "failed")
    return None


def _events(engine: Engine, container: str) -> list[dict[str, Any]]:
    now = engine.now()
    query = {
        "filters": json.dumps({"type": ["container"], "container": [container]}),
        "since": int(now - _LOOK_BACK_SECONDS),
    }
    # Docker waits for more unless it has an end. Given one that has passed, Podman reads nothing.
    query |= {"stream": "false"} if engine.is_podman else {"until": f"{now:.3f}"}
    with engine.open("GET", "/events", query=query, timeout=5) as lines:
        return [json.loads(line) for line in lines]
