"""Lasting shells. Each call is an ordinary command that loads a saved state, and saves it again.

So no process stays behind that a command could wedge, and any client can take the next turn.
"""

from __future__ import annotations

import dataclasses
import hashlib
import shlex
from collections.abc import Mapping

from ..._wire import library
from ..._wire.launching import Command
from ..._wire.runtime import Runtime
from ..._wire.scripts import to_bytes

_LOAD = 'sandplug_find; { command . "$sandplug_state"; } 2>/dev/null; sandplug_return\n'
_SAVE = '{ sandplug_code=$?; set +euvx; [ "$sandplug_saved" ] || sandplug_save; } >/dev/null 2>&1'


def within(
    runtime: Runtime, name: str, command: Command, env: Mapping[str, str], *, saves: bool
) -> Command:
    """The command as it runs in the named shell, with its `cwd` and `env` for this call only."""
    setup = _definitions(runtime, name) + _LOAD
    if command.cwd:
        top, slash, rest = command.cwd.partition("/")
        folder = f'"$HOME"{shlex.quote(slash + rest)}' if top == "~" else shlex.quote(command.cwd)
        setup += f"sandplug_visit {folder}\n"
    setup += "".join(f"sandplug_lend {each} {shlex.quote(value)}\n" for each, value in env.items())
    line = command.line if isinstance(command.line, str) else f"exec {shlex.join(command.line)}"
    if saves:
        # The trap serves a command that exits. The line's end serves one that replaces the trap.
        setup += f"trap {shlex.quote(_SAVE)} EXIT"
        line = f'eval {shlex.quote(" " + line)}; {_SAVE}; exit "$sandplug_code"'
    else:
        line = f"sandplug_replace {shlex.quote(line)}"
    base = {each: value for each, value in command.env.items() if each not in env}
    # In a variable, so that errors count the user's own lines and no process list shows a value.
    return dataclasses.replace(
        command,
        line=f'eval "$SANDPLUG_SHELL"; {line}',
        cwd=None,
        env=base | {"SANDPLUG_SHELL": setup},
    )


def forgetting(runtime: Runtime, name: str) -> str:
    """A command line that removes the shell's state."""
    return _definitions(runtime, name) + 'command -p rm -rf "$sandplug_store"'


def _definitions(runtime: Runtime, name: str) -> str:
    # The sandbox's id is part of it, since `host` sandboxes may share a temporary folder.
    identity = to_bytes(f"{runtime.state.connection.id} {name!a}")
    return (
        f"sandplug_name={hashlib.sha256(identity).hexdigest()[:24]}\n{library.load('lasting.sh')}"
    )
