"""Finds the keys. They are looked up for each request, because temporary ones rotate."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from sandplug import AuthError

from ._options import AgentKitOptions

_ROLE_FILE = "/var/run/secrets/iam/credential"
_PARTS = ("ACCESS_KEY", "SECRET_KEY", "SESSION_TOKEN")


@dataclass(frozen=True)
class Keys:
    """`source` names where they came from, for errors."""

    source: str
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    token: str = field(repr=False)


class KeyChain:
    """Arguments, then the caller's function, then the environment, then the IAM role file."""

    def __init__(self, options: AgentKitOptions, cloud: str) -> None:
        self._options = options
        self._prefix = cloud.upper()
        self._last_role: Keys | None = None

    def find(self) -> Keys:
        keys = self._given() or self._called() or self._in_environment() or self._of_role()
        if not keys:
            raise AuthError(
                f"AgentKit has no credentials. Set {self._prefix}_ACCESS_KEY and "
                f"{self._prefix}_SECRET_KEY, or pass access_key and secret_key."
            )
        return keys

    def _given(self) -> Keys | None:
        given = (getattr(self._options, part.lower()) for part in _PARTS)
        values = (secret and secret.get_secret_value() for secret in given)
        return _keys("the access_key and secret_key options", *values)

    def _called(self) -> Keys | None:
        found = self._options.credentials() if self._options.credentials else None
        if found is None:
            return None
        if not isinstance(found, tuple | list) or len(found) not in (2, 3):
            raise AuthError(
                "The credentials function must return (access key, secret key), the same with "
                "a session token, or None."
            )
        return _keys("what the credentials function returns", *found)

    def _in_environment(self) -> Keys | None:
        # VeADK reads Volcengine's variables on BytePlus too.
        prefixes = (f"{self._prefix}_AGENTKIT", self._prefix, "VOLCENGINE")
        groups = [[f"{prefix}_{part}" for part in _PARTS] for prefix in prefixes]
        for names in (*groups, ["VOLC_ACCESSKEY", "VOLC_SECRETKEY"]):
            if keys := _keys(" and ".join(names[:2]), *map(os.environ.get, names)):
                return keys
        return None

    def _of_role(self) -> Keys | None:
        chosen = self._options.role_file or os.environ.get("SANDPLUG_AGENTKIT_ROLE_FILE")
        path = Path(chosen or _ROLE_FILE)
        try:
            if not (text := path.read_bytes()):
                return self._last_role
            role = json.loads(text)
            parts = role["access_key_id"], role["secret_access_key"], role.get("session_token")
            self._last_role = _keys(f"the role file {path}", *parts)
        except (OSError, ValueError, KeyError, TypeError) as error:
            # In mid-rotation the file may be missing or half written.
            absent = isinstance(error, FileNotFoundError) and not self._options.role_file
            if not (self._last_role or absent):
                reason = type(error).__name__
                raise AuthError(f"The role file {path} gives no keys ({reason}).") from None
        return self._last_role


def _keys(source: str, access_key: object, secret_key: object, token: object = "") -> Keys | None:
    """Half a pair is an error: going on to the next source could mean another account."""
    if not (access_key or secret_key):
        return None
    values = [str(value or "").strip() for value in (access_key, secret_key, token)]
    if not (values[0] and values[1]):
        raise AuthError(f"AgentKit needs both an access key and its secret. Check {source}.")
    if not re.fullmatch(r"[!-~]+", "".join(values)):
        raise AuthError(f"An AgentKit key has a space or a non-ASCII character. Check {source}.")
    return Keys(source, *values)
