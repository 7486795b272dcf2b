"""Fences a pod's network, and proves it: many clusters accept a NetworkPolicy and ignore it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sandplug import ConfigError, ProviderError
from sandplug.provider import RemoteGateway, retrying

from . import _gateways, _scripts, _timers
from ._api import Api, Resource
from ._manifests import POD_LABEL
from ._streams import ExecStream, output_of

_ENFORCEMENT_SECONDS = 10  # How long a network plugin may take to apply a new policy.


@dataclass(frozen=True)
class Fence:
    """`timer` is a second owner for the policy that denies all traffic."""

    timer: Resource
    gateway: RemoteGateway
    gateway_pod: Resource | None


def put_up(api: Api, pod: Resource, fence: Fence) -> None:
    """Shut off all traffic, and then let out what is listed. Nothing of the user's has run yet."""
    _turn_off(api, pod, fence.timer)
    name, gateway = pod["metadata"]["name"], fence.gateway
    ways_out = _to_ranges(gateway.ranges)
    if fence.gateway_pod:
        ways_out.append({"to": [{"podSelector": _selecting(fence.gateway_pod)}]})
    if ways_out:
        api.create("networkpolicies", _policy(f"{name}-out", pod, egress=ways_out))
    if fence.gateway_pod:
        _open_gateway(api, pod, gateway, fence.gateway_pod)


def _open_gateway(api: Api, pod: Resource, gateway: RemoteGateway, host: Resource) -> None:
    name, host_name = pod["metadata"]["name"], host["metadata"]["name"]
    way_in = {"from": [{"podSelector": _selecting(pod)}]}
    api.create("networkpolicies", _policy(host_name, host, ingress=[way_in]))
    address = _gateways.address_of(host)
    stream = retrying(lambda: ExecStream(api, host_name, gateway.argv))
    try:
        gateway.start(stream, address=address, sandbox=_gateways.address_of(pod))
    except ProviderError as error:
        raise ProviderError(f"{error} (gateway_image needs python3, 3.11 or later)") from error
    for file, content in gateway.files.items():
        _write(api, name, f"{_gateways.FILES}/{file}", content)
    deadline = time.monotonic() + _ENFORCEMENT_SECONDS
    while not _answering(api, name, [f"{address},53"]):
        if time.monotonic() > deadline:
            raise _refused(
                "the pod cannot reach its gateway, although a NetworkPolicy allows it",
                "check the cluster's other policies",
            )
        time.sleep(0.2)


def _write(api: Api, pod: str, path: str, content: bytes) -> None:
    argv = _scripts.exec_argv("write", path, len(content))
    if retrying(lambda: output_of(api, pod, argv, content)) != b"done":
        raise ProviderError(f"Cannot write {path} in the pod.")


def _turn_off(api: Api, pod: Resource, timer: Resource) -> None:
    """Silence proves nothing by itself, so an address must answer first, and then no longer."""
    name = pod["metadata"]["name"]
    for policy in retrying(lambda: list(api.list("networkpolicies"))):
        if _lets_out(policy["spec"], pod["metadata"]["labels"]):
            raise _refused(
                f"the NetworkPolicy {policy['metadata']['name']} lets the pod's traffic out, "
                "which no other policy can undo",
                "use a namespace without it",
            )
    if not (targets := _answering(api, name, ())):
        raise _refused(
            "the pod reached neither the API's service nor a name server even without a policy, "
            "so nothing can show that policies work here",
            "use a namespace that has no policies of its own",
        )
    deny_all = _policy(name, pod, ingress=[], egress=[])
    deny_all["metadata"]["ownerReferences"].append(timer)
    api.create("networkpolicies", deny_all)
    deadline = time.monotonic() + _ENFORCEMENT_SECONDS
    while _answering(api, name, targets):
        if time.monotonic() > deadline:
            raise _refused(
                "this cluster accepts a NetworkPolicy but does not enforce it",
                "install a network plugin that does, such as Calico or Cilium",
            )
        time.sleep(0.2)


def _answering(api: Api, pod: str, targets: Sequence[str]) -> list[str]:
    argv = _scripts.exec_argv("probe", *targets)
    said = retrying(lambda: output_of(api, pod, argv)).decode().split()
    if said == ["no-tool"]:
        raise _refused("the image has neither bash nor nc to check it with", "add one of them")
    if said[-1:] != ["done"]:
        raise ProviderError("The check of the pod's network was cut short.", retryable=True)
    return said[:-1]


def _refused(cause: str, remedy: str) -> ConfigError:
    return ConfigError(
        f"Neither network=off, the default, nor a list of hosts can be guaranteed: {cause}. Either "
        f"{remedy}, or pass network=on, without hidden_env, to accept whatever a pod can reach."
    )


def _policy(name: str, pod: Resource, **rules: list[Resource]) -> Resource:
    """For this pod, which owns it. `rules` are those for `ingress`, `egress` or both."""
    owners = [_timers.owner_reference(pod, "v1", "Pod")]
    types = [direction.title() for direction in rules]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "ownerReferences": owners},
        "spec": {"podSelector": _selecting(pod), "policyTypes": types, **rules},
    }


def _selecting(pod: Resource) -> Resource:
    return {"matchLabels": {POD_LABEL: pod["metadata"]["name"]}}


def _to_ranges(ranges: Sequence[tuple[str, tuple[int, ...] | None]]) -> list[Resource]:
    blocks = defaultdict(list)
    for network, ports in ranges:
        blocks[ports or ()].append({"ipBlock": {"cidr": network}})
    return [
        {"to": to, "ports": [{"protocol": "TCP", "port": port} for port in ports]}
        for ports, to in blocks.items()
    ]


def _lets_out(policy: Resource, labels: Mapping[str, str]) -> bool:
    selector = policy.get("podSelector", {})
    return (
        bool(policy.get("egress"))
        and "Egress" in policy["policyTypes"]
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(_holds(each, labels) for each in selector.get("matchExpressions", ()))
    )


def _holds(expression: Resource, labels: Mapping[str, str]) -> bool:
    key, operator = expression["key"], str(expression["operator"])
    if operator in ("In", "NotIn"):
        return (labels.get(key) in expression["values"]) == (operator == "In")
    return (key in labels) == (operator == "Exists")
