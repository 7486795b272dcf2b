"""Images: pulling them, and keeping snapshots as images."""

from __future__ import annotations

import base64
import contextlib
import json
import logging
import re
import secrets
import subprocess
from collections.abc import Iterator
from typing import Any

from sandplug import AuthError, ConfigError, ProviderError, SandboxError, SnapshotInfo

from ._address import client_config
from ._engine import Engine, EngineError, describe

logger = logging.getLogger("sandplug.docker")

_SNAPSHOTS = "localhost/sandplug-snapshot"
_SNAPSHOT_ID = re.compile(r"[0-9a-f]{16}")
_HUB = "https://index.docker.io/v1/"  # The key under which `docker login` files Docker Hub.
_SLOW_SECONDS = 1800
_DENIED = re.compile(r"unauthorized|denied|authentication required|credentials|password", re.I)
_MISSING = re.compile(r"manifest unknown|name unknown|not found|does not exist|no matching", re.I)


def obtain(engine: Engine, name: str) -> dict[str, Any]:
    """The image's description, after pulling it if the engine lacks it."""
    if not (image := _inspect(engine, name)):
        logger.info("Pulling %s", name)
        try:
            _pull(engine, name)
        except ProviderError as error:
            raise _failed_pull(name, error) from error
    if not (image := image or _inspect(engine, name)):
        raise ProviderError(f"The pull of {name} ended without an image.", retryable=True)
    return image


def find_snapshot(engine: Engine, snapshot_id: str, base: str | None) -> dict[str, Any]:
    """`base` is an image that was asked for as well, which the snapshot must not contradict."""
    name = f"{_SNAPSHOTS}:{snapshot_id}"
    if not (_SNAPSHOT_ID.fullmatch(snapshot_id) and (image := _inspect(engine, name))):
        raise ConfigError(f"This engine has no snapshot {snapshot_id!r}. See list_snapshots.")
    if base and (described := _inspect(engine, base)):
        layers = described["RootFS"]["Layers"]
        if image["RootFS"]["Layers"][: len(layers)] != layers:
            raise ConfigError(f"Snapshot {snapshot_id} was not made from {base}. Drop the image.")
    return image


def commit(engine: Engine, container: str, user: str) -> str:
    snapshot_id = secrets.token_hex(8)
    # The container's own user is the timer's. Podman fails without a body.
    query = {"container": container, "repo": _SNAPSHOTS, "tag": snapshot_id, "pause": "true"}
    engine.call("POST", "/commit", {}, timeout=_SLOW_SECONDS, changes=f"USER {user}", **query)
    return snapshot_id


def list_snapshots(engine: Engine) -> Iterator[SnapshotInfo]:
    for image in engine.call("GET", "/images/json"):
        for name in image.get("RepoTags") or ():
            repository, _, tag = name.rpartition(":")
            if repository == _SNAPSHOTS and _SNAPSHOT_ID.fullmatch(tag):
                yield SnapshotInfo(tag, image["Created"])


def delete_snapshot(engine: Engine, snapshot_id: str) -> None:
    try:
        if _SNAPSHOT_ID.fullmatch(snapshot_id):
            # Never by force: Podman would remove the containers that were made from it.
            engine.call("DELETE", f"/images/{_SNAPSHOTS}:{snapshot_id}")
    except EngineError as error:
        if error.status == 409:
            message = f"Snapshot {snapshot_id} is in use. Destroy the sandboxes made from it first."
            raise ProviderError(message) from error
        if error.status != 404:
            raise


def _inspect(engine: Engine, name: str) -> dict[str, Any] | None:
    return describe(engine, f"/images/{name}")


def _pull(engine: Engine, name: str) -> None:
    # With neither tag nor digest, the engine would pull every tag.
    query = {"fromImage": name if ":" in name.rpartition("/")[2] else f"{name}:latest"}
    login = base64.urlsafe_b64encode(json.dumps(_login(_registry_of(name))).encode()).decode()
    with engine.open(
        "POST",
        "/images/create",
        query=query,
        headers={"X-Registry-Auth": login},
        timeout=_SLOW_SECONDS,
    ) as progress:
        # A failure may come under status 200, as the last line.
        for line in progress:
            with contextlib.suppress(ValueError):
                event = json.loads(line)
                if problem := event.get("error") or event.get("errorDetail", {}).get("message"):
                    raise EngineError(problem)


def _failed_pull(name: str, error: ProviderError) -> SandboxError:
    message = f"Cannot pull {name}. {str(error).strip().rstrip('.')}."
    if _DENIED.search(str(error)):
        return AuthError(f"{message} Check the name, and `docker login` if the image is private.")
    if _MISSING.search(str(error)):
        return ConfigError(f"{message} Check the name and the tag.")
    return ProviderError(message, retryable=error.retryable)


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
