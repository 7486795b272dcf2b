"""`sandplug create`, `ls`, `rm` and `reap`."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence

import click

from .. import open_sandbox
from .._config.spec import parse, resolve
from .._errors import SandboxError
from .._lifecycle import inventory, marks, ownership
from .._results import SandboxInfo
from . import OWN_FAILURE
from .shared import (
    json_option,
    print_json,
    print_table,
    require_uri,
    setup_option,
    spec_option,
)


@click.command()
@spec_option
@setup_option
@json_option
def create(spec: str | None, setup: str | None, as_json: bool) -> None:
    """Create a sandbox that lives until `rm` or its ttl, and print its uri."""
    if resolve(spec, {}).sandbox_id:
        raise click.UsageError("The spec names a sandbox that exists. Drop its id.")
    with open_sandbox(spec, setup_script_path=setup, keep=True) as sandbox:
        try:
            if as_json:
                fields = ("uri", "id", "provider", "workdir")
                print_json({name: getattr(sandbox, name) for name in fields})
            else:
                click.echo(sandbox.uri)
        except BaseException:
            sandbox.destroy()  # Nobody has learnt its uri.
            raise


@click.command()
@spec_option
@json_option
def ls(spec: str | None, as_json: bool) -> None:
    """List a provider's sandboxes, oldest first."""
    _show(inventory.list_sandboxes(spec), as_json)


@click.command()
@click.argument("uris", metavar="URI...", nargs=-1, required=True)
def rm(uris: tuple[str, ...]) -> int:
    """Destroy sandboxes. One that is gone already is no error."""
    for uri in uris:
        require_uri(uri)
    code = 0
    for uri in uris:
        try:
            target = resolve(uri, {})
            assert target.sandbox_id
            if not ownership.destroy_by_id(target.provider, target.sandbox_id):
                click.echo(f"sandplug: {target.sandbox_id} was gone already", err=True)
        except SandboxError as error:
            click.echo(f"sandplug: {parse(uri)[1]}: {error}", err=True)
            code = OWN_FAILURE
    return code


@click.command()
@spec_option
@click.option("-n", "--dry-run", is_flag=True, help="Only list them.")
@json_option
def reap(spec: str | None, dry_run: bool, as_json: bool) -> None:
    """Destroy the sandboxes whose owner has died, and list them.

    Kept sandboxes, those of sessions and those owned from other machines are left alone.
    """
    _show(inventory.reap(spec, dry_run), as_json)


def _show(sandboxes: Sequence[SandboxInfo], as_json: bool) -> None:
    if as_json:
        print_json([_entry(info) for info in sandboxes])
    else:
        headings = ("uri", "state", "owner", "age", "expires", "labels")
        print_table(headings, [_row(info) for info in sandboxes])


def _entry(info: SandboxInfo) -> dict[str, object]:
    return dataclasses.asdict(info) | {"owner": marks.holder_of(info.mark)}


def _row(info: SandboxInfo) -> tuple[str, ...]:
    now = time.time()
    return (
        info.uri,
        info.state,
        marks.holder_of(info.mark),
        "-" if info.created is None else _roughly(now - info.created),
        "-" if info.expires is None else f"in {_roughly(info.expires - now)}",
        ",".join(f"{name}={value}" for name, value in sorted(info.labels.items())),
    )


def _roughly(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
