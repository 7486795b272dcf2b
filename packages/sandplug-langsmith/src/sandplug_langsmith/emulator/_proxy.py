"""The proxy's configuration. No traffic passes through it here."""

from __future__ import annotations

import copy
import fnmatch
from urllib.parse import urlsplit

from ._replies import Refusal, View


def applied(config: View, managed_hosts: list[str] | None) -> View:
    """What holds for a sandbox whose create asked for `config`."""
    if len(config.get("access_control", {})) > 1:
        raise Refusal(400, "InvalidRequest", "Give only one of allow_list and deny_list")
    return {**config, "access_control": {"allow_list": managed_hosts}} if managed_hosts else config


def shown(config: View) -> View:
    """Opaque values are never given back."""
    config = copy.deepcopy(config)
    for header in (each for rule in config.get("rules", ()) for each in rule.get("headers", ())):
        if header["type"] == "opaque":
            header["is_set"] = bool(header.pop("value"))
    return config


def variables(config: View) -> dict[str, str]:
    rules = config.get("rules", ())
    return {name: value for rule in rules for name, value in rule.get("env_vars", {}).items()}


def added_headers(config: View, url: str) -> dict[str, str]:
    """The first rule that matches wins. One that names no scheme covers plain HTTP too."""
    target = urlsplit(url)
    for rule in config.get("rules", ()):
        hosts = [fnmatch.fnmatch(target.hostname or "", host) for host in rule["match_hosts"]]
        if any(hosts) and rule.get("match_scheme") in (None, target.scheme):
            return {header["name"]: header["value"] for header in rule.get("headers", ())}
    return {}
