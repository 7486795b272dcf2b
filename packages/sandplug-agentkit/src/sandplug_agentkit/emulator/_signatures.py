"""Checks a request's signature by its own `SignedHeaders`. It shares no code with our signer."""

from __future__ import annotations

import hashlib
import hmac
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import quote

from starlette.requests import Request

_AUTHORIZATION = re.compile(
    r"HMAC-SHA256 Credential=(?P<key>[^/]+)/(?P<scope>\d{8}/(?P<region>[^/]+)/agentkit/request), "
    r"SignedHeaders=(?P<names>\S+), Signature=(?P<signature>[0-9a-f]{64})"
)
_MOST_SKEW = 900


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def verified_region(request: Request, body: bytes, accounts: Mapping[str, tuple[str, str]]) -> str:
    """`accounts` gives each access key's secret and session token."""
    headers = request.headers
    claim = _AUTHORIZATION.fullmatch(headers.get("authorization", ""))
    if not claim:
        raise Refusal(401, "SignatureDoesNotMatch", "The Authorization header is malformed.")
    if claim["key"] not in accounts:
        raise Refusal(401, "InvalidAccessKey", f"The access key {claim['key']} is invalid.")
    secret, token = accounts[claim["key"]]
    if headers.get("x-security-token", "") != token:
        raise Refusal(401, "InvalidSecurityToken", "The security token is invalid.")
    date, names = headers.get("x-date", ""), claim["names"].split(";")
    if not re.fullmatch(r"\d{8}T\d{6}Z", date) or abs(_seconds(date) - time.time()) > _MOST_SKEW:
        raise Refusal(400, "RequestExpired", "The request has expired.")

    pairs = sorted(request.query_params.multi_items())
    canonical = [
        request.method,
        request.url.path,
        "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in pairs),
        *(f"{name}:{headers.get(name, '')}" for name in sorted(names)),
        "",
        claim["names"],
        hashlib.sha256(body).hexdigest(),
    ]
    key = secret.encode()
    for part in claim["scope"].split("/"):
        key = hmac.new(key, part.encode(), hashlib.sha256).digest()
    summary = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = f"HMAC-SHA256\n{date}\n{claim['scope']}\n{summary}"
    expected = hmac.new(key, text.encode(), hashlib.sha256).hexdigest()
    if expected != claim["signature"] or not {"host", "x-date"} <= set(names):
        raise Refusal(403, "SignatureDoesNotMatch", "The signature does not match.")
    return claim["region"]


def _seconds(date: str) -> float:
    return datetime.strptime(date, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC).timestamp()
