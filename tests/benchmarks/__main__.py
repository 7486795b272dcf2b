"""Prints the named groups of benchmarks, or all. With --write, updates the performance page."""

import re
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import (
    chart,
    cloud_streams,
    engine,
    files,
    gateway,
    growth,
    images,
    overheads,
    residents,
    round_trips,
)
from tests.benchmarks.measuring import markdown, table

DOCS = Path(__file__).parents[2] / "docs"
SIDES = ("sandplug", "deepagents")
WRITE = "--write" in sys.argv


def in_scratch(measure, **options):
    with tempfile.TemporaryDirectory() as folder:
        return measure(folder, **options)


def on_docker():
    calls, operations, lasting = in_scratch(engine.measure)
    yield table("Calls, beside the Docker SDK", ("sandplug", "Docker SDK"), calls)
    yield table("File operations, beside deepagents on that SDK", SIDES, operations)
    yield table("A lasting shell", ("In the shell", "`execute`"), lasting)


def on_local():
    rows = [*overheads.measure(), *in_scratch(residents.measure)]
    yield table("Beside the bare thing", ("sandplug", "Bare"), rows)


def with_images():
    yield table("Images", ("sandplug", "Other"), in_scratch(images.measure))


def with_allowed_hosts():
    yield table("Allowed hosts", gateway.SIDES, in_scratch(gateway.measure))


def over_a_shell():
    without_rg = in_scratch(files.seven_operations, rg=False, rounds=51)
    if WRITE:
        (DOCS / "performance.svg").write_text(chart.draw(without_rg, SIDES))
    yield table("File operations", SIDES, without_rg)
    with_rg = in_scratch(files.seven_operations, rg=True, rounds=51)
    yield table("With ripgrep installed", SIDES, with_rg)
    larger = [row for rg in (False, True) for row in in_scratch(files.larger_searches, rg=rg)]
    yield table("grep in larger trees", SIDES, larger)
    profile = [
        (work, f"{processes:g}", f"{inside:.1f} ms", f"{outside:.1f} ms")
        for work, (processes, inside, outside) in in_scratch(files.profile, rounds=21).items()
    ]
    yield markdown("Where the time goes", ("Work", "Processes", "Sandbox", "Client"), profile)
    delayed = in_scratch(files.seven_operations, rg=False, delay=0.05, rounds=7)
    yield table("With 50 ms added to each round trip", SIDES, delayed)
    calls = in_scratch(files.calls_for_a_mebibyte)
    yield table("Calls with 128 KiB commands", ("sandplug", "Pydantic AI"), calls)


def on_clouds():
    yield round_trips.measure()
    yield cloud_streams.measure()


def at_ten_times():
    times, memory = in_scratch(growth.measure, rounds=3)
    yield table("Time at ten times the size", ("Tenfold", "Usual"), times)
    yield table("Peak memory at ten times the size", ("Tenfold", "Usual"), memory)


GROUPS = {
    "docker": on_docker,
    "local": on_local,
    "images": with_images,
    "network": with_allowed_hosts,
    "shell": over_a_shell,
    "clouds": on_clouds,
    "growth": at_ten_times,
}

for name in [word for word in sys.argv[1:] if word != "--write"] or GROUPS:
    report = "\n".join(GROUPS[name]())
    print(report, flush=True)
    if WRITE:
        page = DOCS / "performance.md"
        results = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)
        page.write_text(results.sub(report.replace("\\", r"\\"), page.read_text(), count=1))
