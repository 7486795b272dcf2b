"""Volcengine's request signature: like AWS SigV4, with its own key and scope."""

from __future__ import annotations

import hashlib
import hmac
import re
import time
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from ._credentials import Keys
from ._options import Service


def signed_headers(
    service: Service, keys: Keys, query: Mapping[str, str], body: bytes, now: float
) -> dict[str, str]:
    """The headers for `POST /?query` with exactly this JSON body."""
    date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    body_hash = hashlib.sha256(body).hexdigest()
    headers = {
        "content-type": "application/json",
        "host": re.sub(r":(80|443)$", "", service.host),
        "x-content-sha256": body_hash,
        "x-date": date,
    }
    if keys.token:
        headers["x-security-token"] = keys.token
    names = ";".join(headers)
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    query_line = urlencode(sorted(query.items()), quote_via=quote)
    request = "\n".join(("POST", "/", query_line, lines, names, body_hash))

    scope = f"{date[:8]}/{service.region}/{service.code}/request"
    text = "\n".join(("HMAC-SHA256", date, scope, hashlib.sha256(request.encode()).hexdigest()))
    digest = keys.secret_key.encode()
    for part in (*scope.split("/"), text):
        digest = hmac.digest(digest, part.encode(), "sha256")
    headers["authorization"] = (
        f"HMAC-SHA256 Credential={keys.access_key}/{scope}, "
        f"SignedHeaders={names}, Signature={digest.hex()}"
    )
    return headers
