"""Prints every benchmark. With --write, also updates the manual's performance page."""

import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.benchmarks import chart, files, growth, overheads
from tests.benchmarks.measuring import markdown, table

DOCS = Path(__file__).parents[2] / "docs"
SIDES = ("sandplug", "deepagents")


def in_scratch(measure, **options):
    with tempfile.TemporaryDirectory() as folder:
        return measure(folder, **options)


def main():
    with_rg = in_scratch(files.seven_operations, rg=True)
    without_rg = in_scratch(files.seven_operations, rg=False)
    delayed = in_scratch(files.seven_operations, rg=False, delay=0.05, rounds=7)
    larger = [row for rg in (False, True) for row in in_scratch(files.larger_searches, rg=rg)]
    profile = [
        (work, f"{processes:g}", f"{inside:.1f} ms", f"{outside:.1f} ms")
        for work, (processes, inside, outside) in in_scratch(files.profile).items()
    ]
    times, memory = in_scratch(growth.measure)
    sections = [
        f"Measured on {os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python "
        f"{platform.python_version()}, with deepagents {version('deepagents')} and Pydantic AI "
        f"{version('pydantic-ai-slim')}.\n",
        table("File operations", SIDES, without_rg),
        table("With ripgrep installed", SIDES, with_rg),
        table("grep in larger trees", SIDES, larger),
        markdown("Where the time goes", ("Work", "Processes", "Sandbox", "Client"), profile),
        table("With 50 ms added to each round trip", SIDES, delayed),
        table(
            "Calls with 128 KiB commands",
            ("sandplug", "Pydantic AI"),
            in_scratch(files.calls_for_a_mebibyte),
        ),
        table("local and import", ("sandplug", "Bare"), overheads.measure()),
        table("Time at ten times the size", ("Tenfold", "Usual"), times),
        table("The caller's peak memory at ten times the size", ("Tenfold", "Usual"), memory),
    ]
    report = "\n".join(sections)
    print(report)
    if "--write" in sys.argv:
        page = DOCS / "performance.md"
        results = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end -->)", re.S)
        page.write_text(results.sub(lambda _: report, page.read_text()))
        (DOCS / "performance.svg").write_text(chart.draw(without_rg, SIDES))


main()
