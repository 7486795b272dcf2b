"""Turns a pod's network off, and proves it: many clusters accept a NetworkPolicy and ignore it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence

from sandplug import ConfigError, ProviderError
from sandplug.provider import retrying

from . import _scripts, _timers
from ._api import Api, Resource
from ._manifests import POD_LABEL

_ENFORCEMENT_SECONDS = 10  # How long a network plugin may take to apply a new policy.


def turn_off(
    api: Api, pod: Resource, timer: Resource, output_of: Callable[[Sequence[str]], bytes]
) -> None:
    """Nothing of the user's has run in the pod yet. `timer` is a second owner for the policy.

    Silence proves nothing by itself, so an address must answer first, and then no longer.
    """

    def answering(targets: Sequence[str]) -> list[str]:
        said = retrying(lambda: output_of(_scripts.exec_argv("probe", *targets))).decode().split()
        if said == ["no-tool"]:
            raise _refused("the image has neither bash nor nc to check it with", "add one of them")
        if said[-1:] != ["done"]:
            raise ProviderError("The check of the pod's network was cut short.", retryable=True)
        return said[:-1]

    name = pod["metadata"]["name"]
    for policy in retrying(lambda: list(api.list("networkpolicies"))):
        if _lets_out(policy["spec"], pod["metadata"]["labels"]):
            raise _refused(
                f"the NetworkPolicy {policy['metadata']['name']} lets the pod's traffic out, "
                "which no other policy can undo",
                "use a namespace without it",
            )
    if not (targets := answering(())):
        raise _refused(
            "the pod reached neither the API's service nor a name server even without a policy, "
            "so nothing can show that policies work here",
            "use a namespace that has no policies of its own",
        )
    api.create(
        "networkpolicies", _deny_all(name, [_timers.owner_reference(pod, "v1", "Pod"), timer])
    )
    deadline = time.monotonic() + _ENFORCEMENT_SECONDS
    while answering(targets):
        if time.monotonic() > deadline:
            raise _refused(
                "this cluster accepts a NetworkPolicy but does not enforce it",
                "install a network plugin that does, such as Calico or Cilium",
            )
        time.sleep(0.2)


def _refused(cause: str, remedy: str) -> ConfigError:
    return ConfigError(
        f"network=off, the default, cannot be guaranteed: {cause}. Either {remedy}, or pass "
        "network=on to accept whatever the cluster lets a pod reach."
    )


def _deny_all(name: str, owners: list[Resource]) -> Resource:
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "ownerReferences": owners},
        "spec": {
            "podSelector": {"matchLabels": {POD_LABEL: name}},
            "policyTypes": ["Ingress", "Egress"],
        },
    }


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
