"""`sandplug create`, `ls`, `ps`, `rm` and `reap`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import click

from .. import open_sandbox
from .._config.spec import parse, resolve
from .._errors import SandboxError
from .._lifecycle import inventory, marks, ownership
from .._results import SandboxInfo
from .._sessions.inspection import is_leased
from . import OWN_FAILURE
from .shared import (
    json_option,
    print_json,
    print_table,
    require_uri,
    setup_option,
    spec_option,
)

_LEASES_AT_ONCE = 16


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
@click.option(
    "-l", "--label", "labels", metavar="NAME[=VALUE]", multiple=True, help="Only those with it."
)
@json_option
def ls(spec: str | None, labels: tuple[str, ...], as_json: bool) -> None:
    """List a provider's sandboxes, oldest first.

    For a session's sandbox, LEASED says whether a worker on any machine holds it now.
    """
    if not all(label.partition("=")[0] for label in labels):
        raise click.UsageError("Give a label as NAME=VALUE, or as NAME for any value.")
    found = [
        info
        for info in inventory.list_sandboxes(spec)
        if all(_has_label(info, label) for label in labels)
    ]
    with ThreadPoolExecutor(_LEASES_AT_ONCE) as threads:
        leased = list(threads.map(functools.partial(is_leased, resolve(spec, {}).provider), found))
    _show(found, leased, as_json)


@click.command()
@click.argument("uri")
@json_option
def ps(uri: str, as_json: bool) -> None:
    """List the processes that were spawned in a sandbox, oldest first."""
    require_uri(uri)
    entries = []
    with open_sandbox(uri) as sandbox:
        for process in sandbox.processes():
            with contextlib.suppress(ProcessLookupError):  # It was forgotten meanwhile.
                entries.append((process.id, process.poll(), process.command))
    if as_json:
        print_json([dict(zip(("id", "exit_code", "command"), e, strict=True)) for e in entries])
    else:
        rows = [
            (name, "running" if code is None else f"exited {code}", command)
            for name, code, command in entries
        ]
        print_table(("id", "state", "command"), rows)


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
    found = inventory.reap(spec, dry_run)
    _show(found, [None] * len(found), as_json)


def _has_label(info: SandboxInfo, label: str) -> bool:
    name, has_value, value = label.partition("=")
    return info.labels.get(name) == value if has_value else name in info.labels


def _show(sandboxes: Sequence[SandboxInfo], leased: Sequence[bool | None], as_json: bool) -> None:
    if as_json:
        print_json(list(map(_entry, sandboxes, leased)))
        return
    headings = ["uri", "state", "owner", "age", "expires", "labels"]
    rows = [_row(info) for info in sandboxes]
    if any(marks.session_of(info.mark) for info in sandboxes):
        headings.append("leased")
        for row, info, answer in zip(rows, sandboxes, leased, strict=True):
            unknown = "?" if marks.session_of(info.mark) else "-"
            row.append({True: "yes", False: "no", None: unknown}[answer])
    print_table(headings, rows)


def _entry(info: SandboxInfo, leased: bool | None) -> dict[str, object]:
    return dataclasses.asdict(info) | {"owner": marks.holder_of(info.mark), "leased": leased}


def _row(info: SandboxInfo) -> list[str]:
    now = time.time()
    return [
        info.uri,
        info.state,
        marks.holder_of(info.mark),
        "-" if info.created is None else _roughly(now - info.created),
        "-" if info.expires is None else f"in {_roughly(info.expires - now)}",
        ",".join(f"{name}={value}" for name, value in sorted(info.labels.items())),
    ]


def _roughly(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
