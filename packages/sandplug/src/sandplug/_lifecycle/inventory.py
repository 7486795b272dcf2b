"""Listing and reaping sandboxes, and listing and deleting snapshots."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

from .._concurrency.drivers import ASYNC, BLOCKING, drive
from .._config.spec import Target, format_uri, resolve
from .._errors import ConfigError, SandboxError, UnsupportedError
from .._ops import arguments
from .._provider.base import MARK_LABEL, Provider
from .._provider.waiting import retrying
from .._results import SandboxInfo, SnapshotInfo
from .._sessions import locks
from .._telemetry import Subject, about
from . import marks, ownership

logger = logging.getLogger("sandplug")


def list_sandboxes(spec: str | None = None, **options: Any) -> list[SandboxInfo]:
    """The provider's living sandboxes that sandplug made, oldest first.

    An id or `labels` in the spec narrows the list. A service's listing may lag by some seconds.
    """
    return drive(BLOCKING.offload(lambda: _list_sandboxes(resolve(spec, options))))


async def alist_sandboxes(spec: str | None = None, **options: Any) -> list[SandboxInfo]:
    """The async twin of `list_sandboxes`."""
    return await ASYNC.offload(lambda: _list_sandboxes(resolve(spec, options)))


def reap(spec: str | None = None, dry_run: bool = False, **options: Any) -> list[SandboxInfo]:
    """Destroy the sandboxes whose owner is known to be dead, and return them.

    Kept sandboxes, those of a session, those owned from another machine and those that sandplug
    did not make are never touched. If one cannot be destroyed, the others still are, and then
    its error is raised.
    """
    return drive(BLOCKING.offload(lambda: _reap(resolve(spec, options), dry_run)))


async def areap(
    spec: str | None = None, dry_run: bool = False, **options: Any
) -> list[SandboxInfo]:
    """The async twin of `reap`."""
    return await ASYNC.offload(lambda: _reap(resolve(spec, options), dry_run))


def list_snapshots(spec: str | None = None, **options: Any) -> list[SnapshotInfo]:
    """The provider's snapshots, oldest first."""
    return drive(BLOCKING.offload(lambda: _list_snapshots(resolve(spec, options))))


async def alist_snapshots(spec: str | None = None, **options: Any) -> list[SnapshotInfo]:
    """The async twin of `list_snapshots`."""
    return await ASYNC.offload(lambda: _list_snapshots(resolve(spec, options)))


def delete_snapshot(spec: str | None, id: str, **options: Any) -> None:
    """Delete a snapshot. One that is gone is no error."""
    drive(BLOCKING.offload(lambda: _delete_snapshot(resolve(spec, options), id)))


async def adelete_snapshot(spec: str | None, id: str, **options: Any) -> None:
    """The async twin of `delete_snapshot`."""
    await ASYNC.offload(lambda: _delete_snapshot(resolve(spec, options), id))


def _list_sandboxes(target: Target) -> list[SandboxInfo]:
    provider, wanted = target.provider, target.provider.options.labels
    return [
        _for_users(provider, info)
        for info in listed(provider, {**wanted, **marks.OURS})
        if target.sandbox_id in (None, info.id) and wanted.items() <= info.labels.items()
    ]


def _reap(target: Target, dry_run: bool) -> list[SandboxInfo]:
    orphans = [info for info in _list_sandboxes(target) if marks.owner_is_dead(info.mark)]
    if not dry_run:
        locks.sweep()
        destroy_all(target.provider, orphans)
        if not target.sandbox_id and not target.provider.options.labels:
            _reap_resources(target.provider)
    return orphans


def _reap_resources(template: Provider[Any]) -> None:
    """Delete what outlived its sandbox: a fork's snapshot, and whatever the provider made."""

    @functools.cache
    def living() -> set[str | None]:
        return {info.mark for info in listed(template, marks.OURS)}

    def is_orphan(mark: str) -> bool:
        # Only an owner's death shows that its sandbox is not about to be listed.
        return marks.owner_is_dead(mark) and mark not in living()

    with contextlib.closing(ownership.sibling(template)) as provider:
        retrying(lambda: provider.reap_resources(is_orphan))
        if provider.capabilities.snapshot:
            for info in retrying(lambda: list(provider.list_snapshots())):
                if marks.owner_is_dead(info.labels.get(MARK_LABEL)):
                    retrying(functools.partial(provider.delete_snapshot, info.id))


def _list_snapshots(target: Target) -> list[SnapshotInfo]:
    with contextlib.closing(target.provider) as provider:
        found = sorted(retrying(lambda: list(provider.list_snapshots())), key=_seniority)
    return [dataclasses.replace(info, labels=_users_labels(info.labels)) for info in found]


def _delete_snapshot(target: Target, snapshot_id: str) -> None:
    if not arguments.text(snapshot_id, "snapshot id"):
        raise ConfigError("The snapshot id is empty. list_snapshots() shows the ids.")
    with contextlib.closing(target.provider) as provider:
        retrying(lambda: provider.delete_snapshot(snapshot_id))
    logger.info("Deleted %s snapshot %s", provider.name, snapshot_id)


def listed(template: Provider[Any], labels: Mapping[str, str]) -> list[SandboxInfo]:
    """Our sandboxes, oldest first. `labels` is only a hint: some services have none."""
    if not template.capabilities.attach:
        raise UnsupportedError(f"The {template.name} provider cannot list its sandboxes.")
    with contextlib.closing(ownership.sibling(template)) as provider:
        found = retrying(lambda: {info.id: info for info in provider.list(labels)})
    return sorted((info for info in found.values() if marks.is_ours(info.mark)), key=_seniority)


def destroy_all(
    template: Provider[Any], sandboxes: Iterable[SandboxInfo], namespace: str | None = None
) -> None:
    failures = []
    for info in sandboxes:
        subject = Subject(template.name, info.id, _users_labels(info.labels), namespace)
        try:
            ownership.destroy_by_id(ownership.sibling(template), info.id, subject)
        except SandboxError as error:
            with about(subject):
                logger.warning("Could not destroy %s sandbox %s: %s", template.name, info.id, error)
            failures.append(error)
    if failures:
        raise failures[0]


def _seniority(info: SandboxInfo | SnapshotInfo) -> tuple[float, str]:
    return math.inf if info.created is None else info.created, info.id


def _for_users(provider: Provider[Any], info: SandboxInfo) -> SandboxInfo:
    uri = format_uri(provider, info.id, provider.location)
    return dataclasses.replace(info, labels=_users_labels(info.labels), uri=uri)


def _users_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in labels.items() if not name.startswith("sandplug")}
