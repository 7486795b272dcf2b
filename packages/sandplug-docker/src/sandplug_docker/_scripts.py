"""The shell scripts in `sh/`."""

import functools
import math
from importlib import resources

# Commands run as another user and have no capabilities, so they cannot signal the timer.
TIMER_USER = "65533:65533"


def argv(name: str, *arguments: object) -> list[str]:
    return ["/bin/sh", "-c", _load(name), name, *map(str, arguments)]


def seconds(ttl: float) -> str:
    return f"0{math.ceil(ttl)}"


@functools.cache
def _load(name: str) -> str:
    lines = (resources.files(__package__) / "sh" / f"{name}.sh").read_text().splitlines()
    return "\n".join(line for line in lines if line and not line.lstrip().startswith("#"))
