"""LangSmith's control routes, and what its errors mean."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from sandplug import ProviderError, QuotaExceededError, SandboxError
from sandplug.provider import error_for_status, translating

if TYPE_CHECKING:
    import httpx2
    from langsmith.sandbox import Sandboxes

View = dict[str, Any]

CREDENTIALS = "LANGSMITH_API_KEY, or the api_key option"
_PAGE = 100
_QUOTA = re.compile(r"quota|sandbox (count|limit)|cpu|memory|storage", re.I)


class Api:
    """Requests go through the SDK's HTTP client, which brings the key or the login profile.

    The SDK's own methods drop `proxy_config` from replies, take no volumes, end a listing at an
    empty page, and take any JSON for an answer.
    """

    def __init__(self, sdk: Sandboxes) -> None:
        self.sdk = sdk
        # The SDK is typed for httpx, but uses httpx2 where that is installed.
        self.http = cast("httpx2.Client", sdk._http)

    def call(self, method: str, *path: str, expect: str | None = None, **parts: Any) -> View:
        """Send a request once. The reply must have the field `expect`; `parts` are for httpx."""
        url = "/".join([self.sdk._base_url, *(quote(part, safe=":") for part in path)])
        with translated():
            response = self.http.request(method, url, **parts).raise_for_status()
            view = response.json() if expect else {}
        if expect and not (isinstance(view, dict) and expect in view):
            raise ProviderError(f"LangSmith's reply has no {expect}.", retryable=True)
        return view

    def listing(self, collection: str, **query: Any) -> Iterator[View]:
        """Only a null cursor ends a listing: a page before that may be empty."""
        query["page_size"], seen = _PAGE, set()
        while query.get("cursor") not in seen:
            seen.add(query.get("cursor"))
            page = self.call("GET", collection, expect="items", params=query)
            items = page["items"] or []
            if not all(isinstance(view, dict) and "name" in view for view in items):
                raise ProviderError(f"LangSmith's reply lists no {collection}.", retryable=True)
            yield from items
            if not page.get("next_cursor"):
                return
            query["cursor"] = page["next_cursor"]
        raise ProviderError(f"LangSmith gave the same page of {collection} twice.")


def _translate(error: Exception) -> SandboxError | None:
    import httpx2
    from langsmith import sandbox

    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return ProviderError(f"LangSmith's reply cannot be read: {error}", retryable=True)
    if not isinstance(error, sandbox.SandboxClientError | httpx2.HTTPError):
        return None
    response = _response_behind(error)
    if response is None or isinstance(error, sandbox.SandboxNotReadyError):
        return ProviderError(f"LangSmith failed: {error!r}", retryable=True)
    said = _words(response) if isinstance(error, httpx2.HTTPError) else str(error)
    message = f"LangSmith answered {response.status_code}: {said:.500}"
    # A limit on the rate of requests has the same status, and passes by itself.
    if response.status_code == 429 and _QUOTA.search(said) and "rate limit" not in said.lower():
        return QuotaExceededError(message)
    return error_for_status(response.status_code, message, credentials=CREDENTIALS)


translated = functools.partial(translating, _translate)


def status_of(error: BaseException) -> int | None:
    """The SDK's classes blur the status: it is in the error that they were raised from."""
    response = _response_behind(error)
    return None if response is None else response.status_code


def epoch(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def _response_behind(error: BaseException | None) -> httpx2.Response | None:
    if error is None:
        return None
    return getattr(error, "response", None) or _response_behind(error.__cause__)


def _words(response: httpx2.Response) -> str:
    """Never the rest of the body: a validation error quotes the request, secrets and all."""
    try:
        detail = response.json()["detail"]
        if isinstance(detail, list):
            return "; ".join(each["msg"] for each in detail)
        return str(detail["message"] if isinstance(detail, dict) else detail)
    except (ValueError, LookupError, TypeError):
        return response.reason_phrase
