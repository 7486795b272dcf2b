"""Goes back to a sandbox whose uri a framework has stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import ConfigError
from .._config.spec import parse, resolve


def attach_options(uri: str, spec: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for opening `uri`: those of `spec` and `options` that still apply.

    A uri holds no credentials, and options that only creation can honour would be refused.
    """
    options = {key: options[key] for key in options.keys() - {"keep", "setup_script_path"}}
    provider = resolve(spec, options).provider
    name, sandbox_id, _ = parse(uri)
    if name != provider.name or not sandbox_id:
        raise ConfigError(f"The stored uri does not name a sandbox of {provider.name}.")
    given = provider.options
    wanted = given.model_fields_set & (given.connection_options | {"timeout"})
    return {option: getattr(given, option) for option in wanted}
