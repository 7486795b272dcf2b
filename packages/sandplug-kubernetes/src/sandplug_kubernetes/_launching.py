"""Creates a sandbox's pod, and waits until it runs."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from sandplug import ConfigError, ProviderError, SandboxError
from sandplug.provider import Launch, RemoteGateway, retrying

from . import _gateways, _manifests, _status, _timers
from ._api import Api, Resource
from ._manifests import NOBODY, Account
from ._network import Fence
from ._options import KubernetesOptions
from ._watching import PodWatch

_PROVISIONING_SECONDS = 60  # A pod fits on no node until its new volume has been made.
_SETTLING_SECONDS = 120  # For the checks after the pod has started.


@dataclass(frozen=True)
class Start:
    """A pod that was asked for. `fence` is set unless its network is to be left open."""

    name: str
    options: KubernetesOptions
    fence: Fence | None


def launch_pod(api: Api, options: KubernetesOptions, launch: Launch) -> Start:
    """If this fails, nothing is left but the volumes.

    The timer comes first, and runs only for as long as a start may take. So if we die before the
    sandbox is ready, the cluster soon removes all of it.
    """
    name = f"sandplug-{os.urandom(8).hex()}"
    template = _manifests.load_template(options.pod_template)
    # The user's labels stay in the record: as labels of the pod, they might match a Service.
    labels = {key: value for key, value in launch.labels.items() if key not in options.labels}
    account = _numbers(options.user) if options.user else None
    needs_lookup = bool(options.user and not account)
    pod = _manifests.pod(name, labels, options, template, NOBODY if needs_lookup else account)
    is_open = options.network is True and not options.hidden_env
    gateway = None if is_open else RemoteGateway(options, _gateways.FILES)
    needs_gateway = bool(gateway and gateway.is_needed)
    seconds = options.start_timeout * (1 + needs_lookup + needs_gateway) + _SETTLING_SECONDS
    record = _timers.Record(dict(launch.labels), network=is_open)
    gateway_pod = None
    try:
        owners = [_timers.create(api, pod, seconds, record)]
        policy_timer = None if is_open else _timers.create_for_policy(api, pod, seconds)
        if needs_lookup:
            pod["metadata"]["ownerReferences"] = owners
            pod = _manifests.pod(name, labels, options, template, _look_up(api, pod, options))
        for volume in set(options.volumes.values()):
            if not api.get("persistentvolumeclaims", _manifests.claim_name(volume)):
                api.create("persistentvolumeclaims", _manifests.claim(volume, options.volume_size))
        pod["metadata"]["ownerReferences"] = owners
        if gateway and needs_gateway:
            gateway_pod = _run(api, _gateways.pod(pod, options.gateway_image), options)
            pod = _gateways.behind(pod, gateway, _gateways.address_of(gateway_pod))
        api.create("pods", pod)
    except BaseException:
        with contextlib.suppress(SandboxError):
            retrying(lambda: _timers.remove(api, name))
        raise
    fence = Fence(policy_timer, gateway, gateway_pod) if policy_timer and gateway else None
    return Start(name, options, fence)


def await_running(api: Api, watch: PodWatch, options: KubernetesOptions) -> Resource:
    pod = _await(api, watch, options, lambda pod: "running" in _status.main_state(pod))
    if watch.has_ended:
        raise ProviderError(
            f"The pod ended as it started: {_status.exit_of(pod)}. "
            "Its image needs /bin/sh and BusyBox or GNU tools."
        )
    return pod


def _run(api: Api, manifest: Resource, options: KubernetesOptions) -> Resource:
    api.create("pods", manifest)
    with contextlib.closing(PodWatch(api, manifest["metadata"]["name"])) as watch:
        return await_running(api, watch, options)


def _await(
    api: Api, watch: PodWatch, options: KubernetesOptions, is_ready: Callable[[Resource], bool]
) -> Resource:
    """The pod, once it is ready or has ended."""
    began = time.monotonic()
    pod: Resource | None = None
    while True:
        no_node = _status.unschedulable(pod) if pod else None
        allowed = options.start_timeout
        if no_node is not None:
            provisioning = _PROVISIONING_SECONDS if "unbound immediate" in no_node else 0
            allowed = min(allowed, max(options.schedule_timeout, provisioning))
        left = began + allowed - time.monotonic()
        if left <= 0 and no_node is not None:
            raise ProviderError(
                f"No node can take the pod: {no_node} If the cluster adds nodes on demand, or "
                "others will end soon, raise schedule_timeout."
            )
        if left <= 0:
            raise ProviderError(
                f"The pod did not start within the start_timeout of {allowed:g} s. "
                + _last_event(api, pod)
            )
        pod = watch.next_after(pod, left)
        if pod is None and watch.has_ended:
            raise ProviderError("The new pod was deleted before it started.")
        if pod and (watch.has_ended or is_ready(pod)):
            return watch.pod or pod
        if pod and (failure := _status.start_failure(pod)):
            raise failure


def _last_event(api: Api, pod: Resource | None) -> str:
    """A mount or a runtime that fails shows only in events."""
    if pod is None:
        return "The cluster did not answer."
    with contextlib.suppress(SandboxError):
        selector = f"involvedObject.uid={pod['metadata']['uid']}"
        if events := list(api.list("events", fieldSelector=selector)):
            last = max(events, key=lambda e: (e["type"] == "Warning", e["lastTimestamp"] or ""))
            return f"{last['reason']}: {last['message']}"
    return f"It is {pod['status'].get('phase')}."


def _numbers(user: str) -> Account | None:
    """`None` if only the image knows them."""
    parts = ["0" if part == "root" else part for part in user.split(":")]
    if not all(part.isdecimal() for part in parts):
        return None
    return int(parts[0]), int(parts[1]) if parts[1:] else None


def _look_up(api: Api, pod: Resource, options: KubernetesOptions) -> Account:
    """Kubernetes takes only numbers, so a short-lived pod asks the image for them."""
    manifest = _manifests.looking_up(pod, options.user or "")
    name = manifest["metadata"]["name"]
    api.create("pods", manifest)
    with contextlib.closing(PodWatch(api, name)) as watch:
        ended = _await(api, watch, options, lambda pod: False)
    api.delete("pods", name)
    ending = _status.main_state(ended).get("terminated", {})
    if ending.get("exitCode") == 1:
        raise ConfigError(
            f"The image has no user {options.user}. Name one that it has, or give a number."
        )
    if ending.get("exitCode") != 0:
        raise ProviderError(f"Cannot look up the user in the image: {_status.exit_of(ended)}")
    uid, gid = map(int, ending["message"].split())
    return uid, gid
