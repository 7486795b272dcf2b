"""What the SDK's errors mean."""

from sandplug import ProviderError, SandboxError
from sandplug.provider import error_for_status

CREDENTIALS = "LANGSMITH_API_KEY, or the api_key option"


def translate(error: Exception) -> SandboxError | None:
    import httpx2
    from langsmith import APIError, sandbox

    # The SDK lets some of its HTTP library's errors through.
    if not isinstance(error, sandbox.SandboxClientError | APIError | httpx2.TransportError):
        return None
    if status := status_of(error):
        message = f"LangSmith answered {status}: {error!s:.500}"
        if not isinstance(error, sandbox.SandboxNotReadyError):
            return error_for_status(status, message, credentials=CREDENTIALS)
    lasting = isinstance(error, sandbox.ResourceCreationError)
    return ProviderError(f"LangSmith failed: {error!r}", retryable=not lasting)


def status_of(error: BaseException | None) -> int | None:
    """The SDK's classes blur the status: it is in the error that they were raised from."""
    while error:
        if (response := getattr(error, "response", None)) is not None:
            return int(response.status_code)
        error = error.__cause__
    return None
