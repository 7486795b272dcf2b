"""Option types that accept what people type."""

import math
import re
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator

_NUMBER = r"(\d+\.?\d*|\.\d+)\s*"
_SECONDS_PER = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_SWITCH = dict.fromkeys(("on", "true", "yes", "1"), True) | dict.fromkeys(
    ("off", "false", "no", "0", "none"), False
)


def parse_duration(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, str):
        text = value.strip().lower()
        if re.fullmatch(rf"-?{_NUMBER}", text):
            value = float(text)
        elif len(text) < 40 and re.fullmatch(rf"({_NUMBER}[a-z]+\s*)+", text):
            parts = re.findall(rf"{_NUMBER}([a-z]+)", text)
            value = sum(float(count) * _SECONDS_PER.get(unit, math.nan) for count, unit in parts)
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError("expected a duration such as 90, 90s, 30m or 2h")
    if value < 0:
        raise ValueError("a duration cannot be negative")
    return float(value)


def parse_size(value: object) -> int:
    if isinstance(value, str):
        found = re.fullmatch(rf"{_NUMBER}(?:([kmgt])i?)?b?", value.strip().lower())
        if found and len(value) < 40:
            value = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))
    if isinstance(value, bool) or not isinstance(value, int) or value <= 0:
        raise ValueError("expected a size such as 512m, 2GB or 2GiB")
    return value


def parse_switch(value: object) -> object:
    return _SWITCH.get(value.strip().lower(), value) if isinstance(value, str) else value


def split_commas(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


def fold_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(parse_duration)]
"""Seconds, from `90`, `90s`, `30m`, `1h30m` or a `timedelta`."""

Size = Annotated[int, BeforeValidator(parse_size)]
"""Bytes. `2g`, `2GB` and `2GiB` all mean 2 * 1024**3."""

Switch = Annotated[bool, BeforeValidator(parse_switch)]
"""A boolean, from `on`, `true`, `yes` and their opposites."""

AnyCase = BeforeValidator(fold_case)
"""Lets a choice be typed in any letter case: `Annotated[Literal["a", "b"], AnyCase]`."""

CommaSeparated = BeforeValidator(split_commas)
"""Lets a list be typed as `a,b`: `Annotated[tuple[str, ...], CommaSeparated]`."""
