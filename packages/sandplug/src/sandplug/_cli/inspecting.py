"""`sandplug providers` and `sandplug doctor`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import click

from .._config.catalogue import describe
from .._config.plugins import provider_names
from .._config.spec import default_spec, parse, resolve
from .._errors import ConfigError, SandboxError
from .shared import json_option, print_json, print_table

_STATES = {True: "ok", False: "FIX", None: "?"}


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

    Exits with 1 if the default provider has something to fix. Nothing billed is created.
    """
    try:
        default = parse(default_spec())[0]
    except ConfigError:
        default = "default"
    # Without a spec, an error names the variable that it came from.
    specs: dict[str, str | None] = {name: name for name in provider_names()}
    specs[default] = None
    findings = [(name, *finding) for name, spec in specs.items() for finding in _examine(spec)]
    if as_json:
        print_json(
            [dict(zip(("provider", "ok", "detail"), each, strict=True)) for each in findings]
        )
    else:
        rows = [(name, _STATES[works], text) for name, works, text in findings]
        print_table(("provider", "state", "detail"), rows)
    return 1 if any(works is False for name, works, _ in findings if name == default) else 0


def _examine(spec: str | None) -> Iterator[tuple[bool | None, str]]:
    try:
        with contextlib.closing(resolve(spec, {}).provider) as provider:
            findings: list[tuple[bool | None, str]]
            findings = [(bool(works), text) for works, text in provider.diagnose()]
        advice = f"Try: sandplug check {provider.name}"
        yield from findings or [
            (None, f"installed; the provider has no check of its own. {advice}")
        ]
    except Exception as error:  # One broken plugin must not hide the others.
        yield False, str(error)
