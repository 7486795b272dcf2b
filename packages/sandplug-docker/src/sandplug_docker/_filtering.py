"""Gives a container a list of hosts and hidden variables, through sandplug's gateway.

The engine gives the container no network, and the gateway links itself to that empty namespace.
So it must run on the engine's kernel, as the user that the engine runs as.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from pathlib import Path

from sandplug import ConfigError, ProviderError
from sandplug.provider import Gateway

from . import _containers, _scripts
from ._engine import Engine, Place

_NEEDS = (
    "A list of hosts in network, and hidden_env, need an engine on this Linux machine that runs as "
    "you, with runc or crun"
)


def check_possible(engine: Engine, runtime: str) -> None:
    if sys.platform != "linux" or not engine.address.is_local:
        raise _refusal("this engine is on another machine, or in a virtual one")
    if not _containers.is_transparent(runtime):
        raise _refusal(f"{runtime} has a network of its own")


def connect(engine: Engine, container: str, gateway: Gateway) -> None:
    gateway.connect(_init_of(container), folder_of(container))
    files = gateway.etc_files
    sizes = [word for name, content in files.items() for word in (f"/etc/{name}", len(content))]
    argv = _scripts.argv("write_files", *sizes)
    said = engine.output_of(Place(container, "0"), argv, b"".join(files.values()))
    if said.strip() != b"written":
        raise ProviderError(
            f"Cannot write to the container's /etc: {said.decode(errors='replace')}"
        )


def folder_of(container: str) -> str:
    return Gateway.folder_for("docker", container)


def _init_of(container: str) -> int:
    """By its cgroup. The pid that the engine gives may belong to another namespace or machine."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if not re.search(rf"[/-]{container}[0-9a-f]{{52}}\b", (process / "cgroup").read_text()):
                continue
            if re.search(r"^NSpid:.*\d\t1$", (process / "status").read_text(), re.M):
                if not os.access(process / "ns/net", os.R_OK):
                    raise _refusal("this engine runs as another user")
                return int(process.name)
    raise _refusal("this engine's containers cannot be seen from here")


def _refusal(reason: str) -> ConfigError:
    return ConfigError(f"{_NEEDS}, but {reason}. Set network to on or off, or use local.")
