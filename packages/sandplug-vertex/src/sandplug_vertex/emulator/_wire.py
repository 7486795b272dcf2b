"""How Google's APIs word requests, errors and tokens."""

from __future__ import annotations

import base64
import datetime
import hmac
import json
import re
import secrets
import time
from typing import Any

from starlette.responses import JSONResponse

Table = dict[str, Any]

_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_MAPS = ("attributes", "labels", "limits", "requests")


class Refusal(Exception):
    def __init__(self, code: int, message: str, status: str | None = None) -> None:
        self.code, self.message = code, message
        self.status = status or _STATUSES.get(code, "INTERNAL")

    def response(self) -> JSONResponse:
        error = {"code": self.code, "message": self.message, "status": self.status}
        return JSONResponse({"error": error}, self.code)


def precondition(message: str) -> Refusal:
    return Refusal(400, message, "FAILED_PRECONDITION")


def camel_case(value: Any) -> Any:
    """The SDK sends nested fields in snake case, and the service answers in camel case."""
    if isinstance(value, list):
        return [camel_case(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        re.sub("_(.)", lambda found: found[1].upper(), key): (
            each if key in _MAPS else camel_case(each)
        )
        for key, each in value.items()
        if each is not None
    }


def decode(text: str) -> bytes:
    """Base64 in either alphabet."""
    return base64.urlsafe_b64decode(text + "==")


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def timestamp(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def duration(body: Table, default: float) -> float:
    text = body.get("ttl", f"{default}s")
    if not re.fullmatch(r"\d+(\.\d{1,9})?s", text) or not float(text[:-1]):
        raise Refusal(400, "Invalid value at 'ttl': a duration must be positive and end with 's'.")
    return float(text[:-1])


class Signer:
    """Makes and checks JSON web tokens."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)

    def sign(self, claims: Table) -> str:
        parts = ({"alg": "HS256", "typ": "JWT"}, claims)
        text = ".".join(_url_safe(json.dumps(part).encode()) for part in parts)
        return f"{text}.{self._signature(text)}"

    def claims(self, token: str) -> Table:
        """Empty unless the token is ours and has not expired."""
        text, _, signature = token.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(text).encode()):
            return {}
        claims: Table = json.loads(decode(text.partition(".")[2]))
        return claims if claims.get("exp", 0) > time.time() else {}

    def _signature(self, text: str) -> str:
        return _url_safe(hmac.digest(self._key, text.encode(), "sha256"))


def _url_safe(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
