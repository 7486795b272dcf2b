"""The options of `vertex`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, field_validator

from sandplug.provider import AnyCase, CommaSeparated, Duration, Options

from . import _names

TEMPLATE_OPTIONS = ("cpu", "memory", "network", "image", "ports", "psc_projects", "warm_pool")
_SHAPES = {
    "project": (_names.PROJECT, "a project's id or number"),
    "location": (f"(?!global$){_names.REGION}", "a region, such as us-central1"),
    "service_account": (r"[\w.+-]+@[\w.-]+", "a service account's email address"),
    "psc_endpoint": (r"[\w.-]+|\[[0-9A-Fa-f:]+\]", "a host or IP address, with no scheme or port"),
}


class VertexOptions(Options):
    connection_options = frozenset(
        {"project", "location", "engine", "credentials", "access_token"}
        | {"service_account", "token_source", "psc_endpoint", "start_timeout", "snapshot_ttl"}
        | {"token_ttl"}
    )
    replaced_by_snapshot = Options.replaced_by_snapshot | {*TEMPLATE_OPTIONS, "template"}

    kind: Annotated[Literal["shell", "code", "container", "browser"], AnyCase] = Field(
        "shell", description="`shell`, `code`, `container` (with `image`) or `browser`."
    )
    language: Annotated[Literal["python", "javascript"], AnyCase] = Field(
        "python", description="For `kind=code`: `python` or `javascript`."
    )
    project: str | None = Field(
        None, description="Else `GOOGLE_CLOUD_PROJECT`, else that of the credentials."
    )
    location: str | None = Field(
        None, description="The region. Else `GOOGLE_CLOUD_LOCATION`, else `us-central1`."
    )
    engine: str | None = Field(
        None, description="An engine's id or full name. Else one is found or created."
    )
    credentials: Any = Field(
        None, repr=False, description="A `google.auth` object, in place of default credentials."
    )
    access_token: SecretStr | None = Field(
        None, description="An OAuth token, in place of any credentials."
    )
    service_account: str | None = Field(
        None, description="The account that signs tokens for a sandbox's ports."
    )
    token_source: Callable[[], str] | None = Field(
        None, repr=False, description="A function that gives such a token, in place of signing."
    )
    token_ttl: Duration = Field(
        3600.0, ge=60, le=12 * 3600, description="How long a token that is signed for ports lasts."
    )
    template: str | None = Field(
        None, min_length=1, description="The id or full name of a template of yours."
    )
    psc_endpoint: str | None = Field(
        None, description="The host of your Private Service Connect endpoint."
    )
    psc_projects: Annotated[tuple[str, ...], CommaSeparated] = Field(
        (), description="Makes the ports private, open to endpoints in these projects."
    )
    warm_pool: int | None = Field(
        None, ge=0, description="How many sandboxes the template keeps ready; 1 by default."
    )
    start_timeout: Duration = Field(
        600.0, gt=0, description="How long to wait for each creation, pause or resume."
    )
    snapshot_ttl: Duration = Field(
        30 * 86400.0, gt=0, description="When a snapshot is deleted by itself."
    )

    @field_validator(*_SHAPES)
    @classmethod
    def _well_formed(cls, value: str | None, info: Any) -> str | None:
        pattern, expected = _SHAPES[info.field_name]
        if value is None:
            return None
        if not re.fullmatch(pattern, value.strip().lower(), re.ASCII):
            raise ValueError(f"expected {expected}")
        return value.strip().lower()

    @field_validator("engine")
    @classmethod
    def _names_an_engine(cls, engine: str | None) -> str | None:
        engine = engine and engine.removeprefix("reasoningEngines/")
        if engine is not None and not re.fullmatch(_names.ID, engine):
            _names.parse(engine, "engine")
        return engine

    @field_validator("credentials")
    @classmethod
    def _is_an_object(cls, credentials: Any) -> Any:
        if credentials is not None and not hasattr(credentials, "before_request"):
            raise ValueError(
                "expected a google.auth object; for a key file, set GOOGLE_APPLICATION_CREDENTIALS"
            )
        return credentials
