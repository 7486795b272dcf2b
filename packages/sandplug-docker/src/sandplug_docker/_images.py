"""Images: pulling them, and keeping snapshots as images."""

from __future__ import annotations

import contextlib
import json
import logging
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sandplug import AuthError, ConfigError, ProviderError, SandboxError, SnapshotInfo

from . import _logins
from ._engine import Engine, EngineError, describe

logger = logging.getLogger("sandplug.docker")

_SNAPSHOTS = "localhost/sandplug-snapshot"
_LABELS = "sandplug-snapshot-labels"
_SNAPSHOT_ID = re.compile(r"[0-9a-f]{16}")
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


def commit(engine: Engine, container: str, user: str, labels: Mapping[str, str]) -> str:
    snapshot_id = secrets.token_hex(8)
    # The container's own user is the timer's. In hex, no label can be read as an instruction.
    changes = f"USER {user}\nLABEL {_LABELS}={json.dumps(dict(labels)).encode().hex()}"
    query = {"container": container, "repo": _SNAPSHOTS, "tag": snapshot_id, "pause": "true"}
    # Podman fails without a body.
    engine.call("POST", "/commit", {}, timeout=_SLOW_SECONDS, changes=changes, **query)
    return snapshot_id


def list_snapshots(engine: Engine) -> Iterator[SnapshotInfo]:
    for image in engine.call("GET", "/images/json"):
        for name in image.get("RepoTags") or ():
            repository, _, tag = name.rpartition(":")
            if repository == _SNAPSHOTS and _SNAPSHOT_ID.fullmatch(tag):
                stored = (image.get("Labels") or {}).get(_LABELS)
                labels = json.loads(bytes.fromhex(stored)) if stored else {}
                yield SnapshotInfo(tag, image["Created"], labels)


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
    with engine.open(
        "POST",
        "/images/create",
        query=query,
        headers=_logins.for_pull(name),
        timeout=_SLOW_SECONDS,
    ) as progress:
        for line in said_in(progress):
            logger.debug("%s", line)


def said_in(progress: Iterable[bytes]) -> Iterator[str]:
    """The output of a pull or a build. A failure may come under status 200, as the last line."""
    for line in progress:
        with contextlib.suppress(ValueError):
            event = json.loads(line)
            if problem := event.get("error") or event.get("errorDetail", {}).get("message"):
                raise EngineError(problem)
            yield event.get("stream") or event.get("status") or ""


def _failed_pull(name: str, error: ProviderError) -> SandboxError:
    message = f"Cannot pull {name}. {str(error).strip().rstrip('.')}."
    if _DENIED.search(str(error)):
        return AuthError(f"{message} Check the name, and `docker login` if the image is private.")
    if _MISSING.search(str(error)):
        return ConfigError(f"{message} Check the name and the tag.")
    return ProviderError(message, retryable=error.retryable)
