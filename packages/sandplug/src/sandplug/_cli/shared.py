"""Options and output that several commands share."""

from __future__ import annotations

import json
from collections.abc import Sequence

import click

from .._config.plugins import provider_names
from .._config.spec import parse


def complete_provider(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in provider_names() if name.startswith(typed)]


spec_option = click.option(
    "-s",
    "--sandbox",
    "spec",
    metavar="SPEC",
    shell_complete=complete_provider,
    help="A config string. [default: $SANDPLUG_SANDBOX or local]",
)
setup_option = click.option("--setup", metavar="SCRIPT", help="A script to run in it first.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def require_uri(spec: str) -> None:
    if "://" not in spec or not parse(spec)[1]:
        raise click.UsageError(
            "Name a sandbox by its uri, such as local://0123456789abcdef. `sandplug ls` shows them."
        )


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [
        [heading.upper() for heading in headings],
        *([_printable(str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _printable(text: str) -> str:
    """Labels come from a service, and must not steer the terminal or break a row."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
