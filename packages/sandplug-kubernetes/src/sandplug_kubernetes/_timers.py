"""The Job that ends a sandbox, and holds our record of it.

The Job runs no pod itself, so it can never replace ours with an empty one. It only owns it: at
the Job's deadline the cluster deletes the Job, and so the pod. Unlike a pod's own deadline, a
Job's can be moved later.

The record is a stored format: JSON in the annotation `sandplug/record`.
"""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass
from datetime import datetime

from sandplug import ProviderError
from sandplug.provider import MARK_LABEL

from ._api import Api, Resource

_RECORD = "sandplug/record"
_POLICY_LAG_SECONDS = 60


@dataclass(frozen=True)
class Record:
    """`network`: the pod has no policy. `workdir` is set last, once the pod is ready."""

    labels: dict[str, str]
    network: bool
    workdir: str | None = None


@dataclass(frozen=True)
class Timer:
    name: str
    mark: str | None
    created: float
    started: float
    expires: float
    has_ended: bool
    record: Record

    @classmethod
    def parse(cls, job: Resource) -> Timer | None:
        """`None` for a Job that is not a sandbox's."""
        metadata, status = job["metadata"], job.get("status", {})
        if _RECORD not in metadata.get("annotations", {}):
            return None
        stored = json.loads(metadata["annotations"][_RECORD])
        created = _seconds(metadata["creationTimestamp"])
        started = _seconds(status["startTime"]) if "startTime" in status else created
        return cls(
            name=metadata["name"],
            mark=metadata["labels"].get(MARK_LABEL),
            created=created,
            started=started,
            expires=started + job["spec"]["activeDeadlineSeconds"],
            has_ended="deletionTimestamp" in metadata
            or any(each["status"] == "True" for each in status.get("conditions", ())),
            record=Record(stored["labels"], stored["network"], stored["workdir"]),
        )


def find(api: Api, name: str) -> Timer | None:
    job = api.get("jobs", name)
    return Timer.parse(job) if job else None


def create(api: Api, pod: Resource, seconds: float, record: Record) -> Resource:
    """Start the timer for this manifest, and return the reference that makes it an owner."""
    return _create_job(api, pod["metadata"]["name"], pod, seconds, _annotation(record))


def create_for_policy(api: Api, pod: Resource, seconds: float) -> Resource:
    """A second owner for the pod's NetworkPolicy, which ends a little later.

    At the deadline the cluster deletes all that a Job owns at once, so the policy would go while
    the pod still runs.
    """
    name = _policy_timer(pod["metadata"]["name"])
    return _create_job(api, name, pod, seconds + _POLICY_LAG_SECONDS, {})


def reset(api: Api, timer: Timer, seconds: float, record: Record | None = None) -> Timer | None:
    """Make it end `seconds` from now. `None` if it has ended."""
    deadline = max(math.ceil(api.now() + seconds - timer.started), 1)
    if not timer.record.network:
        later = {"spec": {"activeDeadlineSeconds": deadline + _POLICY_LAG_SECONDS}}
        if not api.patch("jobs", _policy_timer(timer.name), later):
            return None
    changes: Resource = {"spec": {"activeDeadlineSeconds": deadline}}
    if record:
        changes["metadata"] = {"annotations": _annotation(record)}
    job = api.patch("jobs", timer.name, changes)
    moved = Timer.parse(job) if job else None
    return None if moved is None or moved.has_ended else moved


def remove(api: Api, name: str) -> None:
    """Delete a sandbox. Its NetworkPolicy stays until the pod, its last owner, has stopped."""
    try:
        api.delete("pods", name)
    finally:
        api.delete("jobs", name)
    api.delete("jobs", _policy_timer(name))


def owner_reference(resource: Resource, api_version: str, kind: str) -> Resource:
    name, uid = resource["metadata"]["name"], resource["metadata"]["uid"]
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}


def _create_job(
    api: Api, name: str, pod: Resource, seconds: float, annotations: dict[str, str]
) -> Resource:
    labels = pod["metadata"]["labels"]
    manifest = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": math.ceil(seconds),
            "ttlSecondsAfterFinished": 0,
            # It is never used, but admission policies judge it as they judge the pod.
            "template": {"metadata": {"labels": labels}, "spec": pod["spec"]},
        },
    }
    job = api.create("jobs", manifest) or api.get("jobs", name)
    if not job:
        raise ProviderError(f"The new Job {name} was deleted at once.")
    return owner_reference(job, "batch/v1", "Job")


def _policy_timer(name: str) -> str:
    return f"{name}-policy"


def _annotation(record: Record) -> dict[str, str]:
    return {_RECORD: json.dumps(dataclasses.asdict(record))}


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
