"""The pod beside a sandbox that carries its connections to the listed hosts."""

from __future__ import annotations

from sandplug import ConfigError
from sandplug.provider import RemoteGateway

from . import _manifests
from ._api import Resource
from ._options import KubernetesOptions

FILES = "/etc/sandplug"
_RESOLVING = ("hostAliases", "dnsPolicy", "dnsConfig")
_PLACING = (
    *("affinity", "imagePullSecrets", "nodeSelector"),
    *("priorityClassName", "serviceAccountName", "tolerations"),
)


def pod(sandbox: Resource, image: str) -> Resource:
    """It goes where the sandbox may go, resolves names in its place, and passes `restricted`."""
    spec = {key: value for key, value in sandbox["spec"].items() if key in _RESOLVING + _PLACING}
    spec["securityContext"] = {
        "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]
    }
    resources = {
        "requests": {"cpu": "50m", "memory": "64Mi"},
        "limits": {"cpu": "1", "memory": "512Mi"},
    }
    spec["containers"] = [{"resources": resources}]
    metadata = sandbox["metadata"]
    name = f"{metadata['name']}-gateway"
    template = {"metadata": metadata, "spec": spec}
    options = KubernetesOptions(image=image, workdir="/")
    manifest = _manifests.pod(name, {}, options, template, _manifests.NOBODY)
    manifest["metadata"]["ownerReferences"] = metadata["ownerReferences"]
    return manifest


def behind(sandbox: Resource, gateway: RemoteGateway, address: str) -> Resource:
    """The sandbox's pod, with the gateway as its name server."""
    spec = {key: value for key, value in sandbox["spec"].items() if key not in _RESOLVING}
    spec |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": [address]}}
    if gateway.files:
        main = {
            "name": _manifests.CONTAINER,
            "env": [{"name": name, "value": value} for name, value in gateway.env.items()],
            "volumeMounts": [{"name": "sandplug-trust", "mountPath": FILES}],
        }
        volume = {"name": "sandplug-trust", "emptyDir": {}}
        spec = _manifests.merge(spec, {"containers": [main], "volumes": [volume]})
    return {**sandbox, "spec": spec}


def address_of(pod: Resource) -> str:
    for each in pod["status"].get("podIPs", ()):
        if ":" not in each["ip"]:
            return str(each["ip"])
    raise ConfigError("A list of hosts and hidden_env need a cluster whose pods have IPv4.")
