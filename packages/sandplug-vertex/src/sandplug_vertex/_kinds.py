"""What each kind of sandbox can do, and how it is asked for."""

from __future__ import annotations

import dataclasses
from typing import Any

from sandplug import Capabilities, ConfigError

from . import _names
from ._options import TEMPLATE_OPTIONS, VertexOptions

_SIZE = frozenset({"cpu", "memory", "network"})
_TEMPLATED = Capabilities(options=_SIZE, expiry="lifetime", snapshot=True, pause=True)
EVERYTHING = dataclasses.replace(_TEMPLATED, options=_SIZE | {"image", "ports"}, endpoint=True)

# A variant is a kind, or for the code kind its language.
CAPABILITIES = {
    "shell": _TEMPLATED,
    "python": Capabilities(options=_SIZE, expiry="idle"),
    "javascript": Capabilities(options=_SIZE, expiry="idle", shell=False),
    "container": dataclasses.replace(EVERYTHING, shell=False),
    "browser": dataclasses.replace(_TEMPLATED, shell=False, endpoint=True),
}
_KINDS_FOR = {
    "language": ("code",),
    "image": ("container",),
    "ports": ("container",),
    "psc_projects": ("shell", "container", "browser"),
    "warm_pool": ("shell", "container", "browser"),
    "snapshot": ("shell", "container", "browser"),
    "template": ("shell", "container", "browser"),
}
# Without a size Google keeps about ten sandboxes ready, and it may take 0 for none given.
_SMALLEST_POOL = 1
_CATEGORIES = {
    "shell": "DEFAULT_CONTAINER_CATEGORY_SHELL_SANDBOX",
    "browser": "DEFAULT_CONTAINER_CATEGORY_COMPUTER_USE",
}
_ENVIRONMENTS = {"shell": "shell_environment", "browser": "computer_use_environment"}
_MACHINES = ((2, 1.5 * 2**30, None), (4, 4 * 2**30, "MACHINE_CONFIG_VCPU4_RAM4GIB"))
_LONGEST_CODE_TTL = 14 * 86400


def variant(options: VertexOptions) -> str:
    return options.language if options.kind == "code" else options.kind


def check(options: VertexOptions) -> None:
    """Refuse what this kind cannot honour."""
    given = {name for name in options.model_fields_set if getattr(options, name) not in (None, ())}
    for name, kinds in _KINDS_FOR.items():
        if name in given and options.kind not in kinds:
            raise ConfigError(
                f"On vertex, kind={options.kind} cannot honour {name}. "
                f"Drop the option, or set kind={' or '.join(kinds)}."
            )
    check_settings(options, CAPABILITIES[variant(options)])
    for origin in given & {"snapshot", "template"}:
        if not _names.is_short(reference := getattr(options, origin), origin):
            _names.parse(reference, origin)
        fixed = [name for name in (*TEMPLATE_OPTIONS, "template") if name in given - {origin}]
        if fixed:
            raise ConfigError(f"A Vertex AI {origin} fixes {', '.join(fixed)}. Drop the option.")
    if options.kind == "code":
        _machine(options)
        if options.network:
            raise ConfigError("On vertex, kind=code has no network. Use kind=shell.")
        if options.ttl > _LONGEST_CODE_TTL:
            raise ConfigError("On vertex, the ttl of kind=code is at most 14d.")


def check_settings(options: VertexOptions, capabilities: Capabilities) -> None:
    if (options.workdir or options.env) and not capabilities.shell:
        raise ConfigError("This kind of Vertex AI sandbox has no shell, so no workdir and no env.")


def sandbox_spec(options: VertexOptions) -> dict[str, Any] | None:
    """Only for the code kind: the service may refuse a spec beside a template."""
    if options.kind != "code":
        return None
    language = f"LANGUAGE_{options.language.upper()}"
    environment = {"code_language": language, "machine_config": _machine(options)}
    return {"code_execution_environment": environment}


def template_config(options: VertexOptions) -> dict[str, Any]:
    """Its hash names the template, so any change here leaves users' templates unused."""
    container: dict[str, Any] = {}
    config: dict[str, Any] = {"egress_control_config": {"internet_access": bool(options.network)}}
    if options.kind != "container":
        container["default_container_category"] = _CATEGORIES[options.kind]
        config["default_container_environment"] = container
    elif options.image:
        container["custom_container_spec"] = {"image_uri": options.image}
        container["ports"] = [{"port": port} for port in sorted({*options.ports} or {8080})]
        config["custom_container_environment"] = container
    else:
        raise ConfigError("On vertex, kind=container needs an image from Artifact Registry.")
    sizes = {
        "cpu": options.cpu and f"{max(round(options.cpu * 1000), 1)}m",
        "memory": options.memory and f"{-(-options.memory // 2**20)}Mi",
    }
    if sizes := {name: size for name, size in sizes.items() if size}:
        container["resources"] = {"requests": sizes, "limits": sizes}
    if options.psc_projects:
        config["ingress_control_config"] = {
            "enable_private_service_connect": True,
            "project_allowlist": sorted({*options.psc_projects}),
        }
    size = _SMALLEST_POOL if options.warm_pool is None else options.warm_pool
    # The SDK's config has no field for it.
    config["http_options"] = {"extra_body": {"warmPoolConfig": {"targetInstanceCount": size}}}
    return config


def variant_of_spec(spec: Any) -> str | None:
    if code := spec and spec.code_execution_environment:
        return "javascript" if code.code_language == "LANGUAGE_JAVASCRIPT" else "python"
    present = (name for name, field in _ENVIRONMENTS.items() if getattr(spec, field, None))
    return next(present, None)


def variant_of_template(template: Any) -> str:
    category = getattr(template.default_container_environment, "default_container_category", None)
    return next((name for name, each in _CATEGORIES.items() if each == category), "container")


def _machine(options: VertexOptions) -> str | None:
    for cpu, memory, name in _MACHINES:
        if (options.cpu or 0) <= cpu and (options.memory or 0) <= memory:
            return name
    raise ConfigError("On vertex, kind=code has at most cpu=4 and memory=4GiB. Use kind=shell.")
