"""Snapshots are images. The SDK cannot list those, so an empty, named Dict stands for each.

Labels are in the names of further Dicts, as a Dict's entries expire after a week without use.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sandplug import ConfigError, SnapshotInfo

from . import _records

if TYPE_CHECKING:
    import modal

_PREFIX = "sandplug-snapshot."
_SAVE_SECONDS = 600
_MOST_LABEL_DICTS = 40


@dataclass(frozen=True)
class Snapshots:
    client: modal.Client
    environment: str | None

    def save(self, sandbox: modal.Sandbox, labels: Mapping[str, str]) -> str:
        import modal

        pieces = _records.split(dict(labels), _labels_prefix("")) if labels else {}
        if len(pieces) > _MOST_LABEL_DICTS:
            raise ConfigError("On Modal, a snapshot's labels may take about 1,000 bytes in all.")
        image_id = sandbox.snapshot_filesystem(_SAVE_SECONDS, ttl=None).object_id
        names = [f"{_labels_prefix(image_id)}{number}.{text}" for number, text in pieces.items()]
        names.append(_PREFIX + image_id)  # Last, so that it is never listed without its labels.
        try:
            for name in names:
                modal.Dict.objects.create(
                    name, allow_existing=True, environment_name=self.environment, client=self.client
                )
        except BaseException:
            self._remove(image_id, names)  # Nobody could find it.
            raise
        return image_id

    def list(self) -> list[SnapshotInfo]:
        dicts = self._dicts()
        pieces = {name: name.rpartition(".")[2] for name in dicts}
        return [
            SnapshotInfo(
                image_id,
                entry.info().created_at.timestamp(),
                _records.join(pieces, _labels_prefix(image_id)),
            )
            for name, entry in dicts.items()
            if (image_id := name.removeprefix(_PREFIX)) != name
        ]

    def delete(self, image_id: str) -> None:
        """An image that is not one of our snapshots is left alone."""
        if re.fullmatch(r"im-\w{1,40}", image_id, re.ASCII):
            names = self._dicts()
            if _PREFIX + image_id in names:
                labels = (name for name in names if name.startswith(_labels_prefix(image_id)))
                self._remove(image_id, (*labels, _PREFIX + image_id))

    def _dicts(self) -> dict[str, modal.Dict]:
        import modal

        found = modal.Dict.objects.list(environment_name=self.environment or "", client=self.client)
        return {entry.name or "": entry for entry in found}

    def _remove(self, image_id: str, names: Iterable[str]) -> None:
        import modal

        with contextlib.suppress(modal.exception.NotFoundError):
            modal.Image.objects.delete(image_id, client=self.client)
        for name in names:
            modal.Dict.objects.delete(
                name, allow_missing=True, environment_name=self.environment, client=self.client
            )


def _labels_prefix(image_id: str) -> str:
    return f"sandplug-label.{hashlib.sha256(image_id.encode()).hexdigest()[:10]}."
