"""Starts a sandbox's keeper."""

from __future__ import annotations

import contextlib
import functools
import marshal
import os
import shutil
import subprocess
import sys
from typing import Any

from .._errors import ConfigError, ProviderError, UnsupportedError
from .keeper.plan import BAD_OPTION, NO_CGROUP, NO_RANGE, UNWRITABLE, Refusal

_BOOT = "from keeper.main import main; main()"
_SESSION_VARIABLES = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


def python(source: str) -> list[str]:
    """The command for a small interpreter that can import the package `keeper`."""
    source = f"import sys; sys.path.append(sys.argv[1])\n{source}"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", source, os.path.dirname(__file__)]


def loader_variables(*others: str) -> dict[str, str]:
    """No more of ours go with a keeper: a process's first environment stays readable in /proc."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", *others) if name in os.environ}


@functools.cache
def scope_command() -> tuple[str, ...]:
    """Runs what follows in a control group that it may divide. Empty where systemd gives none."""
    program = shutil.which("systemd-run")
    if not (program and os.path.exists("/sys/fs/cgroup/cgroup.controllers")):
        return ()
    command = (program, "--user" if os.geteuid() else "--system", "--scope", "--quiet", "--collect")
    command += ("--property=Delegate=yes", "--")  # type: ignore[assignment]
    try:
        env = loader_variables(*_SESSION_VARIABLES)
        subprocess.run(
            [*command, "/bin/sh", "-c", ":"], env=env, capture_output=True, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ()
    return command


def start_keeper(plan: dict[str, Any]) -> subprocess.Popen[bytes]:
    """`plan` has the fields of a `Plan`. Raises `Refusal` if its engine cannot build that."""
    scope = scope_command() if plan.get("delegated") else ()
    keeper = subprocess.Popen(
        [*scope, *python(_BOOT)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=loader_variables(*(_SESSION_VARIABLES if scope else ())),
        start_new_session=True,
    )
    assert keeper.stdin and keeper.stdout
    with contextlib.suppress(BrokenPipeError), keeper.stdin:
        keeper.stdin.write(marshal.dumps(plan))
    with keeper.stdout:
        said = keeper.stdout.read()
    if plan["owner"] is None or said != b"ready":  # Without an owner, it goes on in a fork.
        keeper.wait()
    if said == b"ready":
        return keeper
    cause = said.decode(errors="replace").strip()[-600:].rstrip(".")
    if cause.startswith(UNWRITABLE):
        raise ProviderError(f"{cause}. Make room, or set SANDPLUG_STATE_DIR to another folder.")
    if cause.startswith(NO_CGROUP):
        raise UnsupportedError(f"{cause}. Leave cpu out, or run under a systemd user session.")
    if cause.startswith(BAD_OPTION):
        raise (UnsupportedError if NO_RANGE in cause else ConfigError)(f"{cause}.")
    raise Refusal(cause or f"its keeper, run by {sys.executable}, ended without a message")
