"""Sandboxes that are started before they are needed."""

from __future__ import annotations

import atexit
import functools
import logging
import os
import threading
import time
from collections.abc import Iterable
from typing import Any

from .._closing import Closing
from .._concurrency.drivers import ASYNC, BLOCKING, Driver, drive
from .._config.spec import Target
from .._errors import ConfigError, QuotaExceededError, SandboxError, SandboxGoneError
from .._lifecycle import ownership
from .._lifecycle.opening import open_target, renew, resolve_template
from .._ops import arguments
from .._ops.arguments import StrPath
from .._ops.commands.setup import SetupScript
from .._sandbox import Sandbox, SandboxContext
from .._telemetry import Subject, about
from .._wire.envelope import Call
from .waiting import Patience

logger = logging.getLogger("sandplug.pool")

_PROBE_SECONDS = 30
_PATIENCE_AT_EXIT_SECONDS = 60
_open_pools: set[SandboxPool] = set()


class _Slot:
    """One sandbox on its way, or waiting. A thread tends it until it is handed out or dropped."""

    def __init__(self) -> None:
        self.sandbox: Sandbox | None = None
        self.error: Exception | None = None
        self.settled = threading.Event()  # Warm, failed or dropped.
        self.released = threading.Event()  # Handed out or dropped.
        self.dropped = False
        self.ended = threading.Event()

    def drop(self) -> None:
        """Never blocks: the slot's thread destroys the sandbox."""
        self.dropped = True
        self.released.set()
        self.settled.set()


class SandboxPool(Closing):
    """Keeps `size` sandboxes warm, with the setup script already run. Each is used once.

    It starts to fill at once, in the background. Use it in `with` or `async with`, or call
    `close()`. A sandbox that has waited for half of its `ttl` is replaced.

    Args:
        spec: As for `create_sandbox`, without an id.
        size: How many to keep warm. It does not limit how many are in use.
        setup_script_path: Runs in each sandbox before it counts as warm.
        max_sandboxes: The most that are alive at once: starting, warm and in use together.
        **options: These override the spec's.
    """

    def __init__(
        self,
        spec: str | None,
        size: int,
        *,
        setup_script_path: StrPath | None = None,
        max_sandboxes: int | None = None,
        **options: Any,
    ) -> None:
        self._size = arguments.count(size, "size", least=1)
        self._most = max_sandboxes
        if max_sandboxes is not None:
            arguments.count(max_sandboxes, "max_sandboxes", least=self._size)
        self._provider = resolve_template(spec, options, "A pool")
        self._setup = None if setup_script_path is None else SetupScript.load(setup_script_path)
        self._closed = False
        self._reset()
        _open_pools.add(self)
        try:
            self._refill()
        except BaseException:
            self.close()
            raise

    def __repr__(self) -> str:
        closed = " closed" if self._closed else ""
        return f"<SandboxPool {self._provider.name} size={self._size}{closed}>"

    def acquire(self, *, wait: float | str = 0) -> SandboxContext:
        """An unused, living sandbox for a `with` or `async with` block, which destroys it.

        If none is warm, this waits for the next, and raises what its creation or setup raises.

        Args:
            wait: How long to queue while `max_sandboxes` are in use.

        Raises:
            QuotaExceededError: That many are still in use.
        """
        user = object()
        opener = functools.partial(self._acquire, user, arguments.seconds(wait, "wait"))
        return SandboxContext(opener, release=functools.partial(self._leave, user))

    def close(self) -> None:
        """Destroy the sandboxes that were not handed out. Safe to repeat."""
        drive(BLOCKING.finish(self._close))

    async def aclose(self) -> None:
        """The async twin of `close`."""
        await ASYNC.finish(self._close)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._unclaimed: list[_Slot] = []
        self._tended: set[_Slot] = set()
        self._queue: list[object] = []  # Those who want a sandbox and have no slot yet.
        self._users: set[object] = set()  # Those who were handed one.

    async def _acquire(self, user: object, wait: float, driver: Driver) -> Sandbox:
        deaths, patience = 0, Patience(driver, wait)
        while True:
            slot = await self._claim_in_turn(user, driver, patience)
            try:
                self._refill()
                if not slot.settled.is_set():
                    await driver.call(slot.settled.wait)
            except BaseException:
                self._unclaim(slot)
                raise
            try:
                self._check_open()
                if slot.error:
                    raise slot.error
                assert slot.sandbox
                if await self._lives(slot.sandbox, driver):
                    return self._hand_out(slot, user)
            except BaseException:
                slot.drop()
                raise
            slot.drop()
            deaths += 1
            if deaths > self._size + 2:
                raise SandboxGoneError("Each sandbox of this pool dies before use. Check its ttl.")

    async def _claim_in_turn(self, user: object, driver: Driver, patience: Patience) -> _Slot:
        while not (slot := self._claim(user)):
            if self._has_room_soon(user):
                await driver.sleep(0.01)
            elif not await patience.pause(0.1):
                raise QuotaExceededError(
                    f"The pool's max_sandboxes of {self._most} are all in use. "
                    "Try again when one has ended, or pass wait=."
                )
        return slot

    def _claim(self, user: object) -> _Slot | None:
        """A warm slot, or else the one that has been on its way the longest."""
        with self._lock:
            self._check_open()
            # A failure from before this call may have passed.
            self._unclaimed = [slot for slot in self._unclaimed if not slot.error]
            if user not in self._queue:
                self._queue.append(user)
            if self._queue[0] is not user or not (self._unclaimed or self._has_room()):
                return None
            self._queue.remove(user)
            if not self._unclaimed:
                return self._start()
            slot = min(self._unclaimed, key=lambda slot: not slot.settled.is_set())
            self._unclaimed.remove(slot)
            return slot

    def _has_room(self) -> bool:
        return self._most is None or len(self._tended) + len(self._users) < self._most

    def _has_room_soon(self, user: object) -> bool:
        """Whether only those ahead in the queue, or sandboxes on their way out, are in the way."""
        with self._lock:
            spare = [slot for slot in self._tended if slot.dropped or slot.error]
            claimed = self._tended.difference(self._unclaimed, spare)
            taken = len(self._users) + len(claimed) + self._queue.index(user)
            return self._most is None or taken < self._most

    def _leave(self, user: object) -> None:
        with self._lock:
            if user in self._queue:
                self._queue.remove(user)
            if user in self._users:
                self._users.remove(user)
                self._refill()

    def _unclaim(self, slot: _Slot) -> None:
        with self._lock:
            self._unclaimed.insert(0, slot)
            if len(self._unclaimed) > self._size:
                self._unclaimed.pop().drop()

    def _hand_out(self, slot: _Slot, user: object) -> Sandbox:
        with self._lock:
            self._check_open()
            self._tended.discard(slot)
            self._users.add(user)
            slot.released.set()
        assert slot.sandbox
        return slot.sandbox

    async def _lives(self, sandbox: Sandbox, driver: Driver) -> bool:
        runtime = sandbox._runtime(driver)
        try:
            await renew(runtime, self._provider.options.ttl)
            if sandbox.capabilities.shell:
                deadline = time.monotonic() + _PROBE_SECONDS
                await runtime.call(Call("base.sh", (":",), seconds=10, deadline=deadline))
            elif sandbox.capabilities.attach:
                provider = ownership.sibling(self._provider)
                await driver.offload(lambda: ownership.attach(provider, sandbox.id).close())
        except SandboxError as error:
            with about(sandbox._subject):
                logger.info(
                    "Dropping sandbox %s from its pool: %s", sandbox.id, type(error).__name__
                )
            return False
        return True

    def _refill(self) -> None:
        with self._lock:
            while not self._closed and len(self._unclaimed) < self._size and self._has_room():
                self._unclaimed.append(self._start())

    def _start(self) -> _Slot:
        slot = _Slot()
        threading.Thread(target=self._tend, args=(slot,), name="sandplug-pool", daemon=True).start()
        self._tended.add(slot)
        return slot

    def _tend(self, slot: _Slot) -> None:
        try:
            began = time.monotonic()
            self._warm(slot)
            left = self._provider.options.ttl - (time.monotonic() - began)
            expires = self._provider.capabilities.expiry
            while not slot.released.wait(min(max(left / 2, 1), 86400) if expires else None):
                self._replace(slot)
        except Exception as error:
            slot.error = error
            if not slot.dropped:
                with about(Subject(self._provider.name, None, self._provider.options.labels)):
                    logger.warning("A pool could not warm a sandbox: %s", type(error).__name__)
        finally:
            if slot.dropped or slot.error:
                _destroy([slot])
            with self._lock:
                self._tended.discard(slot)
                if slot.dropped and not slot.error:
                    self._refill()  # The cap may have held its replacement back.
            slot.settled.set()
            slot.ended.set()

    def _warm(self, slot: _Slot) -> None:
        with self._lock:  # Also waits until the slot has been entered in the pool.
            if self._closed or slot not in self._tended:
                slot.drop()
                return
        target = Target(ownership.sibling(self._provider), None)
        slot.sandbox = sandbox = drive(open_target(BLOCKING, target))
        if self._setup and not slot.dropped:
            drive(self._setup.run(sandbox._runtime(BLOCKING)))
        slot.settled.set()

    def _replace(self, slot: _Slot) -> None:
        with self._lock:
            if slot in self._unclaimed:
                self._unclaimed.remove(slot)
                slot.drop()
                self._refill()

    def _check_open(self) -> None:
        if self._closed:
            raise ConfigError("This pool is closed.")

    def _close(self) -> None:
        slots = self._drop_all()
        _destroy(slots)  # Their threads would too, but not before a setup script has ended.
        for slot in slots:
            slot.ended.wait()
        _open_pools.discard(self)

    def _drop_all(self) -> list[_Slot]:
        with self._lock:
            self._closed = True
            self._unclaimed = []
            for slot in self._tended:
                slot.drop()
            return list(self._tended)


def _destroy(slots: Iterable[_Slot]) -> None:
    for slot in slots:
        if slot.sandbox:
            try:
                slot.sandbox._destroy()
            except Exception as error:
                with about(slot.sandbox._subject):
                    logger.warning("Sandbox %s is left to its ttl: %s", slot.sandbox.id, error)


@atexit.register
def _close_forgotten() -> None:
    """Sandboxes that exist are destroyed after this, like any other that was left open."""
    deadline = time.monotonic() + _PATIENCE_AT_EXIT_SECONDS
    for slot in [slot for pool in list(_open_pools) for slot in pool._drop_all()]:
        if not slot.sandbox:
            slot.ended.wait(max(deadline - time.monotonic(), 0))


def _empty_in_child() -> None:
    """A forked child must not hand out its parent's sandboxes. It fills on its first `acquire`."""
    for pool in _open_pools:
        pool._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_empty_in_child)
