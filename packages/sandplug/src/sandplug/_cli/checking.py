"""`sandplug check`."""

from __future__ import annotations

import collections
import dataclasses
import sys
import textwrap
from typing import TYPE_CHECKING, Final, TextIO

import click

from .._errors import ConfigError
from .._ops import arguments
from .shared import complete_provider, json_option, print_json, print_table

if TYPE_CHECKING:
    from ..testing._kit.runner import Verdict

_OUTCOMES: Final = ("passed", "failed", "skipped")


@click.command()
@click.argument("spec", shell_complete=complete_provider)
@click.option("-k", "keyword", default="", metavar="WORDS", help="Only these rules or areas.")
@click.option("-x", "stop_early", is_flag=True, help="Stop at the first failure.")
@click.option("-v", "verbose", is_flag=True, help="Name each rule as it ends.")
@click.option("--patience", default="90s", metavar="T", help="The longest wait. [default: 90s]")
@click.option("--reachable-url", metavar="URL", help="One of yours, for the network rules.")
@click.option(
    "--report",
    type=click.File("w", encoding="utf-8", errors="backslashreplace", lazy=False),
    help="Also write a short report, with secrets hidden, to attach to a bug.",
)
@json_option
def check(
    spec: str,
    keyword: str,
    stop_early: bool,
    verbose: bool,
    patience: str,
    reachable_url: str | None,
    report: TextIO | None,
    as_json: bool,
) -> int:
    """Run the provider contract on SPEC, and exit with 1 if a rule fails.

    It creates up to 70 short-lived sandboxes and destroys them. A live service bills for those.
    """
    seconds = arguments.seconds(patience, "patience")
    if seconds < 1:
        raise ConfigError("The patience must be at least 1 s.")
    if reachable_url and not reachable_url.startswith(("http://", "https://")):
        raise ConfigError("The reachable URL must start with http:// or https://.")
    try:
        import trio  # noqa: F401

        from ..testing._kit.report import render
        from ..testing._kit.runner import run_rules
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"The contract needs {error.name}. In a checkout of sandplug, run: "
            "pip install '.[testing]'"
        ) from error
    stream = sys.stderr  # While the rules run, sys.stderr is theirs.
    dots = stream.isatty() and not verbose
    verdicts: list[Verdict] = []

    def show_progress(verdict: Verdict) -> None:
        verdicts.append(verdict)
        if verbose:
            click.echo(f"{verdict.outcome:8}{verdict.area}: {verdict.rule}", stream)
        elif dots:
            click.echo({"failed": "F", "skipped": "s"}.get(verdict.outcome, "."), stream, nl=False)

    try:
        run_rules(
            spec,
            keyword=keyword,
            stop_early=stop_early,
            settings={"patience": seconds, "reachable_url": reachable_url},
            on_verdict=show_progress,
        )
    finally:
        if report:  # A first sandbox that does not start is worth a report too.
            report.write(render(spec, verdicts, stopped_by=sys.exception()))
    if dots:
        click.echo("\n", stream)
    if as_json:
        print_json([dataclasses.asdict(verdict) for verdict in verdicts])
    else:
        _print_summary(verdicts)
    return int(any(verdict.outcome == "failed" for verdict in verdicts))


def _print_summary(verdicts: list[Verdict]) -> None:
    for failure in (verdict for verdict in verdicts if verdict.outcome == "failed"):
        click.echo(f"FAILED {failure.area}: {failure.rule}")
        click.echo(textwrap.indent(f"{failure.detail}\n{textwrap.fill(failure.hint, 96)}\n", "  "))
    counts = collections.Counter((verdict.area, verdict.outcome) for verdict in verdicts)
    areas = dict.fromkeys(verdict.area for verdict in verdicts)
    rows = [[area, *(counts[area, outcome] for outcome in _OUTCOMES)] for area in areas]
    print_table(["area", *_OUTCOMES], rows)
    click.echo()
    reasons = collections.Counter(each.detail for each in verdicts if each.outcome == "skipped")
    for reason, count in reasons.items():
        click.echo(f"Skipped {count}: {reason}")
    totals = collections.Counter(verdict.outcome for verdict in verdicts)
    click.echo(", ".join(f"{totals[outcome]} {outcome}" for outcome in _OUTCOMES))
