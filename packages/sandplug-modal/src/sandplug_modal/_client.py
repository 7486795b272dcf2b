"""The SDK's client: its credentials, and what its errors mean."""

from __future__ import annotations

import functools
import os
import re
from typing import TYPE_CHECKING

from sandplug import AuthError, ProviderError, QuotaExceededError, SandboxError, SandboxGoneError
from sandplug.provider import first_secret, translating

from ._options import ModalOptions

if TYPE_CHECKING:
    import modal

CREDENTIALS = "MODAL_TOKEN_ID and MODAL_TOKEN_SECRET, or run `modal token new`"
OTHER_CREDENTIALS = ("access_token", "oidc_token_file", "oauth_refresh_token")

# By class name, the most derived first. Modal's ConnectionError and TimeoutError are not builtins.
_MEANINGS = {
    "AuthError": "auth",
    "PermissionDeniedError": "auth",
    "NotFoundError": "gone",
    "ConflictError": "gone",
    "SandboxTerminatedError": "gone",
    "SandboxTimeoutError": "gone",
    "AlreadyExistsError": "transient",  # A resent create met its first copy, by name.
    "ConnectionError": "transient",
    "InternalError": "transient",
    "ResourceExhaustedError": "exhausted",
    "RetryTimeoutError": "transient",
    "ServiceError": "transient",
    "StreamTerminatedError": "transient",
    "TimeoutError": "transient",
    "Error": "refused",
}
# Throttling has the same status as a quota, so only the words tell them apart.
_QUOTA = re.compile(r"spend(ing)? limit|quota|concurren", re.I)


def _translate(error: Exception) -> SandboxError | None:
    names = (kind.__name__ for kind in type(error).__mro__)
    meaning = next((_MEANINGS[name] for name in names if name in _MEANINGS), None)
    message = f"Modal: {str(error).rstrip('.') or type(error).__name__}."
    if meaning == "auth":
        return AuthError(f"{message} Set {CREDENTIALS}.")
    if meaning == "gone":
        return SandboxGoneError(message)
    if meaning == "exhausted" and _QUOTA.search(message):
        return QuotaExceededError(message)
    return ProviderError(message, retryable=meaning != "refused") if meaning else None


translated = functools.partial(translating, _translate)


def connect(options: ModalOptions) -> modal.Client:
    """`from_env` keeps its first answer for good, so a token pair gets a client of its own."""
    import modal
    from modal.config import config

    token_id = first_secret(options.token_id or config["token_id"], credentials=CREDENTIALS)
    secret = first_secret(options.token_secret or config["token_secret"], credentials=CREDENTIALS)
    if token_id and secret and (options.token_id or not any(map(config.get, OTHER_CREDENTIALS))):
        return _shared_client(os.getpid(), config["server_url"], token_id, secret)
    for name in ("token_id", "token_secret", "access_token", "oauth_refresh_token"):
        token, variable = config[name], f"MODAL_{name.upper()}"
        if token and token != first_secret(token, credentials=variable):  # The SDK strips none.
            raise AuthError(f"A Modal token has white space around it. Check {variable}.")
    return modal.Client.from_env()


@functools.cache
def _shared_client(_pid: int, _url: str, token_id: str, token_secret: str) -> modal.Client:
    """Sharing saves each sandbox a handshake and a token request. The SDK closes it at exit.

    A forked child gets its own: by resetting its parent's, it would stall the parent's connection.
    """
    import modal

    return modal.Client.from_credentials(token_id, token_secret)
