"""The shell scripts in `sh/`."""

import functools
from importlib import resources


def argv(name: str, *arguments: object) -> list[str]:
    """For a pod's `command`, where Kubernetes would expand `$(NAME)` and turn `$$` into `$`."""
    return [word.replace("$", "$$") for word in exec_argv(name, *arguments)]


def exec_argv(name: str, *arguments: object) -> list[str]:
    return ["/bin/sh", "-c", load(name), name, *map(str, arguments)]


@functools.cache
def load(name: str) -> str:
    lines = (resources.files(__package__) / "sh" / f"{name}.sh").read_text().splitlines()
    return "\n".join(line for line in lines if line and not line.lstrip().startswith("#"))
