"""What the SDK's errors mean."""

from sandplug import ProviderError, SandboxError
from sandplug.provider import error_for_status

CREDENTIALS = "RUNLOOP_API_KEY, or the api_key option"


def translate(error: Exception) -> SandboxError | None:
    import httpx
    from runloop_api_client import APIError, APIStatusError

    if isinstance(error, APIStatusError):
        said = error.body.get("message") if isinstance(error.body, dict) else None
        message = f"Runloop answered {error.status_code}: {said or error.message:.500}"
        return error_for_status(error.status_code, message, credentials=CREDENTIALS)
    # The SDK lets httpx's errors through from a streamed body.
    if isinstance(error, APIError | httpx.TransportError):
        return ProviderError(f"Runloop did not answer: {error}", retryable=True)
    return None
