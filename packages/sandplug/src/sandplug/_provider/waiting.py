"""Waits for a service: to finish something, or to answer again."""

import time
from collections.abc import Callable
from typing import TypeVar

from .._errors import ProviderError

T = TypeVar("T")

PAUSES = (0.2, 0.5, 1.0, 2.0)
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


def retrying(call: Callable[[], T]) -> T:
    """Make a call that is safe to repeat, up to five times within four seconds.

    Only a retryable `ProviderError`, a `ConnectionError` or a `TimeoutError` earns another try.
    The core does this round each of a provider's methods, so a provider needs it only for one
    step of a longer method.
    """
    for pause in PAUSES:
        try:
            return call()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(pause)
    try:
        return call()
    except (ConnectionError, TimeoutError) as error:
        raise unreachable(error) from error


def is_transient(error: Exception) -> bool:
    lost = isinstance(error, ConnectionError | TimeoutError)
    return lost or (isinstance(error, ProviderError) and error.retryable)


def unreachable(error: Exception) -> ProviderError:
    return ProviderError(f"The provider did not answer: {error!r}", retryable=True)
