"""The provider's options, and the service that they and the environment point at."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from sandplug import ConfigError
from sandplug.provider import AnyCase, Capabilities, Duration, Options, Switch

CAPABILITIES = Capabilities(
    options=frozenset({"user"}), expiry="lifetime", snapshot=True, extend=True, pause=True
)
MIN_TTL, MAX_TTL = 60, 86400
_NAME = r"[A-Za-z0-9-]+"
_HOST = r"([A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?"
_KEYS = ("access_key", "secret_key", "session_token", "credentials", "role_file")
_SERVICE = ("tool_id", "cloud", "region", "host", "scheme", "service_code")


def check_ttl(ttl: float) -> float:
    if not MIN_TTL <= ttl <= MAX_TTL:
        raise ConfigError(f"AgentKit takes a ttl from {MIN_TTL} to {MAX_TTL} s, not {ttl:g}.")
    return ttl


def header_value(value: str, name: str) -> str:
    """Checked here because the HTTP library's own error would quote the secret."""
    if not isinstance(value, str) or not re.fullmatch(r"[ -~]*", value.strip()):
        raise ConfigError(f"{name} must be one line of ASCII text.")
    return value.strip()


def check_endpoint(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.netloc or not re.fullmatch(r'[!"$-~]+', url):
        raise ValueError("expected an http or https URL with no user name, spaces or fragment")
    return url


class AgentKitOptions(Options):
    connection_options = frozenset(
        {*_KEYS, *_SERVICE, "tool_type", "endpoint", "prefer_internal_endpoint", "api_key"}
        | {"require_shell", "ready_timeout"}
    )

    tool_id: str | None = Field(None, min_length=1, description="The Tool (`AGENTKIT_TOOL_ID`).")
    tool_type: str | None = Field(
        None, min_length=1, description="`Skill` or `CodeEnv`, in place of asking the service."
    )
    cloud: Annotated[Literal["volcengine", "byteplus"] | None, AnyCase] = Field(
        None, description="`volcengine` or `byteplus` (`CLOUD_PROVIDER`)."
    )
    region: Annotated[str | None, AnyCase] = Field(
        None, description="The Tool's region (`AGENTKIT_TOOL_REGION`)."
    )
    host: str | None = Field(None, description="The control plane's host (`AGENTKIT_TOOL_HOST`).")
    scheme: Annotated[Literal["https", "http"] | None, AnyCase] = Field(
        None, description="How to reach that host (`AGENTKIT_TOOL_SCHEME`)."
    )
    service_code: str | None = Field(
        None, description="The service to sign for (`AGENTKIT_TOOL_SERVICE_CODE`)."
    )
    access_key: SecretStr | None = Field(None, description="The access key's id.")
    secret_key: SecretStr | None = Field(None, description="The access key's secret.")
    session_token: SecretStr | None = Field(None, description="Goes with temporary keys.")
    credentials: Callable[[], Sequence[str | None] | None] | None = Field(
        None, repr=False, description="A function that gives (access key, secret key[, token])."
    )
    role_file: Path | None = Field(
        None, description="The IAM role's credentials (`SANDPLUG_AGENTKIT_ROLE_FILE`)."
    )
    endpoint: SecretStr | None = Field(
        None, description="The URL of a running Session. The control plane is then not used."
    )
    prefer_internal_endpoint: Switch = Field(
        False, description="Reach Sessions over the private network."
    )
    api_key: SecretStr | None = Field(None, description="The sandbox's own key, as `X-API-Key`.")
    agent_env: dict[str, str] = Field(
        {}, repr=False, description="Variables for the Session's own servers, such as its agent."
    )
    shared_storage: Switch = Field(
        False, description="`on` lets all Sessions share the folder of the Tool's object storage."
    )
    require_shell: Switch = Field(
        True, description="`off` also opens an image with no `/v1/bash`, for delegation only."
    )
    ready_timeout: Duration = Field(
        120.0, gt=0, description="How long a Session may take to start."
    )

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(attach=False) if self.endpoint else CAPABILITIES

    @field_validator("ttl")
    @classmethod
    def _in_range(cls, ttl: float) -> float:
        return check_ttl(ttl)

    @field_validator("endpoint")
    @classmethod
    def _a_url(cls, endpoint: SecretStr | None) -> SecretStr | None:
        if endpoint is None:
            return None
        return SecretStr(check_endpoint(endpoint.get_secret_value().strip()))

    @field_validator("api_key")
    @classmethod
    def _a_header(cls, key: SecretStr | None) -> SecretStr | None:
        return key and SecretStr(header_value(key.get_secret_value(), "it"))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.access_key or self.secret_key or self.session_token) and not (
            self.access_key and self.secret_key
        ):
            raise ValueError("give access_key and secret_key together")
        if self.agent_env and (self.endpoint or self.snapshot):
            raise ValueError("agent_env needs a new Session, so no endpoint and no snapshot")
        return self


@dataclass(frozen=True)
class Service:
    """Where the control plane is, and which Tool to use there."""

    cloud: str
    region: str
    host: str
    scheme: str
    code: str
    tool_id: str

    @property
    def location(self) -> dict[str, str]:
        return {"tool_id": self.tool_id, "region": self.region, "cloud": self.cloud}

    @classmethod
    def resolve(cls, options: AgentKitOptions) -> Self:
        """Options win over VeADK's variables, and those over the official SDK's."""
        clouds = ("AGENTKIT_CLOUD_PROVIDER", "CLOUD_PROVIDER")
        cloud = _setting("cloud", options.cloud, clouds, "volcengine|byteplus", "volcengine")
        byteplus, sdk = cloud == "byteplus", cloud.upper()

        def setting(name: str, pattern: str, default: str, *more: str) -> str:
            variables = (f"AGENTKIT_TOOL_{name.upper()}", f"{sdk}_AGENTKIT_{name.upper()}", *more)
            return _setting(name, getattr(options, name), variables, pattern, default)

        if byteplus:
            region = setting("region", _NAME, "ap-southeast-1", "BYTEPLUS_REGION")
        else:
            # Other clouds use this variable too, so it counts only if it names a region here.
            general = os.environ.get("REGION", "").strip().lower()
            home = general if re.fullmatch(r"cn-[a-z]+", general) else "cn-beijing"
            region = setting("region", _NAME, home, "VOLCENGINE_REGION", "VOLC_REGION")
        code = setting("service_code", r"[\w-]+", "agentkit")
        host = f"{code}.{region}.{'byteplusapi' if byteplus else 'volcengineapi'}.com"
        if (cloud, code) == ("volcengine", "agentkit"):
            host = "open.volcengineapi.com"
        return cls(
            cloud=cloud,
            region=region,
            host=setting("host", _HOST, host),
            scheme=setting("scheme", "https|http", "https"),
            code=code,
            tool_id=(options.tool_id or os.environ.get("AGENTKIT_TOOL_ID", "")).strip(),
        )


def _setting(
    name: str, given: str | None, variables: Sequence[str], pattern: str, default: str
) -> str:
    sources = {f"The {name} option": given} | {each: os.environ.get(each) for each in variables}
    for source, text in sources.items():
        if value := (text or "").strip().lower():
            if not re.fullmatch(pattern, value, re.ASCII):
                raise ConfigError(f"{source} is not a {name} of AgentKit, such as {default}.")
            return value
    return default
