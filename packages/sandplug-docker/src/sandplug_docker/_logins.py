"""The logins that `docker login` has stored, as the engine wants them in a header."""

from __future__ import annotations

import base64
import contextlib
import json
import logging
import subprocess
from collections.abc import Iterable

from ._address import client_config

logger = logging.getLogger("sandplug.docker")

_HUB = "https://index.docker.io/v1/"  # The key under which `docker login` files Docker Hub.


def for_pull(image: str) -> dict[str, str]:
    return {"X-Registry-Auth": _encoded(_login(_registry_of(image)))}


def for_build(images: Iterable[str]) -> dict[str, str]:
    logins = {registry: _login(registry) for registry in set(map(_registry_of, images))}
    return {"X-Registry-Config": _encoded({name: each for name, each in logins.items() if each})}


def _encoded(value: object) -> str:
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode()


def _registry_of(name: str) -> str:
    first, slash, _ = name.partition("/")
    is_host = slash and (first == "localhost" or "." in first or ":" in first)
    return first if is_host and first not in ("docker.io", "index.docker.io") else _HUB


def _login(registry: str) -> dict[str, str]:
    """What `docker login` stored for a registry. Public images need nothing."""
    config = client_config()
    if helper := (config.get("credHelpers") or {}).get(registry) or config.get("credsStore"):
        return _ask_helper(helper, registry)
    stored = config.get("auths") or {}
    entry = stored.get(registry) or stored.get(f"https://{registry}") or {}
    if token := entry.get("identitytoken"):
        return {"identitytoken": token, "serveraddress": registry}
    with contextlib.suppress(ValueError):
        user, password = base64.b64decode(entry.get("auth", "")).decode().split(":", 1)
        return {"username": user, "password": password, "serveraddress": registry}
    return {}


def _ask_helper(helper: str, registry: str) -> dict[str, str]:
    command = [f"docker-credential-{helper}", "get"]
    try:
        done = subprocess.run(command, input=registry.encode(), capture_output=True, timeout=60)
        found = json.loads(done.stdout)
        user, secret = found["Username"], found["Secret"]
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        logger.info("%s gave no login for %s", command[0], registry)
        return {}
    if user == "<token>":
        return {"identitytoken": secret, "serveraddress": registry}
    return {"username": user, "password": secret, "serveraddress": registry}
