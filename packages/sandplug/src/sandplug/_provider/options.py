"""The options that every provider shares."""

import ipaddress
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

from .._errors import ConfigError
from .values import CommaSeparated, Duration, Size, parse_switch, split_commas

MAX_ARGUMENT_BYTES = 120_000  # Linux allows 128 KiB for each argument and variable.
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HOST = re.compile(r"[\w*.:/\[\]-]*[.:][\w*.:/\[\]-]*|localhost")


def check_variables(env: Mapping[str, str]) -> None:
    """Raise `ValueError` for a variable that no shell could hold. Values are never shown."""
    for name, value in env.items():
        if not isinstance(name, str) or not _VARIABLE_NAME.fullmatch(name):
            shown = str(name).partition("=")[0]
            raise ValueError(f"{shown!r} is not a variable name: use letters, digits and _")
        if not isinstance(value, str):
            raise ValueError(f"the value of {name} must be text, not {type(value).__name__}")
        if "\0" in value:
            raise ValueError(f"the value of {name} contains a NUL character")
        if len(value.encode(errors="replace")) > MAX_ARGUMENT_BYTES:
            raise ValueError(f"the value of {name} is over {MAX_ARGUMENT_BYTES} bytes; use a file")


def split_hosts(hosts: Iterable[str] | bool | None) -> tuple[list[str], list[str]]:
    """The `network` option's allow-list, as domain names and CIDR ranges.

    An address is a range of one. Both lists are empty if the option is on, off or not set.
    Raises `ConfigError` for an entry that has a scheme, a port or a path.
    """
    domains, ranges = [], []
    for host in hosts if isinstance(hosts, Iterable) else ():
        try:
            ranges.append(str(ipaddress.ip_network(host.strip("[]"), strict=False)))
        except ValueError:
            if not re.fullmatch(r"[\w*.-]+", host):
                raise ConfigError(
                    f"{host!r} is not a domain, an address or a CIDR range: "
                    "leave out scheme, port and path."
                ) from None
            domains.append(host.lower())
    return domains, ranges


class Options(BaseModel):
    """The common options. A provider subclasses this to add its own, or to change a default.

    Give secrets the type `pydantic.SecretStr`: those never appear in a uri.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        hide_input_in_errors=True,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    connection_options: ClassVar[frozenset[str]] = frozenset()
    """The provider's options that say how to reach the service, such as a region or a key.

    They are accepted on attach, and those that are plain text or numbers go into the uri.
    """

    image: str | None = Field(None, min_length=1, description="The image to start from.")
    workdir: str | None = Field(None, description="Where commands and relative paths start.")
    env: dict[str, str] = Field({}, repr=False, description="Variables for every command.")
    labels: dict[str, str] = Field({}, description="Your own labels, shown in listings.")
    cpu: float | None = Field(None, gt=0, description="CPU cores.")
    memory: Size | None = Field(None, description="Memory, such as `2GiB`.")
    gpu: str | None = Field(None, min_length=1, description="The kind of GPU.")
    network: bool | tuple[str, ...] | None = Field(
        None, description="`on`, `off` or a list of allowed hosts."
    )
    ports: Annotated[tuple[Annotated[int, Field(ge=1, le=65535)], ...], CommaSeparated] = Field(
        (), description="Ports that `endpoint` will be asked for."
    )
    snapshot: str | None = Field(None, min_length=1, description="A snapshot to start from.")
    ttl: Duration = Field(3600.0, description="When the sandbox ends by itself.")
    idle_timeout: Duration | None = Field(
        None, gt=0, description="Ends it before its `ttl`, after this long without use."
    )
    timeout: Duration = Field(600.0, description="For calls that pass none; 0 means no limit.")

    @field_validator("image")
    @classmethod
    def _one_word(cls, image: str | None) -> str | None:
        # Some services put it into a Dockerfile, where a second line would be an instruction.
        if image is not None and not re.fullmatch(r"\S+", image):
            raise ValueError("expected an image's name, with no white space")
        return image

    @field_validator("workdir", mode="before")
    @classmethod
    def _as_text(cls, workdir: object) -> object:
        return workdir.as_posix() if isinstance(workdir, PurePath) else workdir

    @field_validator("workdir")
    @classmethod
    def _absolute(cls, workdir: str | None) -> str | None:
        if workdir is None:
            return None
        if "\0" in workdir:
            raise ValueError("the path contains a NUL character")
        if not workdir.startswith("/"):
            raise ValueError("expected an absolute path, such as /workspace")
        return posixpath.normpath("/" + workdir.lstrip("/"))

    @field_validator("env")
    @classmethod
    def _variables(cls, env: dict[str, str]) -> dict[str, str]:
        check_variables(env)
        return env

    @field_validator("labels")
    @classmethod
    def _not_ours(cls, labels: dict[str, str]) -> dict[str, str]:
        if any(not name or name.lower().startswith("sandplug") for name in labels):
            raise ValueError("a label needs a name, and names that start with sandplug are ours")
        return labels

    @field_validator("memory")
    @classmethod
    def _has_a_unit(cls, memory: int | None) -> int | None:
        if memory is not None and memory < 2**20:
            raise ValueError(f"{memory} bytes is too little; give a unit, such as 512m or 2GiB")
        return memory

    @field_validator("ttl")
    @classmethod
    def _ends(cls, ttl: float) -> float:
        if ttl <= 0:
            raise ValueError("it must be above 0, so that a forgotten sandbox ends")
        return ttl

    @field_validator("network", mode="before")
    @classmethod
    def _switch_or_hosts(cls, value: object) -> object:
        value = parse_switch(value)
        if value is None or isinstance(value, bool):
            return value
        hosts = split_commas(value)
        if value == "" or not (
            isinstance(hosts, list | tuple | set | frozenset)
            and all(isinstance(host, str) and _HOST.fullmatch(host) for host in hosts)
        ):
            raise ValueError("expected on, off or a list of hosts such as example.com")
        return tuple(hosts) or False
