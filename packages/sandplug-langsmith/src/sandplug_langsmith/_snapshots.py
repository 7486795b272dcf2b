"""Snapshots, which LangSmith makes from images and from sandboxes alike."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from sandplug import ProviderError, SandboxGoneError
from sandplug.provider import wait_until

from ._errors import translated
from ._options import GIB, LangSmithOptions

if TYPE_CHECKING:
    from langsmith.sandbox import Sandboxes

CAPTURED = "sandplug-snapshot-"


def capture(client: Sandboxes, sandbox_name: str) -> str:
    name = CAPTURED + os.urandom(8).hex()
    return _made(client, name, lambda: client.capture_snapshot(sandbox_name, name, timeout=0))


def of_image(client: Sandboxes, image: str, options: LangSmithOptions) -> str:
    """The image's snapshot, which is built on first use."""
    architecture, disk = options.architecture, options.disk or 16 * GIB
    digest = hashlib.sha256(repr((image, architecture, disk)).encode()).hexdigest()
    name = f"sandplug-image-{digest[:24]}"

    def build() -> None:
        with contextlib.suppress(SandboxGoneError), translated():
            if client.get_snapshot(name).status in ("building", "ready"):
                return
        client.create_snapshot(
            name, image, disk, tag="latest", architecture=architecture, timeout=0
        )

    return _made(client, name, build)


def _made(client: Sandboxes, name: str, begin: Callable[[], object]) -> str:
    """Follows it by name, so that a lost reply loses no snapshot."""
    lost = None
    try:
        with translated():
            begin()
    except ProviderError as error:
        if not error.retryable:  # Not being ready within `timeout=0` is retryable.
            raise
        lost = error

    @translated()
    def ready() -> str | None:
        snapshot = client.get_snapshot(name)
        if snapshot.status not in ("building", "ready"):
            raise ProviderError(f"Snapshot {name} failed: {snapshot.status_message}")
        return snapshot.id if snapshot.status == "ready" else None

    try:
        return wait_until(ready, seconds=1800, what=f"snapshot {name}")
    except SandboxGoneError as error:
        raise lost or ProviderError(f"Snapshot {name} was deleted meanwhile.") from error
