"""Bounds the number of live sandboxes in a namespace.

Creators on one machine queue, and each counts those ahead of it beside the listed sandboxes.
Those on other machines cannot be seen before they are listed, so each creator counts once more
when the listing shows its own, and gives way if that is one too many.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from .._concurrency.drivers import Driver
from .._errors import QuotaExceededError
from .._lifecycle import inventory, marks
from .._provider.base import Provider
from .._results import SandboxInfo
from .locks import Ticket
from .waiting import Patience


class Cap:
    def __init__(self, provider: Provider[Any], namespace: str, most: int) -> None:
        self._provider = provider
        self._namespace = namespace
        self._most = most

    def queue(self, digest: str) -> Ticket:
        """A place among this machine's creators. Close it once the new sandbox is listed."""
        tag = marks.namespace_tag(self._namespace)
        return Ticket(f"{self._provider.name}-{tag}", note=digest)

    async def await_room(
        self, driver: Driver, ticket: Ticket, patience: Patience, ended: Container[str]
    ) -> None:
        """Also returns if the key has got a sandbox meanwhile, which needs no room.

        `ended` are the ids of sandboxes that are gone, though the listing may still show them.
        """
        while True:
            # In this order, a creator that finishes between the two is still counted.
            keys: set[str | None] = set(ticket.ahead())
            found = await driver.offload(self._listed)
            listed = {marks.session_of(info.mark) for info in found if info.id not in ended}
            if len(keys | listed) < self._most or ticket.note in listed:
                return
            if not await patience.pause(2):
                raise self.full()

    async def admits(self, driver: Driver, ours: SandboxInfo) -> bool:
        """Of two that are equally old, each counts the other: both giving way is safe."""
        others = [info for info in await driver.offload(self._listed) if info.id != ours.id]
        seniors = [info for info in others if is_as_old(info, ours)]
        return len(seniors) < self._most

    def full(self) -> QuotaExceededError:
        return QuotaExceededError(
            f"The namespace {self._namespace!r} is at its max_sandboxes of {self._most}. "
            "End a session, or pass wait= to the lease."
        )

    def _listed(self) -> list[SandboxInfo]:
        found = inventory.listed(self._provider, marks.OURS)
        return [info for info in found if marks.is_in_namespace(info.mark, self._namespace)]


def is_as_old(rival: SandboxInfo, ours: SandboxInfo) -> bool:
    return ours.created is None or (rival.created or 0) <= ours.created
