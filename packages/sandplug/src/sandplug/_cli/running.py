"""`sandplug run`."""

from __future__ import annotations

import dataclasses
import functools
import re
import shlex
import sys

import click

from .. import create_sandbox
from .._config.plugins import provider_names
from .._ops import arguments
from ..integrations._blocking import block
from . import piping
from .refusals import reporting_refusals
from .shared import json_option, print_json, setup_option, spec_option
from .uploads import Copy, copy_option, upload_all


@click.command(context_settings={"allow_interspersed_args": False})
@spec_option
@copy_option
@setup_option
@click.option("--timeout", metavar="T", help="Such as 90 or 30m; 0 for none. [default: 10m]")
@click.option(
    "-i/-n",
    "--stdin/--no-stdin",
    "feed",
    default=None,
    help="Pass standard input on, or leave it unread. [default: if it is a pipe or a file]",
)
@json_option
@click.argument("command", nargs=-1, required=True)
def run(
    spec: str | None,
    copies: list[Copy],
    setup: str | None,
    timeout: str | None,
    feed: bool | None,
    as_json: bool,
    command: tuple[str, ...],
) -> int:
    """Run COMMAND in a sandbox, and exit with its code.

    A single argument is a shell line. Both of its streams go to standard output as they come.
    A timeout exits with 124, and a failure of sandplug's own with 125.
    """
    _refuse_spec_as_program(command)
    seconds = None if timeout is None else arguments.seconds(timeout)
    line = command[0] if len(command) == 1 else shlex.join(command)
    stdin = piping.Input() if (piping.is_piped() if feed is None else feed) else None
    with create_sandbox(spec, setup_script_path=setup) as sandbox:
        block(upload_all, sandbox, copies)
        execute = functools.partial(
            sandbox.execute, timeout=seconds, on_output=None if as_json else _show
        )
        with reporting_refusals(sandbox, spec):
            result = stdin.feed(sandbox, line, execute) if stdin else execute(line)
    if as_json:
        print_json(dataclasses.asdict(result))
    elif result.timed_out:
        click.echo("sandplug: the command timed out; --timeout sets the limit", err=True)
    return result.exit_code


def _refuse_spec_as_program(command: tuple[str, ...]) -> None:
    """`run modal -- ls` would run a program called modal, on the default provider."""
    if command[1:2] == ("--",) and re.split("[:?]", command[0])[0].lower() in provider_names():
        raise click.UsageError("Put -s before the config string: run -s SPEC -- COMMAND...")


def _show(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
