"""`sandplug providers` and `sandplug doctor`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import click

from .._catalogue import describe
from .._errors import SandboxError
from .._plugins import provider_names
from .._spec import parse, resolve
from .shared import json_option, print_json, print_table


@click.command()
@click.argument("name", required=False)
@json_option
def providers(name: str | None, as_json: bool) -> None:
    """List the installed providers, or the options of one."""
    if name:
        entry = describe(name.lower())
        if as_json:
            print_json(entry)
        else:
            print_table(
                ("option", "default", "meaning"), [[*row.values()] for row in entry["options"]]
            )
        return
    entries = []
    for installed in provider_names():
        try:
            entries.append(describe(installed))
        except SandboxError as error:
            entries.append({"name": installed, "error": str(error)})
    if as_json:
        print_json(entries)
    else:
        rows = [
            (
                each["name"],
                ", ".join(each.get("abilities", ())),
                each.get("error") or each["summary"],
            )
            for each in entries
        ]
        print_table(("provider", "abilities", "summary"), rows)


@click.command()
@json_option
def doctor(as_json: bool) -> int:
    """Show what works on this machine, and what to fix.

    Exits with 1 if the default provider does not work. Nothing billed is created.
    """
    default = os.environ.get("SANDPLUG_SANDBOX", "").strip() or "local"
    specs = {name: name for name in provider_names()} | {parse(default)[0]: default}
    findings = [(name, *finding) for name, spec in specs.items() for finding in _examine(spec)]
    if as_json:
        print_json(
            [dict(zip(("provider", "ok", "detail"), each, strict=True)) for each in findings]
        )
    else:
        rows = [(name, "ok" if works else "FIX", text) for name, works, text in findings]
        print_table(("provider", "state", "detail"), rows)
    return 0 if any(works for name, works, _ in findings if name == parse(default)[0]) else 1


def _examine(spec: str) -> Iterator[tuple[bool, str]]:
    try:
        with contextlib.closing(resolve(spec, {}).provider) as provider:
            yield from list(provider.diagnose()) or [(True, "installed")]
    except Exception as error:  # One broken plugin must not hide the others.
        yield False, str(error)
