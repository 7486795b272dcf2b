"""The two tokens that open a sandbox's ports."""

from __future__ import annotations

import base64
import json
import math
import secrets
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from sandplug import ConfigError
from sandplug.provider import error_for_status, retrying

from ._account import checked_token
from ._service import Service

T = TypeVar("T")

_MARGIN = 300


class Cached(Generic[T]):
    """Keeps a value until its token is near expiry. `fetch` gives the value and that token."""

    def __init__(self, fetch: Callable[[], tuple[T, str]]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._renewal = 0.0
        self._held: tuple[T, float | None]

    def get(self) -> tuple[T, float | None]:
        """The value, and when its token expires if it says so."""
        with self._lock:
            if time.time() >= self._renewal:
                value, token = self._fetch()
                now, expires = time.time(), _expiry(token)
                self._held = value, expires
                # One that does not tell is asked for again after a minute.
                left = 120 if expires is None else expires - now
                self._renewal = now + max(left - _MARGIN, left / 2)
            return self._held

    def forget(self) -> None:
        self._renewal = 0.0


def access_token(service: Service) -> tuple[str, str]:
    source = service.options.token_source
    token = checked_token(source(), "token_source") if source else _sign(service)
    return token, token


def _sign(service: Service) -> str:
    """The SDK's own method would ignore our credentials, and look for default ones."""
    from google.auth.transport.requests import AuthorizedSession

    account = service.account
    email = service.options.service_account or getattr(
        account.credentials, "service_account_email", ""
    )
    if "@" not in email:
        raise ConfigError("A sandbox's ports need a token: set service_account or token_source.")
    now = int(time.time())
    claims = {"iss": email, "sub": email, "aud": "https://aiplatform.googleapis.com/"}
    ends = now + math.ceil(service.options.token_ttl)
    payload = {**claims, "iat": now, "exp": ends, "nonce": secrets.randbelow(10**9) + 1}
    host = account.emulator_url or f"https://iamcredentials.{account.credentials.universe_domain}"
    url = f"{host}/v1/projects/-/serviceAccounts/{email}:signJwt"

    def attempt() -> str:
        with AuthorizedSession(account.credentials, refresh_status_codes=()) as session:  # type: ignore[no-untyped-call]
            body = {"payload": json.dumps(payload)}
            reply = service.call(session.post, url=url, json=body, timeout=30)
        if reply.ok:
            return str(service.call(reply.json)["signedJwt"])
        message = f"Google answered {reply.status_code} when asked to sign a token as {email}"
        if reply.status_code == 404:
            raise ConfigError(f"{message}. Check service_account.")
        needed = "that your account has roles/iam.serviceAccountTokenCreator on it"
        raise error_for_status(reply.status_code, message, credentials=needed)

    return retrying(attempt)


def _expiry(token: str) -> float | None:
    try:
        expires = float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return None
    return expires if math.isfinite(expires) else None
