"""What the control plane's and the gateway's clients share."""

from __future__ import annotations

import functools
import json
import re
import ssl
import urllib.request
from collections.abc import Iterable
from typing import Any

import httpx

Json = dict[str, Any]

_SHORTEST_SECRET = 6  # Hiding every "a" would garble the text and protect nothing.


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Loading the trusted certificates takes longer than a request, so it happens once."""
    return httpx.create_ssl_context()


def proxy_for(url: httpx.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def parse_object(data: bytes | str) -> Json:
    """Empty unless the data is a JSON object."""
    try:
        return as_object(json.loads(data))
    except (ValueError, RecursionError):
        return {}


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[hidden]")
    return text


def excerpt(text: str, secrets: Iterable[str]) -> str:
    """A server's words, made fit for an error: short, with no secret and no URL's query."""
    return " ".join(re.sub(r"\?\S*=\S*", "?[hidden]", redact(text, secrets)).split())[:400]
