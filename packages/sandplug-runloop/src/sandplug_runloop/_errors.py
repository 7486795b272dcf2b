"""What the SDK's errors mean."""

import functools
import json

from sandplug import ProviderError, SandboxError
from sandplug.provider import error_for_status, translating

CREDENTIALS = "RUNLOOP_API_KEY, or the api_key option"


def _translate(error: Exception) -> SandboxError | None:
    import httpx
    from runloop_api_client import APIError, APIStatusError

    if isinstance(error, APIStatusError):
        said = error.body.get("message") if isinstance(error.body, dict) else None
        message = f"Runloop answered {error.status_code}: {said or error.message:.500}"
        return error_for_status(error.status_code, message, credentials=CREDENTIALS)
    # The SDK lets httpx's errors through from a streamed body.
    if isinstance(error, APIError | httpx.TransportError):
        return ProviderError(f"Runloop did not answer: {error}", retryable=True)
    # It checks no reply, so one that is not Runloop's fails in the parser or at its first use.
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError | AttributeError):
        return ProviderError(f"Runloop's reply cannot be read: {error}", retryable=True)
    return None


translated = functools.partial(translating, _translate)
