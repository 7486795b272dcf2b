"""What the SDK's errors mean."""

import contextlib
import json
import os
import re
from collections.abc import Iterator

from sandplug import ProviderError, QuotaExceededError, SandboxError, UnsupportedError
from sandplug.provider import error_for_status, translating

CREDENTIALS = "E2B_API_KEY"
_first_user: dict[str, int] = {}

# The status that each stands for, by class name or by RPC code.
_STATUSES = {
    **dict.fromkeys(("AuthenticationException", "unauthenticated"), 401),
    **dict.fromkeys(("SandboxNotFoundException", "SandboxNotRunningException", "not_found"), 404),
    "RateLimitException": 429,
    "unavailable": 404,  # The proxy says this of a sandbox that is gone or paused, too.
    **dict.fromkeys(("TransportError", "TimeoutException", "UnexpectedStatus"), 503),
    **dict.fromkeys(("deadline_exceeded", "canceled", "resource_exhausted"), 503),
    **dict.fromkeys(("internal", "unknown"), 500),
}


def _translate(error: Exception) -> SandboxError | None:
    kinds, message = type(error).__mro__, f"E2B: {str(error).rstrip('.') or type(error).__name__}."
    if "number of concurrent" in message:  # It has the status of throttling.
        return QuotaExceededError(message)
    if isinstance(error, json.JSONDecodeError) or "Body of the request is None" in message:
        return ProviderError("E2B sent a reply that cannot be read.", retryable=True)
    if not any(kind.__module__.startswith(("e2b", "connectrpc", "httpx")) for kind in kinds):
        return None
    names = (getattr(getattr(error, "code", None), "value", ""), *(kind.__name__ for kind in kinds))
    stated = re.match(r"(\d{3}): ", str(error))  # Not every class has a `status_code`.
    status = next((_STATUSES[name] for name in names if name in _STATUSES), stated and stated[1])
    return error_for_status(int(status or 400), message, credentials=CREDENTIALS)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """It also guards the SDK's HTTP library, whose threads a forked child would wait for."""
    if _first_user.setdefault("pid", os.getpid()) != os.getpid():
        raise UnsupportedError(
            "E2B's SDK hangs in a process that was forked after it was used. "
            "Start the process with multiprocessing's spawn method."
        )
    with translating(_translate):
        yield
