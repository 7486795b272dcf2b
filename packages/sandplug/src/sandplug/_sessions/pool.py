"""Sandboxes that are started before they are needed."""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
from collections.abc import Iterable
from typing import Any

from .._closing import Closing
from .._concurrency.drivers import ASYNC, BLOCKING, Driver, drive
from .._config.spec import Target
from .._errors import ConfigError, SandboxError, SandboxGoneError
from .._lifecycle import ownership
from .._lifecycle.opening import open_target, renew, resolve_template
from .._ops import arguments
from .._ops.arguments import StrPath
from .._ops.commands.setup import SetupScript
from .._sandbox import Sandbox, SandboxContext
from .._wire.envelope import Call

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
        **options: These override the spec's.
    """

    def __init__(
        self,
        spec: str | None,
        size: int,
        *,
        setup_script_path: StrPath | None = None,
        **options: Any,
    ) -> None:
        self._size = arguments.count(size, "size", least=1)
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
        return f"<SandboxPool {self._provider.name} size={self._size}{' closed' * self._closed}>"

    def acquire(self) -> SandboxContext:
        """An unused, living sandbox for a `with` or `async with` block, which destroys it.

        If none is warm, this waits for the next, and raises what its creation or setup raises.
        """
        return SandboxContext(self._acquire)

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

    async def _acquire(self, driver: Driver) -> Sandbox:
        deaths = 0
        while True:
            slot = self._claim()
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
                    return self._hand_out(slot)
            except BaseException:
                slot.drop()
                raise
            slot.drop()
            deaths += 1
            if deaths > self._size + 2:
                raise SandboxGoneError("Each sandbox of this pool dies before use. Check its ttl.")

    def _claim(self) -> _Slot:
        """A warm slot, or else the one that has been on its way the longest."""
        with self._lock:
            self._check_open()
            # A failure from before this call may have passed.
            self._unclaimed = [slot for slot in self._unclaimed if not slot.error]
            if not self._unclaimed:
                return self._start()
            slot = min(self._unclaimed, key=lambda slot: not slot.settled.is_set())
            self._unclaimed.remove(slot)
            return slot

    def _unclaim(self, slot: _Slot) -> None:
        with self._lock:
            self._unclaimed.insert(0, slot)
            if len(self._unclaimed) > self._size:
                self._unclaimed.pop().drop()

    def _hand_out(self, slot: _Slot) -> Sandbox:
        with self._lock:
            self._check_open()
            self._tended.discard(slot)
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
            logger.info("Dropping sandbox %s from its pool: %s", sandbox.id, type(error).__name__)
            return False
        return True

    def _refill(self) -> None:
        with self._lock:
            while not self._closed and len(self._unclaimed) < self._size:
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
                logger.warning("A pool could not warm a sandbox: %s", type(error).__name__)
        finally:
            if slot.dropped or slot.error:
                _destroy([slot])
            with self._lock:
                self._tended.discard(slot)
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
