"""Checks arguments before anything is sent."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Mapping

from .._errors import ConfigError
from .._provider.options import check_variables
from .._provider.values import parse_duration
from .._wire.scripts import to_bytes

StrPath = str | os.PathLike[str]


def text(value: object, what: str) -> str:
    """Text that can be handed to a program."""
    if not isinstance(value, str):
        raise ConfigError(f"The {what} must be text, not {type(value).__name__}.")
    if "\0" in value:
        raise ConfigError(f"The {what} contains a NUL character.")
    content(value, what)
    return value


def content(value: object, what: str) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise ConfigError(f"The {what} must be text or bytes, not {type(value).__name__}.")
    try:
        return to_bytes(value)
    except UnicodeEncodeError as error:
        raise ConfigError(f"The {what} has a lone surrogate at index {error.start}.") from None


def path(value: StrPath) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value).replace(os.sep, "/")
    if not text(value, "path"):
        raise ConfigError("The path is empty. The working directory is '.'.")
    data = to_bytes(value)
    if len(data) > 4095 or (len(data) > 255 and max(map(len, data.split(b"/"))) > 255):
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), value)
    return value


def tidy_path(absolute: str) -> str:
    """Drops repeated slashes and `.`; `..` stays, as only the sandbox can resolve it."""
    return re.sub(r"/(?:\.?(?:/|\Z))+", "/", absolute).rstrip("/") or "/"


def seconds(value: object, what: str = "timeout") -> float:
    try:
        return parse_duration(value)
    except ValueError as error:
        raise ConfigError(f"Bad {what} {value!r}: {error}.") from None


def count(value: object, what: str, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return min(value, 2**50)


def variables(env: Mapping[str, str] | None) -> Mapping[str, str]:
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise ConfigError(f"env must map names to values, not be a {type(env).__name__}.")
    try:
        check_variables(env)
    except ValueError as error:
        raise ConfigError(f"Bad env: {error}.") from None
    return env


def labels(value: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"labels must map names to values, not be a {type(value).__name__}.")
    checked = {text(name, "label's name"): text(each, "label") for name, each in value.items()}
    if any(not name or name.lower().startswith("sandplug") for name in checked):
        raise ConfigError("A label needs a name, and names that start with sandplug are ours.")
    return checked
