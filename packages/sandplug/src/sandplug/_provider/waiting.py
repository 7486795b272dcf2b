"""Waits for a service to finish something."""

import time
from collections.abc import Callable
from typing import TypeVar

from .._errors import ProviderError

T = TypeVar("T")

_TOLERATED_FAILURES = 5


def wait_until(check: Callable[[], T | None], *, seconds: float, what: str) -> T:
    """Call `check`, ever less often, until it returns something true, and return that.

    A few retryable errors in a row count as "not yet". `what` completes "Gave up waiting for".
    """
    deadline, pause, failures = time.monotonic() + seconds, 0.05, 0
    while True:
        try:
            if found := check():
                return found
            failures = 0
        except ProviderError as error:
            failures += 1
            if not error.retryable or failures > _TOLERATED_FAILURES:
                raise
        if time.monotonic() >= deadline:
            raise ProviderError(f"Gave up waiting for {what} after {seconds:.0f} s.")
        time.sleep(pause)
        pause = min(pause * 2, 2)
