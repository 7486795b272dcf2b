"""The emulated control plane. Its actions block."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any
from urllib.parse import urlencode

from sandplug.testing.emulation.rebooting import reboot

from ._signatures import Refusal
from ._state import REGIONS, TOOLS, Cloud, Json, Session

_ZONE = timezone(timedelta(hours=8))
_LATE_SECONDS = 2.5


class Actions:
    """One request's view of the cloud. Each public method is an action, in snake case."""

    def __init__(
        self, cloud: Cloud, snapshots: dict[str, Json], url: str, region: str, page_size: int
    ) -> None:
        self._cloud, self._quirks = cloud, cloud.quirks
        self._snapshots = snapshots
        self._url, self._region, self._page_size = url, region, page_size

    def __call__(self, action: str, body: Json) -> Json:
        method = getattr(self, re.sub(r"\B([A-Z])", r"_\1", action).lower(), None)
        if not method or not re.fullmatch(r"[A-Z][A-Za-z]+", action):
            raise Refusal(404, "InvalidActionOrVersion", f"There is no action {action}.")
        try:
            if body["ToolId"] not in TOOLS or self._region not in REGIONS:
                raise _not_found("Tool")
            result: Json = method(body)
        except KeyError as missing:
            raise Refusal(400, "MissingParameter", f"{missing} is required.") from None
        return result

    def get_tool(self, body: Json) -> Json:
        return {
            "ToolId": body["ToolId"],
            "ToolType": TOOLS[body["ToolId"]],
            "Status": "Ready",
            "EnableSnapshot": self._quirks.snapshots,
            "TosMountConfig": {"EnableTos": True, "MountPoints": self._shared_mounts()},
        }

    def create_session(self, body: Json) -> Json:
        """A repeated `UserSessionId` makes another Session."""
        name = body.get("UserSessionId") or secrets.token_hex(8)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", name):
            raise Refusal(400, "InvalidParameter", "UserSessionId is malformed.")
        mode, failure = self._quirks.create, Refusal(500, "ErrCreateSessionFail", "Start failed.")
        if mode == "broken":
            raise failure
        env = {each["Key"]: each["Value"] for each in body.get("Envs", ())}
        mounts = body.get("TosMountPoints") or self._shared_mounts()
        volumes = {each["LocalMountPath"]: each["BucketPath"] for each in mounts}
        session = self._start(body["ToolId"], name, _ttl(body), env=env, volumes=volumes)
        session.mounts = mounts
        if mode == "late":
            session.listed_at = time.time() + _LATE_SECONDS
            raise failure
        session.halted = "Failed" if mode == "failed" else None
        return _pick(self._describe(session), "SessionId UserSessionId Endpoint InternalEndpoint")

    def get_session(self, body: Json) -> Json:
        return self._describe(self._session(body, ending=True))

    def list_sessions(self, body: Json) -> Json:
        found = [
            self._describe(session)
            for session in list(self._cloud.sessions.values())
            if self._is_visible(session, body) and session.listed_at <= time.time()
        ]
        for rule in body.get("Filters", ()):
            name, exact = rule.get("Name") or rule["NameContains"], "Name" in rule
            matches: Callable[[str, str], bool] = str.__eq__ if exact else str.__contains__
            found = [each for each in found if any(matches(each[name], v) for v in rule["Values"])]
        return self._page("SessionInfos", found, "SessionId", body)

    def delete_session(self, body: Json) -> Json:
        session = self._session(body)
        session.was_due = session.machine.expires
        session.machine.end()
        return _pick(body, "SessionId")

    def set_session_ttl(self, body: Json) -> Json:
        machine, _ = self._session(body).machine, body["Ttl"]
        age = time.time() - machine.created if self._quirks.ttl_from == "creation" else 0
        if (left := _ttl(body) - age) > 0:
            machine.extend(left)
        else:
            machine.end()
        return {**_pick(body, "SessionId ToolId"), "ExpireAt": _moment(machine.expires)}

    def pause_session(self, body: Json) -> Json:
        """Files stay. Processes, bash sessions and the endpoint's token do not."""
        session = self._session(body, status="Ready")
        session.halted = "Pausing"
        session.machine = reboot(self._cloud.machines, session.machine)
        session.halted, session.servers, session.token = "Paused", {}, secrets.token_urlsafe(24)
        return {"SessionId": body["SessionId"], "Status": "Pausing"}

    def resume_session(self, body: Json) -> Json:
        session = self._session(body, status="Paused")
        session.machine.extend(_ttl(body))
        session.ready_at, session.serving_at = self._start_times()
        session.halted = None
        return _pick(self._describe(session), "SessionId Status ExpireAt")

    def create_session_snapshot(self, body: Json) -> Json:
        self._check_snapshots()
        session = self._session(body, status="Ready")
        snapshot_id = f"snap-{secrets.token_hex(8)}"
        self._snapshots[snapshot_id] = {
            **_pick(body, "SessionId ToolId"),
            "SnapshotId": snapshot_id,
            "UserSessionId": session.name,
            "CreatedAt": _moment(time.time()),
            "Status": "Creating",
            "files": self._cloud.machines.snapshot(session.machine),
        }
        return {"SnapshotId": snapshot_id, "Status": "Creating"}

    def get_session_snapshot(self, body: Json) -> Json:
        """A snapshot is ready from the second look on."""
        shown = _public(snapshot := self._snapshot(body))
        snapshot["Status"] = self._quirks.saved_status
        return {"Snapshot": shown}

    def list_session_snapshots(self, body: Json) -> Json:
        self._check_snapshots()
        wanted = {name: body[name] for name in body.keys() & {"SessionId", "UserSessionId"}}
        wanted["ToolId"] = body["ToolId"]
        saved = list(self._snapshots.values())
        found = [_public(each) for each in saved if wanted.items() <= each.items()]
        return {**self._page("Snapshots", found, "SnapshotId", body), "TotalCount": len(found)}

    def delete_session_snapshot(self, body: Json) -> Json:
        del self._snapshots[self._snapshot(body)["SnapshotId"]]
        return _pick(body, "SnapshotId")

    def resume_session_from_snapshot(self, body: Json) -> Json:
        """The new Session inherits the `UserSessionId` of the one that was saved."""
        snapshot = self._snapshot(body)
        if snapshot["Status"] == "Creating" or not body.get("CreateNewInstance"):
            raise Refusal(400, "InvalidParameter", "It needs a ready snapshot and a new instance.")
        ttl, name = _ttl({**body, "TtlUnit": "second"}), snapshot["UserSessionId"]
        session = self._start(body["ToolId"], name, ttl, snapshot=snapshot["files"])
        return {"SessionId": session.machine.id}

    def _shared_mounts(self) -> list[Json]:
        folder = {"BucketName": "sandboxes", "BucketPath": "/sandbox-session/default/default"}
        return [{**folder, "LocalMountPath": self._quirks.storage}] if self._quirks.storage else []

    def _start(self, tool_id: str, name: str, ttl: int, **options: Any) -> Session:
        if len(self._cloud.machines.living()) >= self._quirks.most_sessions:
            raise Refusal(403, "QuotaExceeded.Session", "The quota of Sessions is used up.")
        machine = self._cloud.machines.create(f"s-{secrets.token_hex(10)}", ttl=ttl, **options)
        session = Session(machine, tool_id, self._region, name, *self._start_times())
        self._cloud.sessions[machine.id] = session
        return session

    def _start_times(self) -> tuple[float, float]:
        ready_at = time.time() + self._quirks.start_seconds
        return ready_at, ready_at + self._quirks.start_seconds

    def _is_visible(self, session: Session, body: Json) -> bool:
        here = (session.tool_id, session.region) == (body["ToolId"], self._region)
        return here and session.status != "Terminated"

    def _session(self, body: Json, *, status: str | None = None, ending: bool = False) -> Session:
        session = self._cloud.sessions.get(body["SessionId"])
        if not session or not self._is_visible(session, body):
            raise _not_found("Session")
        if status not in (None, session.status) or not (ending or session.machine.alive):
            raise Refusal(400, "InvalidStatus", f"The Session is {session.status}.")
        return session

    def _snapshot(self, body: Json) -> Json:
        snapshot = self._snapshots.get(body["SnapshotId"])
        if not snapshot or snapshot["ToolId"] != body["ToolId"]:
            raise _not_found("Snapshot")
        return snapshot

    def _check_snapshots(self) -> None:
        if not self._quirks.snapshots:
            raise Refusal(400, "InvalidParameter", "The operation is not allowed.")

    def _describe(self, session: Session) -> Json:
        query = urlencode({"faasInstanceName": session.instance, "Authorization": session.token})
        routed = session.status != "Starting"
        return {
            "SessionId": session.machine.id,
            "UserSessionId": session.name,
            "Status": session.status,
            "ToolType": TOOLS[session.tool_id],
            "CreatedAt": _moment(session.machine.created),
            "ExpireAt": _moment(session.was_due or session.machine.expires),
            "TosMountPoints": session.mounts,
            "Endpoint": f"{self._url}/?{query}" if routed else "",
            "InternalEndpoint": f"{self._url}/internal?{query}" if routed else "",
        }

    def _page(self, name: str, items: list[Json], key: str, body: Json) -> Json:
        size = min(body.get("MaxResults") or 10, self._page_size)
        rest = [each for each in items if each[key] > (body.get("NextToken") or "")]
        rest.sort(key=lambda each: each[key])
        return {name: rest[:size], "NextToken": rest[size - 1][key] if len(rest) > size else ""}


def _ttl(body: Json) -> int:
    """With no unit it means minutes, as the official command line says."""
    ttl, scale = body.get("Ttl", 30), {"second": 1, "minute": 60}.get(body.get("TtlUnit", "minute"))
    if not (scale and isinstance(ttl, int) and 60 <= ttl * scale <= 86400):
        raise Refusal(400, "InvalidParameter", "Ttl must come to between 60 and 86400 seconds.")
    return ttl * scale


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, _ZONE).isoformat(timespec="seconds")


def _pick(source: Json, names: str) -> Json:
    return {name: source[name] for name in names.split()}


def _public(snapshot: Json) -> Json:
    return {name: value for name, value in snapshot.items() if name != "files"}


def _not_found(what: str) -> Refusal:
    return Refusal(404, "InvalidResource.NotFound", f"The specified {what} does not exist.")
