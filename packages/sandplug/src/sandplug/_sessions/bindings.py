"""Finds the one sandbox that is bound to a session key, or makes it.

The mark in the service's listing is the only proof that a sandbox belongs to a key. A new
sandbox is handed out once the listing shows it, so whoever comes later finds it there.

Callers on one machine take turns under a lock. Those on different machines may each create one:
all list again, and each that sees a rival as old as its own, or older, destroys its own. A note
inside the sandbox tells the others when the winner has finished setting it up.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import time
from dataclasses import dataclass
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
from . import leases
from .caps import Cap, is_as_old
from .leases import Lease
from .locks import KeyLock
from .waiting import Patience

logger = logging.getLogger("sandplug.sessions")

LISTING_SECONDS = 60.0  # How far a listing may lag.
NOTE_SECONDS = 10.0  # How long a sandbox may answer before its creator has left a note in it.
_SECOND_LOOKS = (0.1, 0.4)
_MOST_RACES = 8


class _Outrun(Exception):
    """Another machine made a sandbox for this key first."""


class _Surplus(Exception):
    """Other machines have filled the namespace first."""


class _Interrupted(Exception):
    """The sandbox stopped answering while we waited for it. Its holder may have paused it."""


@dataclass(frozen=True)
class Settings:
    """What all leases of one `Sessions` share."""

    provider: Provider[Any]
    namespace: str
    setup: SetupScript | None
    lease_seconds: float
    cap: Cap | None


def bound_to(provider: Provider[Any], digest: str) -> list[SandboxInfo]:
    """Oldest first."""
    found = inventory.listed(provider, {marks.SESSION_LABEL: digest})
    return [info for info in found if marks.session_of(info.mark) == digest]


class Binder:
    """One lease's search. The sandbox that it returns is leased."""

    def __init__(
        self, driver: Driver, settings: Settings, digest: str, lock: KeyLock, patience: Patience
    ) -> None:
        self._driver = driver
        self._settings = settings
        self._provider = settings.provider
        self._digest = digest
        self._lock = lock
        self._patience = patience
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
            except _Interrupted:
                await self._patience.pause(1)
                return await self.find(recorded)
        return None

    async def create(self) -> Sandbox:
        cap = self._settings.cap
        error: Exception = SandboxBusyError(
            "Other machines keep creating this session's sandbox. Try again."
        )
        for race in range(_MOST_RACES):
            try:
                return await (self._create_within(cap) if cap else self._create())
            except (_Outrun, _Surplus) as loss:
                if cap and isinstance(loss, _Surplus):
                    error = cap.full()
                # Equals both give way, so they must not come back in step.
                await self._driver.sleep(os.urandom(1)[0] / 255 * min(0.25 * 2**race, 4))
            if sandbox := await self.find(None):
                return sandbox
        raise error

    async def _create_within(self, cap: Cap) -> Sandbox:
        with contextlib.closing(cap.queue(self._digest)) as ticket:
            await cap.await_room(self._driver, ticket, self._patience, self._ended)
            return await self.find(None) or await self._create()

    async def _create(self) -> Sandbox:
        return await open_target(
            self._driver,
            Target(ownership.sibling(self._provider), None),
            prepare=self._compete,
            session=self._digest,
            namespace=self._settings.namespace,
        )

    async def _list(self) -> list[SandboxInfo]:
        found = await self._driver.offload(
            functools.partial(bound_to, self._provider, self._digest)
        )
        return [info for info in found if info.id not in self._ended]

    async def _compete(self, sandbox: Sandbox) -> None:
        lease = Lease(sandbox, self._lock, self._settings.lease_seconds)
        await lease.take(self._driver, self._patience)
        try:
            await self._win(sandbox)
            await self._set_up(sandbox)
        except BaseException:
            lease.abandon()  # Unreleased, so that nobody takes it before it is destroyed.
            raise

    async def _win(self, sandbox: Sandbox) -> None:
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
        ours, cap = listing.pop(sandbox.id), self._settings.cap
        if any(is_as_old(rival, ours) for rival in listing.values()):
            logger.info("Sandbox %s gives way to an older one for its key", sandbox.id)
            self._ended.add(sandbox.id)
            raise _Outrun
        if cap and not await cap.admits(self._driver, ours):
            logger.info("Sandbox %s is one more than max_sandboxes allows", sandbox.id)
            self._ended.add(sandbox.id)
            raise _Surplus

    async def _set_up(self, sandbox: Sandbox) -> None:
        if self._settings.setup:
            await self._settings.setup.run(sandbox._runtime(self._driver))
        await self._note(sandbox, "write_note", "ready")

    async def _adopt(self, info: SandboxInfo, *, known: bool) -> Sandbox:
        async def prepare(sandbox: Sandbox) -> None:
            woke = info.state == "paused" or sandbox._state.connection.paused
            is_set_up = known or not sandbox.capabilities.shell
            is_set_up = is_set_up or await self._await_ready(sandbox, info)
            lease = Lease(sandbox, self._lock, self._settings.lease_seconds)
            try:
                await lease.take(self._driver, self._patience, woke=woke)
            except ProviderError as error:
                if self._patience.left and not error.retryable and await self._is_paused(info):
                    raise _Interrupted from error
                raise
            try:
                if not is_set_up and "ready" not in await self._note(sandbox, "read_notes"):
                    logger.warning("Sandbox %s has no note of its setup, which runs now", info.id)
                    await self._set_up(sandbox)
                await self._extend(sandbox, info)
            except BaseException:
                await self._driver.finish(lease.release)
                raise

        target = Target(ownership.sibling(self._provider), info.id)
        namespace = self._settings.namespace
        return await open_target(self._driver, target, prepare=prepare, namespace=namespace)

    async def _is_paused(self, info: SandboxInfo) -> bool:
        return any(each.id == info.id and each.state != "running" for each in await self._list())

    async def _extend(self, sandbox: Sandbox, info: SandboxInfo) -> None:
        if self._patience.was_used:  # The holder that we waited for may have extended it.
            info = next((each for each in await self._list() if each.id == info.id), info)
        ttl = self._provider.options.ttl
        # Without a known expiry, extending might cut short what `sb.extend` has granted.
        if info.expires is not None and info.expires < time.time() + ttl:
            await renew(sandbox._runtime(self._driver), ttl)

    async def _await_ready(self, sandbox: Sandbox, info: SandboxInfo) -> bool:
        """False without a note: its creator died early, or a command removed it beside work."""
        longest = self._provider.ready_seconds + LISTING_SECONDS + 2 * SETUP_SECONDS
        began = time.time()
        while "ready" not in (notes := await self._note(sandbox, "read_notes")):
            now = time.time()
            if not notes and now - began > NOTE_SECONDS:
                return False
            overdue = now - min(began, info.created or began) > longest
            if notes and (overdue or await self._creator_died(sandbox, notes[0])):
                await self._driver.finish(sandbox._destroy)
                raise SandboxGoneError("Its creator died in mid-setup, so no lease has had it.")
            await self._driver.sleep(_pause_after(now - began))
        return True

    async def _creator_died(self, sandbox: Sandbox, creator: str) -> bool:
        is_dead = marks.owner_is_dead(creator)
        if not is_dead and leases.has_record(sandbox._state):
            is_dead = await leases.standing(sandbox._runtime(self._driver)) == "lapsed"
        # It may have finished since the notes were read, and then the sandbox may hold work.
        return is_dead and "ready" not in await self._note(sandbox, "read_notes")

    async def _note(self, sandbox: Sandbox, function: str, *words: str) -> list[str]:
        if not sandbox.capabilities.shell:
            return []
        name = leases.file_name(sandbox.id)
        call = Call("binding.sh", (function, name, *words), seconds=10)
        answer = await sandbox._runtime(self._driver).call(call)
        return answer.check(".")[0].decode(errors="replace").split()


def _pause_after(waited: float) -> float:
    return min(0.05 + waited / 4, 2)
