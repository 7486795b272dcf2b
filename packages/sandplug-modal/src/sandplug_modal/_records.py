"""Stores JSON in names and tags, which hold only a few plain characters. It is a stored format."""

import base64
import json
from collections.abc import Mapping
from typing import Any

_LONGEST_NAME = 63


def split(value: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """By number, pieces that fit a name after `prefix`, their number and a dot."""
    text = base64.urlsafe_b64encode(json.dumps(value, separators=(",", ":")).encode()).decode()
    text, size = text.rstrip("="), _LONGEST_NAME - len(f"{prefix}000.")
    return {f"{at // size:03}": text[at : at + size] for at in range(0, len(text), size)}


def join(names: Mapping[str, str], prefix: str) -> dict[str, Any]:
    """Reads the pieces whose key starts with `prefix`. Empty if some are missing."""
    text = "".join(names[name] for name in sorted(names) if name.startswith(prefix))
    try:
        value = json.loads(base64.urlsafe_b64decode(text + "=="))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
