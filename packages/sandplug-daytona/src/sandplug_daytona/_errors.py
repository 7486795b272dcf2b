"""What the SDK's errors mean."""

import functools

from sandplug import AuthError, ConfigError, ProviderError, QuotaExceededError, SandboxError
from sandplug.provider import error_for_status, translating

CREDENTIALS = "DAYTONA_API_KEY"

# Where the HTTP status would mislead, by class name. The SDK's ConnectionError and
# FileNotFoundError are not the builtins.
_MEANINGS = {
    "ConnectionError": "transient",
    "ClientTimeoutError": "transient",
    "ProcessNotFoundError": "transient",
    "FileNotFoundError": "refused",
    "FileAccessDeniedError": "refused",
    "FeatureNotEnabledError": "refused",
    "LimitExceededError": "quota",  # A 429, but waiting does not help.
    "ProjectBudgetExceededError": "quota",
    "NotSupportedError": "refused",
    "ImageNotFoundError": "config",
    "ImageBuildFailedError": "config",
}


def _translate(error: Exception) -> SandboxError | None:
    from daytona.v2 import DaytonaError

    if not isinstance(error, DaytonaError):
        return None
    names = (kind.__name__ for kind in type(error).__mro__)
    meaning = next((_MEANINGS[name] for name in names if name in _MEANINGS), None)
    message = f"Daytona: {error.message.rstrip('.')}."
    if meaning == "config":
        return ConfigError(message)
    if meaning == "quota":
        return QuotaExceededError(message)
    if meaning:
        return ProviderError(message, retryable=meaning == "transient")
    if error.source == "SDK" and error.status_code == 400:  # The SDK's own, not a refusal.
        if any(word in message.lower() for word in ("api_key", "jwt_token")):
            return AuthError(f"{message} Check {CREDENTIALS}.")
        # After a reply that it could not read, the request may well have taken effect.
        unreadable = "response" in message or error.message.startswith("expected ")
        return ProviderError(message, retryable=unreadable)
    return error_for_status(error.status_code or 400, message, credentials=CREDENTIALS)


translated = functools.partial(translating, _translate)
