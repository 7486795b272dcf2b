"""Starts a sandbox's keeper."""

from __future__ import annotations

import contextlib
import marshal
import os
import secrets
import subprocess
import sys
from typing import Any

from .._errors import ProviderError
from .keeper.plan import UNWRITABLE, Refusal

_BOOT = "import sys; sys.path.append(sys.argv[1]); from keeper.main import main; main()"


def start_keeper(plan: dict[str, Any]) -> subprocess.Popen[bytes]:
    """`plan` has the fields of a `Plan`. Raises `Refusal` if its engine cannot build that."""
    # No variable of ours goes with it: a process's first environment stays readable in /proc.
    loader = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    keeper = subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, os.path.dirname(__file__)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=loader,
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
    raise Refusal(cause or f"its keeper, run by {sys.executable}, ended without a message")


def unused_user() -> int:
    """Root runs each sandbox as a user of its own, from a range that no account uses."""
    with open("/proc/self/uid_map") as table:
        ranges = [
            range(int(first), int(first) + int(count)) for first, _, count in map(str.split, table)
        ]
    for candidates in (range(0x7800_0000, 0x7F00_0000), range(60_578, 61_184)):
        if any(candidates[0] in mapped and candidates[-1] in mapped for mapped in ranges):
            return secrets.choice(candidates)
    raise Refusal("this container has no unprivileged user to run the sandbox as")
