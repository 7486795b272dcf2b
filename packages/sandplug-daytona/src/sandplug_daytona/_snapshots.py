"""Snapshots are images: what Daytona calls a snapshot could not take a new size or network policy.

Images have no labels. So those are the description of an empty secret with the image's name. The
snapshot of a fork is only named for its mark, and needs no access to secrets.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from sandplug import ProviderError, SnapshotInfo
from sandplug.provider import MARK_LABEL, Launch

from . import _secrets

if TYPE_CHECKING:
    from daytona import DaytonaV2Client, v2

IN_USE_SECONDS = 30
_PREFIX, _LABELLED = "sandplug-snapshot-", "-labelled"
_SAVE_SECONDS = 600


def save(api: DaytonaV2Client, sandbox: v2.Sandbox, labels: Mapping[str, str]) -> str:
    name = _PREFIX + os.urandom(8).hex()
    if labels.keys() == {MARK_LABEL}:
        name = labels[MARK_LABEL]
    elif labels:
        name += _LABELLED
    image = sandbox.capture_image(name=name)
    try:
        image = api.images.get(image.id, wait="ready", timeout=_SAVE_SECONDS)
        if image.status != "ready":
            raise ProviderError(f"Daytona could not save the snapshot: {image.error}")
        if name.endswith(_LABELLED):
            text = json.dumps(dict(labels))
            api.secrets.set(name, "none", allowed_domains=["none.invalid"], description=text)
    except BaseException:
        with contextlib.suppress(Exception):
            delete(api, image.id)
        raise
    return image.id


def list_all(api: DaytonaV2Client) -> list[SnapshotInfo]:
    return [
        SnapshotInfo(image.id, image.created_at.timestamp(), _labels(api, image.name))
        for image in api.images.iter()
        if image.name and _is_ours(image.name)
    ]


def delete(api: DaytonaV2Client, image_id: str) -> None:
    """An image that is not one of our snapshots is left alone."""
    from daytona.v2 import ConflictError, NotFoundError

    deadline = time.monotonic() + IN_USE_SECONDS
    with contextlib.suppress(NotFoundError):
        name = api.images.get(image_id).name or ""
        while _is_ours(name):
            try:
                api.images.delete(image_id)
                break
            except ConflictError as error:  # Also for a moment after its last sandbox has gone.
                if time.monotonic() > deadline:
                    raise ProviderError(
                        f"The snapshot {image_id} is in use. "
                        "Destroy the sandboxes that were made from it first."
                    ) from error
                time.sleep(0.5)
        if name.startswith(_PREFIX) and name.endswith(_LABELLED):
            _secrets.discard(api, name)


def _is_ours(name: str) -> bool:
    return name.startswith(_PREFIX) or Launch.is_mark(name)


def _labels(api: DaytonaV2Client, name: str) -> dict[str, str]:
    from daytona.v2 import NotFoundError

    if name.endswith(_LABELLED):
        with contextlib.suppress(NotFoundError):  # It is still being saved.
            return dict(json.loads(api.secrets.get(name).description or "{}"))
    return {MARK_LABEL: name} if Launch.is_mark(name) else {}
