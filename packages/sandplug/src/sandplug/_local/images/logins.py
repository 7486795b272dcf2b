"""What `docker login` has stored for a registry."""

from __future__ import annotations

import base64
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from ..._errors import AuthError
from .names import HUB

IDENTITY_TOKEN = "<token>"
"""The user name that marks the password as an OAuth refresh token."""

_HUB_KEY = "https://index.docker.io/v1/"


def find(host: str) -> tuple[str, str] | None:
    """A user and a password. Public images need none."""
    path = Path(os.environ.get("DOCKER_CONFIG") or "~/.docker", "config.json").expanduser()
    try:
        return _look_up(json.loads(path.read_bytes().strip() or "{}"), host)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, AttributeError, TypeError) as error:
        # Without the cause, which may quote a password.
        raise AuthError(f"Cannot read the logins in {path}: {type(error).__name__}.") from None


def _look_up(config: dict[str, Any], host: str) -> tuple[str, str] | None:
    helper = _entry(config.get("credHelpers"), host) or config.get("credsStore")
    if helper and (login := _ask_helper(helper, _HUB_KEY if host == HUB else host)):
        return login
    entry = _entry(config.get("auths"), host) or {}
    if token := entry.get("identitytoken"):
        return IDENTITY_TOKEN, token
    if encoded := entry.get("auth"):
        user, _, password = base64.b64decode(encoded).decode().partition(":")
        return user, password
    return (entry["username"], entry.get("password", "")) if entry.get("username") else None


def _entry(table: dict[str, Any] | None, host: str) -> Any:
    """A key may be a URL."""
    wanted = (HUB, "index.docker.io") if host == HUB else (host,)
    for key, value in (table or {}).items():
        if key.rpartition("://")[2].partition("/")[0].lower() in wanted:
            return value
    return None


def _ask_helper(helper: str, server: str) -> tuple[str, str] | None:
    """One that is missing or has nothing must not keep a public image from being pulled."""
    try:
        done = subprocess.run(
            [f"docker-credential-{helper}", "get"],
            input=server.encode(),
            capture_output=True,
            timeout=60,
            check=True,
        )
        answer = json.loads(done.stdout)
        return (answer["Username"], answer["Secret"]) if answer["Secret"] else None
    except (OSError, subprocess.SubprocessError, ValueError, KeyError):
        return None
