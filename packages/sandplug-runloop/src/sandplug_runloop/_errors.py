"""What the SDK's errors mean, and the checks of replies that it lacks."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sandplug import ProviderError, QuotaExceededError, SandboxError
from sandplug.provider import error_for_status, translating

if TYPE_CHECKING:
    import httpx

CREDENTIALS = "RUNLOOP_API_KEY, or the api_key option"
_NOT_JSON = ("/download_file", "/stream_stdout_updates")
# Runloop documents no status for a full quota, so its words decide.
_QUOTA = re.compile(r"quota|concurrent devbox|devbox limit", re.I)


def _translate(error: Exception) -> SandboxError | None:
    import httpx
    from runloop_api_client import APIError, APIStatusError

    if isinstance(error, APIStatusError):
        said = error.body.get("message") if isinstance(error.body, dict) else None
        message = f"Runloop answered {error.status_code}: {said or error.message:.500}"
        if error.status_code in (400, 402, 403, 429) and _QUOTA.search(message):
            return QuotaExceededError(message)
        return error_for_status(error.status_code, message, credentials=CREDENTIALS)
    # The SDK lets httpx's errors through from a streamed body.
    if isinstance(error, APIError | httpx.TransportError):
        return ProviderError(f"Runloop did not answer: {error.__cause__ or error}", retryable=True)
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return ProviderError(f"Runloop's reply cannot be read: {error}", retryable=True)
    return None


translated = functools.partial(translating, _translate)


def require_an_object(response: httpx.Response) -> None:
    """A hook for httpx. The SDK would hand on a proxy's page, or a JSON list, as the result."""
    import httpx

    if response.is_success and not response.url.path.endswith(_NOT_JSON):
        if response.read().lstrip()[:1] not in (b"{", b""):
            raise httpx.DecodingError("its reply is no JSON object")
        if response.request.method == "GET" and not response.content.strip():
            raise httpx.DecodingError("its reply is empty")


def every(page: Any, field: str) -> Iterator[Any]:
    """All that a listing holds. The SDK takes a reply without `field` for an empty one."""
    for each in page.iter_pages():
        views = getattr(each, field, None)
        if not (isinstance(views, list) and all(getattr(view, "id", None) for view in views)):
            raise ProviderError(f"Runloop's reply lists no {field}.", retryable=True)
        yield from views


def id_of(view: object, field: str = "id") -> str:
    """The SDK fills whatever a reply lacks with `None`."""
    if not isinstance(found := getattr(view, field, None), str):
        raise ProviderError(f"Runloop's reply has no {field}.", retryable=True)
    return found
