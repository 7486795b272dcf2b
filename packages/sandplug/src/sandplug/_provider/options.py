"""The options that every provider shares."""

import ipaddress
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from .._errors import ConfigError
from .values import CommaSeparated, Duration, Size, parse_switch, split_commas

MAX_ARGUMENT_BYTES = 120_000  # Linux allows 128 KiB for each argument and variable.
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HOST = re.compile(r"[\w*.:/\[\]-]*[.:][\w*.:/\[\]-]*|localhost")
_NAMED_HOST = re.compile(r"(localhost|(\*|[\w-]+)(\.[\w-]+)+)(:\d{1,5})?", re.A | re.I)
_USER = re.compile(r"\w[\w.@$-]{0,63}(:\w[\w.@$-]{0,63})?", re.A)
# Their checks are part of their types, so that a provider's own field of such a name has none.
_ADDED_LATER = ("dockerfile", "hidden_env", "user", "volumes")
_NOT_RECORDED = ("env", "labels", "snapshot", "timeout", "workdir")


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


def check_user(user: str | None) -> str | None:
    """Raise `ValueError` unless it is a name or a uid, perhaps with a group."""
    if user is not None and not _USER.fullmatch(user):
        raise ValueError("expected a name or a uid, perhaps with :group, such as app or 1000:1000")
    return user


def _local_path(path: object) -> object:
    """Made absolute now, since the caller may change its folder before the build."""
    if path == "":
        raise ValueError("expected a path")
    is_path = isinstance(path, str | os.PathLike)
    return os.path.abspath(os.path.expanduser(cast(str, path))) if is_path else path


def _hidden_variables(hidden: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    check_variables(dict.fromkeys(hidden, ""))
    for name, hosts in hidden.items():
        # The message shows none of it, as the secret itself may have been put here by mistake.
        if not hosts or not all(_NAMED_HOST.fullmatch(host) for host in hosts):
            raise ValueError(
                f"give the hosts that may receive {name}, such as api.example.com. "
                "Its value is taken from your environment"
            )
    return {name: tuple(host.lower() for host in hosts) for name, hosts in hidden.items()}


def _volumes(volumes: dict[str, str]) -> dict[str, str]:
    by_path = {posixpath.normpath("/" + path.lstrip("/")): name for path, name in volumes.items()}
    if "/" in by_path or not all(path[0] == "/" and path.isprintable() for path in volumes):
        raise ValueError("expected an absolute path below /, as in volumes./data=NAME")
    if len(by_path) < len(volumes):
        raise ValueError("a path is given twice")
    if not all(re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.A) for name in volumes.values()):
        raise ValueError("a volume's name has up to 63 letters, digits, dots, _ and -")
    return by_path


_Hosts = Annotated[tuple[str, ...], CommaSeparated]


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

    replaced_by_snapshot: ClassVar[frozenset[str]] = frozenset({"image", "dockerfile"})
    """The options that say what a sandbox starts from. A fork leaves them out."""

    image: str | None = Field(None, min_length=1, description="The image to start from.")
    dockerfile: Annotated[str | None, BeforeValidator(_local_path)] = Field(
        None, description="A Dockerfile to build the image from. Its folder is the context."
    )
    user: Annotated[str | None, AfterValidator(check_user)] = Field(
        None, description="Who runs commands and owns files: a name or uid, perhaps with `:group`."
    )
    workdir: str | None = Field(None, description="Where commands and relative paths start.")
    env: dict[str, str] = Field({}, repr=False, description="Variables for every command.")
    hidden_env: Annotated[dict[str, _Hosts], AfterValidator(_hidden_variables)] = Field(
        {}, description="Variables of yours that only HTTPS requests to the given hosts carry."
    )
    volumes: Annotated[dict[str, str], AfterValidator(_volumes)] = Field(
        {}, description="Named storage that outlives the sandbox, by the path where it appears."
    )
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

    @classmethod
    def is_common(cls, name: str) -> bool:
        """Whether the option has its common meaning. A provider's own of that name keeps its."""
        if name in _ADDED_LATER:
            return cls.model_fields[name].metadata == Options.model_fields[name].metadata
        return name in Options.model_fields

    def hidden_values(self) -> dict[str, SecretStr]:
        """The value of each variable in `hidden_env`, from this process's environment.

        Raises:
            ConfigError: One is not set, or could not stand in a header.
        """
        values = {name: os.environ.get(name, "").strip() for name in self.hidden_env}
        for name, value in values.items():
            if not value:
                raise ConfigError(
                    f"hidden_env.{name} takes its value from ${name}, which is unset."
                )
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(f"${name} cannot go into a header: it is not printable ASCII.")
        return {name: SecretStr(value) for name, value in values.items()}

    def recorded(self) -> dict[str, Any]:
        """What to store, as JSON, for `SupportsRecordedOptions`. No secret is in it.

        It has the `ttl`, and the other options that a fork takes over and that are not defaults.
        """
        left_out = {*_NOT_RECORDED, *self.connection_options, *self.replaced_by_snapshot}
        values = self.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
        return {"network": self.network, "ttl": self.ttl, **values}

    @model_validator(mode="after")
    def _common_options_agree(self) -> Self:
        """Named so that no validator of a provider's is likely to replace it."""
        if self.is_common("dockerfile") and self.dockerfile and (self.image or self.snapshot):
            raise ValueError("give only one of dockerfile, image and snapshot")
        if self.is_common("hidden_env") and (both := self.env.keys() & self.hidden_env):
            raise ValueError(f"{min(both)} is in both env and hidden_env")
        is_closed = self.network is False and "network" in self.model_fields_set
        if self.is_common("hidden_env") and self.hidden_env and is_closed:
            raise ValueError("hidden_env needs a network: list its hosts in place of network=off")
        return self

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


def network_in_force(options: Options) -> bool | tuple[str, ...] | None:
    """The `network` option. Where it restricts, HTTPS to the hosts of `hidden_env` is added."""
    hidden = options.hidden_env if options.is_common("hidden_env") else {}
    if not hidden or options.network in (True, None):
        return options.network
    listed = options.network if isinstance(options.network, tuple) else ()
    named = [host for hosts in hidden.values() for host in hosts]
    implied = [host if ":" in host else f"{host}:443" for host in named]
    return tuple(dict.fromkeys([*listed, *implied]))
