"""Finds the one sandbox that is bound to a session key, or makes it.

The mark in the service's listing is the only proof that a sandbox belongs to a key. A new
sandbox is handed out once the listing shows it, so whoever comes later finds it there.

Callers on one machine take turns under a lock. Those on different machines may each create one:
all list again, and each that sees a rival as old as its own, or older, destroys its own. A note
inside the sandbox tells the others when the winner has finished setting it up.
"""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import time
from typing import Any

from .._concurrency.drivers import Driver
from .._config.spec import Target
from .._errors import ProviderError, SandboxBusyError, SandboxGoneError
from .._lifecycle import inventory, marks, ownership
from .._lifecycle.opening import open_target, renew
from .._ops.commands.setup import SETUP_SECONDS, SetupScript
from .._provider.base import Provider
from .._results import SandboxInfo
from .._sandbox import Sandbox
from .._wire.envelope import Call

logger = logging.getLogger("sandplug.sessions")

LISTING_SECONDS = 60.0  # How far a listing may lag.
NOTE_SECONDS = 10.0  # How long a sandbox may answer before its creator has left a note in it.
_SECOND_LOOKS = (0.1, 0.4)
_MOST_RACES = 8


class _Outrun(Exception):
    """Another machine made a sandbox for this key first."""


def bound_to(provider: Provider[Any], digest: str) -> list[SandboxInfo]:
    """Oldest first."""
    found = inventory.listed(provider, {marks.SESSION_LABEL: digest})
    return [info for info in found if marks.session_of(info.mark) == digest]


class Binder:
    """One lease's search."""

    def __init__(
        self, driver: Driver, provider: Provider[Any], digest: str, setup: SetupScript | None
    ) -> None:
        self._driver = driver
        self._provider = provider
        self._digest = digest
        self._setup = setup
        self._ended: set[str] = set()  # Listings may still show these.

    async def find(self, recorded: str | None) -> Sandbox | None:
        """The recorded sandbox if it lives and is this key's, else the key's oldest."""
        candidates = await self._list()
        for pause in _SECOND_LOOKS:
            if recorded and not candidates:  # One stale listing must not cost a user their files.
                await self._driver.sleep(pause)
                candidates = await self._list()
        for info in sorted(candidates, key=lambda info: info.id != recorded):
            try:
                return await self._adopt(info, known=info.id == recorded)
            except SandboxGoneError:
                self._ended.add(info.id)
        return None

    async def create(self) -> Sandbox:
        for race in range(_MOST_RACES):
            target = Target(ownership.sibling(self._provider), None)
            try:
                return await open_target(
                    self._driver, target, session=self._digest, prepare=self._compete
                )
            except _Outrun:
                # Equals both give way, so they must not come back in step.
                await self._driver.sleep(os.urandom(1)[0] / 255 * min(0.25 * 2**race, 4))
            if sandbox := await self.find(None):
                return sandbox
        raise SandboxBusyError("Other machines keep creating this session's sandbox. Try again.")

    async def _list(self) -> list[SandboxInfo]:
        found = await self._driver.offload(
            functools.partial(bound_to, self._provider, self._digest)
        )
        return [info for info in found if info.id not in self._ended]

    async def _compete(self, sandbox: Sandbox) -> None:
        await self._note(sandbox, "write_note", marks.new_launch({}, keep=False).mark)
        began = time.monotonic()
        while sandbox.id not in (listing := {info.id: info for info in await self._list()}):
            waited = time.monotonic() - began
            if waited > LISTING_SECONDS:
                raise ProviderError(
                    f"The {sandbox.provider} listing does not show a new sandbox after "
                    f"{waited:.0f} s, so no later lease could find it.",
                    retryable=True,
                )
            await self._driver.sleep(_pause_after(waited))
        ours = listing.pop(sandbox.id).created
        if any(ours is None or (rival.created or 0) <= ours for rival in listing.values()):
            logger.info("Sandbox %s gives way to an older one for its key", sandbox.id)
            self._ended.add(sandbox.id)
            raise _Outrun
        await self._set_up(sandbox)

    async def _set_up(self, sandbox: Sandbox) -> None:
        if self._setup:
            await self._setup.run(sandbox._runtime(self._driver))
        await self._note(sandbox, "write_note", "ready")

    async def _adopt(self, info: SandboxInfo, *, known: bool) -> Sandbox:
        async def prepare(sandbox: Sandbox) -> None:
            if not known and sandbox.capabilities.shell:
                await self._await_ready(sandbox, info)
            ttl = self._provider.options.ttl
            # Without a known expiry, extending might cut short what `sb.extend` has granted.
            if info.expires is not None and info.expires < time.time() + ttl:
                await renew(sandbox._runtime(self._driver), ttl)

        target = Target(ownership.sibling(self._provider), info.id)
        return await open_target(self._driver, target, prepare=prepare)

    async def _await_ready(self, sandbox: Sandbox, info: SandboxInfo) -> None:
        longest = self._provider.ready_seconds + LISTING_SECONDS + 2 * SETUP_SECONDS
        began = time.time()
        while "ready" not in (notes := await self._note(sandbox, "read_notes")):
            now = time.time()
            if not notes and now - began > NOTE_SECONDS:
                # Its creator died early, or a command removed the note: so it may hold work.
                logger.warning("Sandbox %s has no note of its setup, which runs now", info.id)
                await self._set_up(sandbox)
                return
            overdue = now - min(began, info.created or began) > longest
            if notes and (overdue or marks.owner_is_dead(notes[0])):
                await self._driver.finish(sandbox._destroy)
                raise SandboxGoneError("Its creator died in mid-setup, so no lease has had it.")
            await self._driver.sleep(_pause_after(now - began))

    async def _note(self, sandbox: Sandbox, function: str, *words: str) -> list[str]:
        if not sandbox.capabilities.shell:
            return []
        name = hashlib.sha256(sandbox.id.encode()).hexdigest()[:16]
        call = Call("binding.sh", (function, name, *words), seconds=10)
        answer = await sandbox._runtime(self._driver).call(call)
        return answer.check(".")[0].decode(errors="replace").split()


def _pause_after(waited: float) -> float:
    return min(0.05 + waited / 4, 2)
