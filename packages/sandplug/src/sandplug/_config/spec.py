"""Config strings: from `name://id?key=value` to a configured provider, and back to a uri."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from pydantic import ValidationError

from .._errors import ConfigError
from .._provider.base import Provider
from .._provider.capabilities import Capabilities
from .._provider.options import Options
from .plugins import load_provider, suggestion

_SHAPE = re.compile(r"([a-z][\w-]*)\s*(?:://([^?]*))?(?:\?(.*))?", re.I | re.S | re.A)
_NEXT_OPTION = re.compile(r"[?,; ]\s*[\w.]+=")
_ARGUMENTS = ("keep", "setup_script_path")
_ALWAYS_HONOURED = frozenset({"workdir", "env", "timeout"})


@dataclass(frozen=True)
class Target:
    """A configured provider, and the id of a sandbox when the spec names one."""

    provider: Provider[Any]
    sandbox_id: str | None


def resolve(spec: str | None, overrides: Mapping[str, Any]) -> Target:
    """Check a spec and its keywords, without I/O. Raises `ConfigError`."""
    if spec is not None:
        return _resolve(spec, overrides)
    try:
        return _resolve(default_spec(), overrides)
    except ConfigError as error:
        if default_spec() != "local":  # Whoever reads this may not know that it is set.
            error.args = (f"{error} The config string comes from $SANDPLUG_SANDBOX.",)
        raise


def default_spec() -> str:
    return os.environ.get("SANDPLUG_SANDBOX", "").strip() or "local"


def _resolve(spec: str, overrides: Mapping[str, Any]) -> Target:
    name, sandbox_id, values = parse(spec)
    for key, value in overrides.items():
        key = _option_name(key)
        if isinstance(value, Mapping) and isinstance(values.get(key), dict):
            values[key] |= value
        elif value is not None:
            values[key] = value
    provider_class = load_provider(name)
    options = _validate(name, provider_class.options_model, values)
    if sandbox_id:
        _refuse_creation_options(options)
    provider = provider_class(options)
    _refuse_unsupported(name, options, provider.capabilities)
    return Target(provider, sandbox_id)


def parse(spec: str) -> tuple[str, str | None, dict[str, Any]]:
    """Split a spec into provider name, sandbox id and options. Errors never show a value."""
    shape = _SHAPE.fullmatch(spec.strip()) if isinstance(spec, str) else None
    if not shape:
        raise ConfigError(
            "A config string has the form name, name?key=value or name://[id][?key=value&...], "
            "for example local?network=on, or a sandbox's uri: local://0123456789abcdef."
        )
    values: dict[str, Any] = {}
    for position, pair in enumerate((shape[3] or "").split("&"), start=1):
        if not pair.strip():
            continue
        key, equals, value = (_unescape(part) for part in pair.partition("="))
        if not equals:
            shown = repr(key) if re.fullmatch(r"[a-z_]{1,16}", key) else f"number {position}"
            raise ConfigError(
                f"Option {shown} has no value. Write key=value, and %26 for an & in a value."
            )
        option, dot, entry = key.partition(".")
        option = _option_name(option)
        table = values.setdefault(option, {}) if dot else values
        slot = entry if dot else option
        if not isinstance(table, dict) or slot in table:
            raise ConfigError(f"Option {key!r} is given twice.")
        table[slot] = value
    return shape[1].lower(), _unescape(shape[2] or "").rstrip("/") or None, values


def format_uri(provider: Provider[Any], sandbox_id: str, location: Mapping[str, str]) -> str:
    options = provider.options
    given = {
        name: value
        for name in options.connection_options & options.model_fields_set
        if isinstance(value := getattr(options, name), str | int | float)
    }
    query = "&".join(
        f"{name}={quote(str(value), safe='/:')}"
        for name, value in sorted({**given, **location}.items())
    )
    return f"{provider.name}://{quote(sandbox_id)}" + (f"?{query}" if query else "")


def honoured_options(capabilities: Capabilities) -> frozenset[str]:
    """The common options that a provider with these capabilities accepts."""
    implied = {"ttl": capabilities.expiry, "snapshot": capabilities.snapshot}
    return _ALWAYS_HONOURED | capabilities.options | {name for name in implied if implied[name]}


def _unescape(text: str) -> str:
    return unquote(text.strip(), errors="surrogateescape")


def _option_name(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _validate(name: str, model: type[Options], values: dict[str, Any]) -> Options:
    for key in values:
        if key not in model.model_fields or key in _ARGUMENTS:
            raise ConfigError(_unknown_option(name, key, model))
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] == "dict_type":
        reason = f"write {problem['loc'][0]}.NAME=value, or pass a dict as a keyword"
    elif problem["loc"] and _runs_on(values.get(str(problem["loc"][0]))):
        reason += ". Put & between options"
    subject = f"option {problem['loc'][0]!r}" if problem["loc"] else "options"
    # Raised out here so that pydantic's error, which holds the values, is not chained.
    raise ConfigError(f"Bad {subject} for {name}: {reason}.")


def _runs_on(value: object) -> bool:
    return isinstance(value, str) and bool(_NEXT_OPTION.search(value))


def _unknown_option(name: str, key: str, model: type[Options]) -> str:
    if key in _ARGUMENTS:
        return f"{key!r} is an argument of create_sandbox, not an option."
    if key in ("provider", "id", "sandbox_id"):
        return f"{key!r} is not an option. It goes into the config string: provider://id."
    return (
        f"Unknown option {key!r} for {name}.{suggestion(key, [*model.model_fields, *_ARGUMENTS])} "
        f"`sandplug providers {name}` lists them."
    )


def _refuse_creation_options(options: Options) -> None:
    refused = options.model_fields_set - _ALWAYS_HONOURED - options.connection_options
    if refused:
        raise ConfigError(
            f"Only a new sandbox can honour {', '.join(sorted(refused))}, and this spec attaches "
            "to an existing one. Drop the option, or the id."
        )


def _refuse_unsupported(name: str, options: Options, capabilities: Capabilities) -> None:
    common = set(filter(options.is_common, options.model_fields_set))
    refused = sorted(key for key in common - honoured_options(capabilities) if _asks(options, key))
    if refused:
        raise ConfigError(
            f"The {name} provider cannot honour {', '.join(refused)}. "
            "Drop the option, or choose a provider that has it."
        )
    if isinstance(options.network, tuple) and not capabilities.allow_list:
        raise ConfigError(f"The {name} provider has no list of hosts: set network to on or off.")


def _asks(options: Options, key: str) -> bool:
    return getattr(options, key) not in (None, (), {})
