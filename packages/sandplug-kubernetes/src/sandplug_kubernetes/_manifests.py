"""Builds a sandbox's pod: safe defaults, under the user's template, under the options."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from sandplug import ConfigError

from . import _scripts
from ._api import Resource
from ._options import DEFAULT_IMAGE, DNS_LABEL, KubernetesOptions

CONTAINER = "sandbox"
POD_LABEL = "sandplug-pod"
DEFAULT_WORKDIR = "/workspace"
NOBODY = (65534, 65534)
# What package managers need as root. The `baseline` Pod Security level allows them.
_ROOTS_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"]

Account = tuple[int, int | None]
"""A uid, and a gid unless the image decides it."""


def load_template(path: str | None) -> Resource:
    """`metadata` and `spec` of the Pod in the file."""
    if path is None:
        return {"metadata": {}, "spec": {}}
    try:
        documents = [each for each in yaml.safe_load_all(Path(path).read_bytes()) if each]
        documents = json.loads(json.dumps(documents, default=str))  # YAML has dates; JSON has none.
    except (OSError, yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"Cannot read the pod_template {path}: {error}") from error
    match documents:
        case [dict(pod)] if pod.get("kind", "Pod") == "Pod":
            unknown = pod.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}
            template = {part: pod.get(part) or {} for part in ("metadata", "spec")}
            if not unknown and all(isinstance(part, dict) for part in template.values()):
                return template
    raise ConfigError(f"The pod_template {path} must hold one Pod, with its settings under spec.")


def pod(
    name: str,
    labels: Mapping[str, str],
    options: KubernetesOptions,
    template: Resource,
    account: Account | None,
) -> Resource:
    spec = merge(merge(_defaults(account), _naming_main(template["spec"])), _asked(options))
    if account:
        spec = merge(spec, _running_as(account))
    if account and account[0]:
        spec = _with_own_workdir(spec, options.workdir or DEFAULT_WORKDIR)
    ours = {
        "labels": {**labels, POD_LABEL: name},
        "annotations": {"kubectl.kubernetes.io/default-container": CONTAINER},
    }
    metadata = merge({part: template["metadata"].get(part) for part in ours}, ours)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def looking_up(pod: Resource, user: str) -> Resource:
    """A pod of the same image that only prints the numbers of a user and a group."""
    main = pod["spec"]["containers"][0]
    container = {**main, "command": _scripts.argv("look_up", user), "volumeMounts": []}
    spec = {**pod["spec"], "containers": [container], "initContainers": [], "volumes": []}
    metadata = {**pod["metadata"], "name": f"{pod['metadata']['name']}-user"}
    return {**pod, "metadata": metadata, "spec": spec}


def claim(volume: str, size: int) -> Resource:
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": claim_name(volume), "labels": {"sandplug-volume": "1"}},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}},
    }


def claim_name(volume: str) -> str:
    """The volume's own name where Kubernetes allows it, so that an existing claim is found."""
    if re.fullmatch(DNS_LABEL, volume):
        return volume
    digest = hashlib.sha256(volume.encode()).hexdigest()[:8]
    return f"{re.sub('[^a-z0-9]', '-', volume.lower())[:54]}-{digest}"


def _defaults(account: Account | None) -> Resource:
    capabilities = {"drop": ["ALL"]}
    if not (account and account[0]):
        capabilities["add"] = _ROOTS_CAPABILITIES
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,  # With 0, the pod is forgotten while it still runs.
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": CONTAINER,
                "image": DEFAULT_IMAGE,
                "imagePullPolicy": "IfNotPresent",
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": capabilities,
                },
            }
        ],
    }


def _naming_main(spec: Resource) -> Resource:
    """A template's only container is the sandbox's, whatever it is called."""
    match spec.get("containers"):
        case None:
            return spec
        case [dict(only)]:
            return {**spec, "containers": [{**only, "name": CONTAINER}]}
        case list(several) if CONTAINER in _by_name(several):
            return spec
    raise ConfigError(f"In the pod_template, one of the containers must be named {CONTAINER}.")


def _asked(options: KubernetesOptions) -> Resource:
    sizes: dict[str, Any] = {}
    nodes = dict(options.node_selector)
    if options.cpu:
        sizes["cpu"] = f"{round(options.cpu * 1000)}m"
    if options.memory:
        sizes["memory"] = str(options.memory)
    if options.gpu:
        kind, _, count = options.gpu.partition(":")
        sizes[kind if "/" in kind else "nvidia.com/gpu"] = count or "1"
        if "/" not in kind and kind.lower() != "any":
            nodes["nvidia.com/gpu.product"] = kind
    volumes = {name: f"volume-{number}" for number, name in enumerate(options.volumes.values())}
    container = {
        "name": CONTAINER,
        "image": options.image if "image" in options.model_fields_set else None,
        "command": _scripts.argv("idle"),
        "resources": {"requests": sizes, "limits": sizes},
        "ports": [{"containerPort": port} for port in dict.fromkeys(options.ports)],
        "volumeMounts": [
            {"name": volumes[name], "mountPath": path} for path, name in options.volumes.items()
        ],
    }
    return {
        "restartPolicy": "Never",  # A restarted container would be an empty one.
        "runtimeClassName": options.runtime_class,
        "serviceAccountName": options.service_account,
        "nodeSelector": nodes,
        "containers": [container],
        "volumes": [
            {"name": in_pod, "persistentVolumeClaim": {"claimName": claim_name(name)}}
            for name, in_pod in volumes.items()
        ],
    }


def _running_as(account: Account) -> Resource:
    uid, gid = account
    context = {"runAsUser": uid, "runAsGroup": gid, "runAsNonRoot": uid != 0}
    volumes = {"fsGroup": uid if gid is None else gid, "fsGroupChangePolicy": "OnRootMismatch"}
    return {
        "securityContext": {**context, **volumes} if uid else context,
        "containers": [{"name": CONTAINER, "securityContext": context}],
    }


def _with_own_workdir(spec: Resource, workdir: str) -> Resource:
    """Only root could make the folder. So it is a volume, which starts with the image's files."""
    main = spec["containers"][0]
    writable = ["/tmp", "/var/tmp", *(mount["mountPath"] for mount in main["volumeMounts"])]
    if workdir == "/" or any(PurePosixPath(workdir).is_relative_to(path) for path in writable):
        return spec
    volume, staging = "sandplug-workdir", "/.sandplug-workdir"
    copier = {
        **{key: main[key] for key in ("image", "imagePullPolicy", "securityContext", "resources")},
        "name": volume,
        "command": _scripts.argv("copy_workdir", workdir, staging),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": volume, "mountPath": staging}],
    }
    mount = {"name": volume, "mountPath": workdir, "subPath": "files"}
    additions = {
        "initContainers": [copier],
        "containers": [{"name": CONTAINER, "volumeMounts": [mount]}],
        "volumes": [{"name": volume, "emptyDir": {}}],
    }
    return dict(merge(spec, additions))


def merge(base: Any, over: Any, key: str = "") -> Any:
    """Mappings and containers merge by name, a few lists join, and `None` changes nothing."""
    if over is None:
        return base
    kinds = {type(base), type(over)}
    if base is not None and len(kinds) > 1 and kinds & {dict, list}:
        raise ConfigError(f"In the pod_template, the value of {key} is of the wrong kind.")
    if isinstance(over, dict):
        merged = dict(base or {})
        for name, value in over.items():
            merged[name] = merge(merged.get(name), value, name)
        return {name: value for name, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(over, list):
        if key == "containers":
            return list(merge(_by_name(base), _by_name(over)).values())
        if key in ("env", "initContainers", "ports", "volumeMounts", "volumes"):
            return base + over
    return over


def _by_name(containers: list[Any]) -> dict[Any, Resource]:
    """Empty unless each is a mapping."""
    if not all(isinstance(each, dict) for each in containers):
        return {}
    return {each.get("name"): each for each in containers}
