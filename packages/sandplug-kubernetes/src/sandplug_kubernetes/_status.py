"""What a pod's status means: why it does not start, and why it has ended."""

from __future__ import annotations

from sandplug import ConfigError, ProviderError, SandboxError, SandboxGoneError

from ._api import Resource

_OUR_MISTAKES = {"InvalidImageName", "CreateContainerConfigError"}
_HOPELESS = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "CreateContainerError"}


def has_ended(pod: Resource) -> bool:
    """A sidecar keeps a pod running after the sandbox's own container has ended."""
    return bool(
        pod["metadata"].get("deletionTimestamp")
        or pod["status"].get("phase") in ("Failed", "Succeeded")
        or "terminated" in main_state(pod)
    )


def main_state(pod: Resource) -> Resource:
    name = pod["metadata"].get("annotations", {}).get("kubectl.kubernetes.io/default-container")
    statuses = pod["status"].get("containerStatuses", ())
    return next((each["state"] for each in statuses if each["name"] == name), {})


def unschedulable(pod: Resource) -> str | None:
    """What the scheduler says, if the pod fits on no node."""
    scheduled = _condition(pod, "PodScheduled")
    return scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else None


def start_failure(pod: Resource) -> SandboxError | None:
    """A failure that the kubelet would only try again and again."""
    for each in _containers(pod):
        waiting = each["state"].get("waiting", {})
        reason, said = waiting.get("reason"), waiting.get("message", "")
        message = f"The pod cannot start from the image {each['image']}: {reason}: {said}"
        if reason in _OUR_MISTAKES:
            return ConfigError(message)
        if reason in _HOPELESS and "QPS exceeded" not in said:  # A burst of pulls is only slowed.
            return ProviderError(message)
    return None


def exit_of(pod: Resource) -> str:
    """How its containers ended."""
    endings = [
        f"{each['name']} exited with code {end['exitCode']} ({end.get('reason')}) "
        + end.get("message", "").strip()
        for each in _containers(pod)
        if (end := each["state"].get("terminated"))
    ]
    return "; ".join(endings).strip() or pod["status"].get("message") or "it was deleted"


def gone(name: str, pod: Resource | None, *, expired: bool) -> SandboxGoneError:
    """`pod` is as it was last seen, if it ever was."""

    def error(reason: str | None, what: str) -> SandboxGoneError:
        return SandboxGoneError(f"Sandbox {name} {what.rstrip('.')}.", reason=reason)

    if pod:
        status, disruption = pod["status"], _condition(pod, "DisruptionTarget")
        if main_state(pod).get("terminated", {}).get("reason") == "OOMKilled":
            return error("out-of-memory", "ran out of memory and was killed. Raise `memory`")
        if status.get("reason") in ("Evicted", "NodeLost", "NodeShutdown", "Terminated"):
            return error("evicted", f"was evicted: {status.get('message', status['reason'])}")
        if disruption.get("status") == "True":
            said = f"{disruption.get('reason')}: {disruption.get('message')}"
            return error("evicted", f"was evicted, or lost its node: {said}")
        if has_ended(pod) and not pod["metadata"].get("deletionTimestamp"):
            return error("failed", f"has failed: {exit_of(pod)}")
    if expired:
        return error("expired", "has reached its ttl")
    if pod:
        return error("removed", "was deleted")
    return error(None, "has lost its pod, which was deleted or evicted")


def _containers(pod: Resource) -> list[Resource]:
    status = pod["status"]
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _condition(pod: Resource, kind: str) -> Resource:
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})
