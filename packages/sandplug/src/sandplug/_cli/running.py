"""`sandplug run`."""

from __future__ import annotations

import dataclasses
import os
import re
import shlex
import sys

import click

from .. import create_sandbox
from .._config.plugins import provider_names
from .._ops import arguments
from .shared import json_option, print_json, setup_option, spec_option


@click.command(context_settings={"allow_interspersed_args": False})
@spec_option
@click.option(
    "--copy", "copies", multiple=True, metavar="LOCAL[:REMOTE]", help="Upload this first."
)
@setup_option
@click.option("--timeout", metavar="T", help="Such as 90 or 30m; 0 for none. [default: 10m]")
@click.option("-i", "--stdin", "feed", is_flag=True, help="Read standard input and pass it on.")
@json_option
@click.argument("command", nargs=-1, required=True)
def run(
    spec: str | None,
    copies: tuple[str, ...],
    setup: str | None,
    timeout: str | None,
    feed: bool,
    as_json: bool,
    command: tuple[str, ...],
) -> int:
    """Run COMMAND in a sandbox, and exit with its code.

    A single argument is a shell line. Both of its streams go to standard output as they come.
    A timeout exits with 124, and a failure of sandplug's own with 125.
    """
    _refuse_spec_as_program(command)
    seconds = None if timeout is None else arguments.seconds(timeout)
    uploads = [_split_copy(copy) for copy in copies]
    line = command[0] if len(command) == 1 else shlex.join(command)
    stdin = sys.stdin.buffer.read() if feed else None
    with create_sandbox(spec, setup_script_path=setup) as sandbox:
        for local, remote in uploads:
            try:
                sandbox.upload(local, remote)
            except IsADirectoryError:
                if os.path.isdir(local):
                    raise
                sandbox.upload(local, f"{remote}/{os.path.basename(local)}")
        result = sandbox.execute(
            line, timeout=seconds, stdin=stdin, on_output=None if as_json else _show
        )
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


def _split_copy(copy: str) -> tuple[str, str]:
    drive, rest = os.path.splitdrive(copy)
    local, _, remote = (rest, "", "") if os.path.exists(copy) else rest.partition(":")
    local = os.path.expanduser(drive + local)
    os.stat(local)  # Fails before a sandbox is made.
    name = "." if os.path.samefile(local, ".") else os.path.basename(os.path.abspath(local))
    if not remote or (remote.endswith("/") and not os.path.isdir(local)):
        remote += name
    return os.path.realpath(local), arguments.path(remote)
