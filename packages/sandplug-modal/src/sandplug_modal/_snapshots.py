"""Snapshots are images. The SDK cannot list those, so an empty, named Dict stands for each."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sandplug import SnapshotInfo

if TYPE_CHECKING:
    import modal

_PREFIX = "sandplug-snapshot."
_SAVE_SECONDS = 600


@dataclass(frozen=True)
class Snapshots:
    client: modal.Client
    environment: str | None

    def save(self, sandbox: modal.Sandbox) -> str:
        import modal

        image_id = sandbox.snapshot_filesystem(_SAVE_SECONDS, ttl=None).object_id
        try:
            modal.Dict.objects.create(
                _PREFIX + image_id,
                allow_existing=True,
                environment_name=self.environment,
                client=self.client,
            )
        except BaseException:
            modal.Image.objects.delete(image_id, client=self.client)  # Nobody could find it.
            raise
        return image_id

    def list(self) -> list[SnapshotInfo]:
        import modal

        found = modal.Dict.objects.list(environment_name=self.environment or "", client=self.client)
        return [
            SnapshotInfo(name.removeprefix(_PREFIX), entry.info().created_at.timestamp())
            for entry in found
            if (name := entry.name or "").startswith(_PREFIX)
        ]

    def delete(self, image_id: str) -> None:
        """An image that is not one of our snapshots is left alone."""
        import modal

        if not re.fullmatch(r"im-\w{1,40}", image_id, re.ASCII):
            return
        name, environment = _PREFIX + image_id, self.environment
        try:
            modal.Dict.from_name(name, environment_name=environment).hydrate(self.client)
        except modal.exception.NotFoundError:
            return
        with contextlib.suppress(modal.exception.NotFoundError):
            modal.Image.objects.delete(image_id, client=self.client)
        with contextlib.suppress(modal.exception.NotFoundError):
            modal.Dict.objects.delete(name, environment_name=environment, client=self.client)
