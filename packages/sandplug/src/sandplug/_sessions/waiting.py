"""How long a caller has agreed to wait."""

from __future__ import annotations

import time

from .._concurrency.drivers import Driver


class Patience:
    def __init__(self, driver: Driver, seconds: float) -> None:
        self.was_used = False
        self._driver = driver
        self._began = time.monotonic()
        self._deadline = self._began + seconds

    @property
    def left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    async def pause(self, longest: float) -> bool:
        """Sleep before the next try, ever longer. False if the time is up."""
        if not (left := self.left):
            return False
        self.was_used = True
        waited = time.monotonic() - self._began
        await self._driver.sleep(min(longest / 20 + waited / 8, longest, left))
        return True
