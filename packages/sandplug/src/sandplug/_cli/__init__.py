"""The `sandplug` command."""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys
import traceback
import warnings
from typing import NoReturn

import click

from .._errors import SandboxError

OWN_FAILURE = 125
_COMPLETE = "_SANDPLUG_COMPLETE"  # Set by a shell that asks for completions.
# Each command's module is imported only when it is named.
_MODULES = {
    "run": "running",
    "shell": "terminal",
    "create": "managing",
    "ls": "managing",
    "ps": "managing",
    "cp": "copying",
    "rm": "managing",
    "reap": "managing",
    "mcp": "serving",
    "check": "checking",
    "emulate": "emulating",
    "providers": "inspecting",
    "doctor": "inspecting",
    "images": "images",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sandplug")
def sandplug() -> None:
    """Run commands and work on files in any sandbox."""


class _Warnings(logging.Handler):
    """Prints each once, be it logged or raised: one may tell of a sandbox that is still billed."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._last = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.show(record.getMessage())

    def show(self, message: object, *_: object, **__: object) -> None:
        if str(message) != self._last:
            self._last = str(message)
            click.echo(f"sandplug: {message}", err=True)


_warnings = _Warnings()


def main() -> NoReturn:
    if instruction := os.environ.get(_COMPLETE):
        from click.shell_completion import shell_complete

        sys.exit(shell_complete(sandplug, {}, "sandplug", _COMPLETE, instruction))
    # As exceptions, these leave the `with` blocks that destroy sandboxes.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    warnings.showwarning = _warnings.show
    logging.getLogger("sandplug").addHandler(_warnings)
    try:
        with sandplug.make_context("sandplug", sys.argv[1:]) as context:
            sys.exit(sandplug.invoke(context) or 0)
    except click.exceptions.Exit as ending:
        sys.exit(ending.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(141)
    except click.ClickException as error:
        error.show()
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        click.echo(f"sandplug: {subject}{error.strerror or error}", err=True)
    except SandboxError as error:
        click.echo(f"sandplug: {error}", err=True)
    except Exception:  # A bug, perhaps a plugin's. Python's code 1 would pass for the command's.
        traceback.print_exc()
    sys.exit(OWN_FAILURE)
