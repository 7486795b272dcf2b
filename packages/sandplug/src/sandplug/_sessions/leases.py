"""Keeps workers on other machines out of a session's sandbox, through a record inside it.

The holder renews the record in the background. Once that has stopped for long enough, the next
worker ends the holder's commands, bars it from further ones and takes over.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import math
import os
import threading
import time

from .._concurrency.drivers import BLOCKING, Driver, drive
from .._errors import SandboxBusyError, SandboxError, SandboxGoneError
from .._provider.options import check_user
from .._sandbox import Sandbox
from .._telemetry import about
from .._wire.envelope import Call
from .._wire.runtime import Runtime
from .._wire.scripts import Word
from .._wire.state import SandboxState
from .locks import KeyLock
from .waiting import Patience

logger = logging.getLogger("sandplug.sessions")

_PLACE_SECONDS = 10  # How long a waiter that has stopped asking keeps its place.
_RELEASE_SECONDS = 10
_MOST_USERS = 16


def busy() -> SandboxBusyError:
    return SandboxBusyError(
        "Another lease holds this session's sandbox. Try again when it has ended, or pass wait=."
    )


def file_name(sandbox_id: str) -> str:
    """Differs by sandbox, so that one made from a snapshot inherits neither note nor lease."""
    return hashlib.sha256(sandbox_id.encode()).hexdigest()[:16]


def has_record(state: SandboxState) -> bool:
    """A provider that runs commands on this very machine needs only the lock on it."""
    return state.capabilities.shell and not is_on_this_machine(state)


def is_on_this_machine(state: SandboxState) -> bool:
    return state.limits.reliable and state.abilities.jobs is not None


async def standing(runtime: Runtime) -> str:
    """`held`, `paused`, `free`, `lapsed` or `missing`."""
    return await _ask(runtime, _RELEASE_SECONDS, "show_lease")


class Lease:
    """One handle's hold on a sandbox. The caller holds `lock` for as long."""

    def __init__(self, sandbox: Sandbox, lock: KeyLock, seconds: float) -> None:
        self._sandbox = sandbox
        self._lock = lock
        self._seconds = seconds
        self._pid = os.getpid()
        self._lost = False
        self._heartbeat: threading.Event | None = None  # Setting it stops the renewals.

    async def take(self, driver: Driver, patience: Patience, *, woke: bool = False) -> None:
        """Raises `SandboxBusyError` when patience runs out. `woke` means that it was paused."""
        sandbox, runtime = self._sandbox, self._sandbox._runtime(driver)
        if not sandbox.capabilities.shell:
            return
        gone = self._lock.sign(runtime.state.ledger.client)
        if not has_record(sandbox._state):
            if gone:
                await _ask(runtime, None, "end_clients", *gone)
            return
        try:
            if displaced := await self._queue(runtime, patience, woke, gone):
                await _end_as_other_users(runtime, displaced)
        except SandboxError:
            raise
        except BaseException:  # Cancelled: we may have been given the lease, or a place.
            await driver.finish(self._give_up)
            raise
        runtime.state.lease = self
        self._start_heartbeat()

    def check(self) -> None:
        if self._lost:
            raise SandboxBusyError(
                "This lease has run out and another worker has taken the sandbox. This process "
                f"had paused it, or did not reach it for {self._seconds:g} s: see lease_timeout."
            )

    def suspend(self) -> None:
        """A paused sandbox's record cannot be renewed or released, so whoever wakes it gets it."""
        if self._stop_heartbeat():
            self._keep("paused")

    def restore(self) -> None:
        self._start_heartbeat()
        self._keep("held")

    def release(self) -> None:
        """Never raises: a lease that cannot be released runs out."""
        if self._pid == os.getpid() and self._stop_heartbeat() and not self._lost:
            self._give_up()

    def abandon(self) -> None:
        """Stop renewing it."""
        self._stop_heartbeat()

    async def _queue(
        self, runtime: Runtime, patience: Patience, woke: bool, gone: list[str]
    ) -> str:
        """Returns the holder that was displaced, if there was one."""
        while True:
            place = _PLACE_SECONDS if patience.left else None
            words = ("take_lease", math.ceil(self._seconds), place, woke, " ".join(gone))
            verdict, _, displaced = (await _ask(runtime, None, *words)).partition(" ")
            if verdict == "held":
                return displaced
            if not place:
                raise busy()
            woke = False
            await patience.pause(1)

    def _give_up(self) -> None:
        try:
            runtime = self._sandbox._runtime(BLOCKING)
            drive(_ask(runtime, _RELEASE_SECONDS, "keep_lease", "free", 0))
        except SandboxGoneError:
            pass
        except (SandboxError, OSError) as error:
            self._lock.keep_signatures()
            with about(self._sandbox._subject):
                logger.warning("The lease of %s is left to run out: %s", self._sandbox.id, error)

    def _keep(self, state: str) -> None:
        words = ("keep_lease", state, math.ceil(self._seconds))
        self._lost = drive(_ask(self._sandbox._runtime(BLOCKING), None, *words)) == "lost"
        self.check()

    def _start_heartbeat(self) -> None:
        self._stop_heartbeat()
        self._heartbeat = stop = threading.Event()
        threading.Thread(target=self._beat, args=[stop], name="sandplug-lease", daemon=True).start()

    def _stop_heartbeat(self) -> bool:
        stop, self._heartbeat = self._heartbeat, None
        if stop:
            stop.set()
        return stop is not None

    def _beat(self, stop: threading.Event) -> None:
        runtime, seconds = self._sandbox._runtime(BLOCKING), self._seconds
        words = ("keep_lease", "held", math.ceil(seconds))
        with about(self._sandbox._subject), contextlib.suppress(SandboxGoneError):
            while not stop.wait(seconds / 4):
                try:
                    verdict = drive(_ask(runtime, seconds / 2, *words))
                except SandboxGoneError:
                    raise
                except (SandboxError, OSError) as error:
                    logger.debug("Could not renew a lease: %s", type(error).__name__)
                    continue
                if verdict == "lost" and not stop.is_set():
                    self._lost = True
                    logger.warning("Another worker has taken over sandbox %s", self._sandbox.id)
                    return


async def _end_as_other_users(runtime: Runtime, client: str) -> None:
    """The names are those of folders, which any command could have made."""
    for user in sorted(set((await _ask(runtime, None, "list_guests")).split()))[:_MOST_USERS]:
        try:
            await _ask(runtime.as_user(check_user(user)), _RELEASE_SECONDS, "end_clients", client)
        except (SandboxError, ValueError, OSError) as error:
            logger.warning("Could not end another user's commands: %s", type(error).__name__)


async def _ask(runtime: Runtime, seconds: float | None, *words: Word) -> str:
    """`seconds` bounds all tries together."""
    variables = {"name": file_name(runtime.state.connection.id)}
    deadline = seconds and time.monotonic() + seconds
    call = Call("session_lease.sh", words, variables, seconds=30, deadline=deadline, sweeps=False)
    return (await runtime.call(call)).check(".")[0].decode(errors="replace").strip()
