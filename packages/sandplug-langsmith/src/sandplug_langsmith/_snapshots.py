"""Snapshots, which LangSmith makes from images and from sandboxes alike."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping

from sandplug import ProviderError, SandboxGoneError, SnapshotInfo
from sandplug.provider import retrying, wait_until

from ._api import Api, View, epoch, status_of

_CAPTURED = "sandplug-snapshot-"
_MAKING_SECONDS = 1800
_RELEASE_SECONDS = 30


def capture(api: Api, box: str, labels: Mapping[str, str]) -> str:
    name = _CAPTURED + os.urandom(8).hex()
    return make(api, ("boxes", box, "snapshot"), {"name": name, "labels": dict(labels)})


def cached(api: Api, identity: object, build: Callable[[str], str]) -> str:
    """The id of the snapshot for this content. If there is none, `build` makes one of a name."""
    name = f"sandplug-image-{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"
    found = _named(api, name)
    return _when_ready(api, found["id"]) if found else build(name)


def make(api: Api, path: tuple[str, ...], fields: View) -> str:
    """Ask for a snapshot, and wait for it. After a lost reply it is found by its name."""
    body = {name: value for name, value in fields.items() if value}
    try:
        view = api.call("POST", *path, json=body, expect="id")
    except ProviderError as error:
        if not (error.retryable and (view := _named(api, body["name"]))):
            raise
    return _when_ready(api, view["id"])


def listed(api: Api) -> list[SnapshotInfo]:
    return [
        SnapshotInfo(view["id"], epoch(view.get("created_at")), view.get("labels") or {})
        for view in api.listing("snapshots", name_contains=_CAPTURED)
        if view["name"].startswith(_CAPTURED) and view.get("status") != "deleting"
    ]


def delete(api: Api, reference: str) -> None:
    """One that `capture` did not take is left alone."""

    def deleted() -> bool:
        try:
            api.call("DELETE", "snapshots", view["id"])
        except ProviderError as error:
            if status_of(error) != 409:
                raise
            for box in api.listing("boxes"):
                if box.get("snapshot_id") == view["id"] and box.get("status") != "deleting":
                    raise ProviderError(
                        f"Snapshot {reference} is in use. Destroy sandbox {box['name']} first."
                    ) from error
            return False  # A sandbox holds it for a moment after its own deletion.
        return True

    with contextlib.suppress(SandboxGoneError):
        view = api.call("GET", "snapshots", reference, expect="name")
        if view["name"].startswith(_CAPTURED):
            wait_until(deleted, seconds=_RELEASE_SECONDS, what=f"snapshot {reference} to be unused")


def _named(api: Api, name: str) -> View:
    """By listing, since a name may resolve only once its snapshot is ready. Empty if none."""
    views = retrying(lambda: list(api.listing("snapshots", name_contains=name)))
    usable = [v for v in views if v["name"] == name and v.get("status") in ("ready", "building")]
    return min(usable, key=lambda view: view["status"] != "ready", default={})


def _when_ready(api: Api, snapshot_id: str) -> str:
    def ready() -> bool:
        view = api.call("GET", "snapshots", snapshot_id, expect="status")
        if view["status"] not in ("building", "ready"):
            with contextlib.suppress(ProviderError):  # Or each try would leave another.
                api.call("DELETE", "snapshots", snapshot_id)
            raise ProviderError(f"Snapshot {view['name']} failed: {view.get('status_message')}")
        return bool(view["status"] == "ready")

    try:
        wait_until(ready, seconds=_MAKING_SECONDS, what=f"snapshot {snapshot_id}")
    except SandboxGoneError as error:
        raise ProviderError(f"Snapshot {snapshot_id} was deleted meanwhile.") from error
    return snapshot_id
