"""Finds the project, region and credentials, as Google's own tools do."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Any

from sandplug import AuthError, ConfigError

from . import _names
from ._options import VertexOptions

EMULATOR_URL = "SANDPLUG_VERTEX_EMULATOR_URL"
EMULATOR_TOKEN = "SANDPLUG_VERTEX_EMULATOR_TOKEN"
DEFAULT_CREDENTIALS = (
    "`gcloud auth application-default login` or GOOGLE_APPLICATION_CREDENTIALS, and that the "
    "account has roles/aiplatform.user"
)
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_DEFAULT_REGION = "us-central1"


@dataclass(frozen=True)
class Account:
    """`origin` says where the credentials came from, for the error when they are refused."""

    project: str
    location: str
    credentials: Any = field(repr=False)
    origin: str
    emulator_url: str | None


def find_account(options: VertexOptions, name: _names.Name | None) -> Account:
    """A resource's name decides the project and region."""
    location = name.location if name else find_location(options)
    credentials, origin, own_project = _find_credentials(options)
    project = (name.project if name else configured_project(options)) or own_project
    if not project:
        raise ConfigError("Vertex AI needs a project: set GOOGLE_CLOUD_PROJECT, or project=.")
    return Account(project, location, credentials, origin, os.environ.get(EMULATOR_URL) or None)


def configured_project(options: VertexOptions) -> str | None:
    return options.project or _variable("GOOGLE_CLOUD_PROJECT", _names.PROJECT)


def find_location(options: VertexOptions) -> str:
    location = options.location or _variable("GOOGLE_CLOUD_LOCATION", _names.REGION)
    # Users of Gemini often have it set to global, where there are no sandboxes.
    return location if location and location != "global" else _DEFAULT_REGION


def checked_token(token: object, origin: str) -> str:
    """An HTTP library would quote a malformed token in its error."""
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
        raise AuthError(f"The token from {origin} must be text of ASCII characters, in one word.")
    return token.strip()


def _variable(name: str, pattern: str) -> str | None:
    value = os.environ.get(name, "").strip().lower()
    if value and not re.fullmatch(pattern, value):
        raise ConfigError(f"{name} is malformed: {value!r}.")
    return value or None


def _find_credentials(options: VertexOptions) -> tuple[Any, str, str | None]:
    import google.auth
    from google.auth.credentials import with_scopes_if_required
    from google.auth.exceptions import GoogleAuthError

    emulated = bool(os.environ.get(EMULATOR_URL))
    if options.access_token is not None:
        return _from_token(options.access_token.get_secret_value(), "the option access_token")
    # Real credentials would refresh themselves at Google, so the emulator's replace them.
    if emulated and os.environ.get(EMULATOR_TOKEN):
        return _from_token(os.environ[EMULATOR_TOKEN], EMULATOR_TOKEN)
    if (given := options.credentials) is not None:
        scoped = with_scopes_if_required(given, _SCOPES)  # type: ignore[no-untyped-call]
        return scoped, "the option credentials", getattr(given, "project_id", None)
    if emulated:
        raise AuthError(f"{EMULATOR_URL} is set, so {EMULATOR_TOKEN} must be too.")
    try:
        credentials, project = google.auth.default(scopes=_SCOPES)
    except GoogleAuthError as error:
        raise AuthError(f"No Google credentials work. Check {DEFAULT_CREDENTIALS}.") from error
    return credentials, DEFAULT_CREDENTIALS, project


def _from_token(token: str, origin: str) -> tuple[Any, str, None]:
    from google.oauth2.credentials import Credentials

    return Credentials(checked_token(token, origin)), origin, None  # type: ignore[no-untyped-call]
