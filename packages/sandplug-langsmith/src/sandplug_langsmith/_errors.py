"""What the SDK's errors mean."""

import functools
import json

from sandplug import ProviderError, SandboxError
from sandplug.provider import error_for_status, translating

CREDENTIALS = "LANGSMITH_API_KEY, or the api_key option"


def _translate(error: Exception) -> SandboxError | None:
    import httpx2
    from langsmith import APIError, sandbox

    # It checks no reply, so one that is not LangSmith's fails in the parser or at its first use.
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError | AttributeError):
        return ProviderError(f"LangSmith's reply cannot be read: {error}", retryable=True)
    # The SDK lets some of its HTTP library's errors through.
    if not isinstance(error, sandbox.SandboxClientError | APIError | httpx2.TransportError):
        return None
    if status := status_of(error):
        message = f"LangSmith answered {status}: {error!s:.500}"
        if not isinstance(error, sandbox.SandboxNotReadyError):
            return error_for_status(status, message, credentials=CREDENTIALS)
    lasting = isinstance(error, sandbox.ResourceCreationError)
    return ProviderError(f"LangSmith failed: {error!r}", retryable=not lasting)


translated = functools.partial(translating, _translate)


def status_of(error: BaseException | None) -> int | None:
    """The SDK's classes blur the status: it is in the error that they were raised from."""
    while error:
        if (response := getattr(error, "response", None)) is not None:
            return int(response.status_code)
        error = error.__cause__
    return None
