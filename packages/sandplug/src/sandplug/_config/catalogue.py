"""Describes a provider from its code, for `sandplug providers` and the manual."""

from __future__ import annotations

import inspect
from typing import Any

from .plugins import load_provider
from .spec import honoured_options

ABILITIES = (
    "isolated",
    "attach",
    "allow_list",
    "snapshot",
    "native_fork",
    "endpoint",
    "extend",
    "pause",
)


def describe(name: str) -> dict[str, Any]:
    provider = load_provider(name)
    capabilities = provider.capabilities
    model = provider.options_model
    refused = set(filter(model.is_common, model.model_fields)) - honoured_options(capabilities)
    return {
        "name": name,
        "summary": inspect.cleandoc(provider.__doc__ or "").partition("\n")[0],
        "abilities": [ability for ability in ABILITIES if getattr(capabilities, ability)],
        "expiry": capabilities.expiry,
        "options": [
            {"name": key, "default": _shown(field.default), "meaning": field.description or ""}
            for key, field in model.model_fields.items()
            if key not in refused
        ],
    }


def _shown(default: object) -> str:
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, int | float):
        return f"{default:g}"
    return default if isinstance(default, str) else ""
