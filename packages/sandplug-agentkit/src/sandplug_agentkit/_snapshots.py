"""Snapshots of a Tool's Sessions. Everything here blocks."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence

from sandplug import AuthError, ConfigError, ProviderError, SnapshotInfo, UnsupportedError
from sandplug.provider import MARK_LABEL, wait_until

from ._control import ControlPlane, ServiceError
from ._http import Json, as_object, as_text
from ._session import Record, timestamp

_SAVING_SECONDS = 600.0
_SAVED = ("ready", "completed", "success", "succeeded", "available")
_LOST = ("failed", "error", "deleted")


def save(control: ControlPlane, session_id: str) -> str:
    try:
        saved = control.call("CreateSessionSnapshot", SessionId=session_id)
    except ServiceError as error:
        if not error.retryable and not control.insist("GetTool").get("EnableSnapshot"):
            raise UnsupportedError(
                f"Tool {control.service.tool_id} has no snapshots. Make one with EnableSnapshot."
            ) from error
        raise
    snapshot_id = as_text(saved.get("SnapshotId"))
    wait_until(lambda: _is_ready(control, snapshot_id), seconds=_SAVING_SECONDS, what=snapshot_id)
    return snapshot_id


def restore(control: ControlPlane, snapshot_id: str, ttl: float, seconds: float) -> Record:
    """The request cannot carry a mark, so after a lost reply it is never sent again."""
    fields = {"SnapshotId": snapshot_id, "Ttl": math.ceil(ttl), "CreateNewInstance": True}

    def attempt() -> Record | None:
        try:
            return Record.parse(control.call("ResumeSessionFromSnapshot", **fields))
        except ProviderError as error:
            if isinstance(error, ServiceError) and error.not_found:
                raise ConfigError(
                    f"Tool {control.service.tool_id} has no snapshot {snapshot_id!r}. "
                    "list_snapshots() shows them."
                ) from error
            if isinstance(error, ServiceError) and error.busy:
                return None
            if not error.retryable:
                raise
            raise ProviderError(
                f"{error} A Session may have started from the snapshot all the same. If so, "
                f"list_sandboxes() shows it, and it ends by itself in {ttl:.0f} s."
            ) from error

    return wait_until(attempt, seconds=seconds, what=f"AgentKit to restore {snapshot_id}")


def listed(control: ControlPlane) -> list[SnapshotInfo]:
    """AgentKit saves a Session that expires. Such a snapshot bears its mark, for `reap`."""
    saved = list(control.pages("ListSessionSnapshots", "Snapshots"))
    # Only where a name has one Session: a restored one inherits it, and may have been kept.
    origins = {(each.get("UserSessionId"), each.get("SessionId")) for each in saved}
    sessions = collections.Counter(name for name, _ in origins)

    def labels(snapshot: Json) -> dict[str, str]:
        if "Expired" not in (snapshot.get("Reason"), snapshot.get("SnapshotType")):
            return {}
        name = as_text(snapshot.get("UserSessionId"))
        return {"reason": "expired"} | ({MARK_LABEL: name} if sessions[name] == 1 else {})

    return [
        SnapshotInfo(
            as_text(each.get("SnapshotId")), timestamp(each.get("CreatedAt")), labels(each)
        )
        for each in saved
        if as_text(each.get("Status")).lower() != "deleted"
    ]


def delete(control: ControlPlane, snapshot_id: str) -> None:
    try:
        control.insist("DeleteSessionSnapshot", SnapshotId=snapshot_id)
    except ServiceError as error:
        if not error.not_found:
            raise


def restored_among(control: ControlPlane, records: Sequence[Record]) -> set[str]:
    """The ids of Sessions that only inherited their name, through another one's snapshot."""
    names = {record.name for record in records}
    saved = _of_name(control, next(iter(names)) if len(names) == 1 else None) if names else []
    saved.sort(key=lambda snapshot: timestamp(snapshot.get("CreatedAt")) or 0, reverse=True)
    origins = {as_text(each.get("UserSessionId")): each.get("SessionId") for each in saved}
    return {record.id for record in records if origins.get(record.name, record.id) != record.id}


def _of_name(control: ControlPlane, name: str | None) -> list[Json]:
    """Empty if the Tool has no snapshots, or these keys may not use them."""
    try:
        return list(control.pages("ListSessionSnapshots", "Snapshots", UserSessionId=name))
    except (AuthError, ServiceError) as error:
        if getattr(error, "retryable", False):
            raise
        return []


def _is_ready(control: ControlPlane, snapshot_id: str) -> bool:
    reply = control.call("GetSessionSnapshot", SnapshotId=snapshot_id)
    status = as_text(as_object(reply.get("Snapshot")).get("Status")).lower()
    if status in _LOST:
        raise ProviderError(f"AgentKit could not finish snapshot {snapshot_id}.")
    return status in _SAVED
