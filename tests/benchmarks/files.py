"""File operations beside deepagents and Pydantic AI, over one `sh -c` transport."""

import asyncio
import itertools
import os
import re
import statistics
import time
from pathlib import Path

from pydantic_ai.workspaces import Workspace

from sandplug import Sandbox
from tests.benchmarks.measuring import Row, geometric_mean, race
from tests.benchmarks.peers import Deepagents, PydanticBackend, Transport
from tests.benchmarks.samples import add_binaries, make_project, source_text


def searches(ours, peer, project, glob=None):
    return (
        lambda: [(m.path, m.line, m.text) for m in ours.grep("needle", project, glob)],
        lambda: sorted(
            (m["path"], m["line"], m["text"]) for m in peer.grep("needle", project, glob).matches
        ),
    )


def operations(transport):
    """Our way and the peer's for each of seven operations."""
    ours, peer = Sandbox.wrap(transport), Deepagents(transport)
    project, text = make_project(transport.workdir / "project"), source_text(500)
    files = {side: transport.workdir / f"{side}.py" for side in ("ours", "peer", "read")}
    for path in files.values():
        path.write_text(text + "state = 0\n")
    fresh, counts = itertools.count(), {side: itertools.count() for side in files}

    def write(sandbox):
        path = transport.workdir / f"new{next(fresh)}.py"
        sandbox.write(str(path), text)
        return path.read_text()

    def edit(sandbox, side):
        state = next(counts[side])
        sandbox.edit(str(files[side]), f"state = {state}\n", f"state = {state + 1}\n")
        return files[side].read_text()

    return {
        "read": (
            lambda: ours.read(str(files["read"])).text.rstrip("\n"),
            lambda: peer.read(str(files["read"])).file_data["content"].rstrip("\n"),
        ),
        "write": (lambda: write(ours), lambda: write(peer)),
        "edit": (lambda: edit(ours, "ours"), lambda: edit(peer, "peer")),
        "ls": (
            lambda: [entry.path for entry in ours.ls(f"{project}/pkg003")],
            lambda: sorted(entry["path"] for entry in peer.ls(f"{project}/pkg003").entries),
        ),
        "glob": (
            lambda: [entry.path for entry in ours.glob("**/*.py", project)],
            lambda: sorted(entry["path"] for entry in peer.glob("**/*.py", project).matches),
        ),
        "grep": searches(ours, peer, project),
        "grep with a glob": searches(ours, peer, project, "**/*.py"),
    }


def seven_operations(root, *, rg, delay=0.0, rounds=101):
    work = operations(Transport(root, rg=rg, delay=delay))
    rows = [
        race(name, *sides, rounds=rounds, most=None if delay else 1) for name, sides in work.items()
    ]
    return [*rows, geometric_mean(rows, most=None if delay else 0.25)]


def larger_searches(root, *, rg):
    transport = Transport(root, rg=rg)
    ours, peer = Sandbox.wrap(transport), Deepagents(transport)
    large = make_project(transport.workdir / "large", folders=200)
    mixed = make_project(transport.workdir / "mixed", folders=40)
    add_binaries(Path(mixed))
    tools = "with ripgrep" if rg else "without ripgrep"
    return [
        race(f"{name}, {tools}", *searches(ours, peer, project), most=1.25)
        for name, project in (("5,000 files", large), ("1,000 files and 2,000 binaries", mixed))
    ]


def profile(root, rounds=51):
    """For each operation: the processes that it starts, and its ms in the sandbox and out of it."""
    transport = Transport(root, rg=False)

    def once(job):
        started, inside, began = processes_started(), transport.seconds, time.perf_counter()
        job()
        whole, inside = time.perf_counter() - began, transport.seconds - inside
        return processes_started() - started, inside * 1000, (whole - inside) * 1000

    jobs = {name: ours for name, (ours, _) in operations(transport).items()}
    jobs = {"a bare `sh -c :`": lambda: transport.execute(":")} | jobs
    samples = {
        name: zip(*(once(job) for _ in range(rounds)), strict=True) for name, job in jobs.items()
    }
    return {name: [*map(statistics.median, columns)] for name, columns in samples.items()}


def processes_started():
    return int(re.search(r"^processes (\d+)", Path("/proc/stat").read_text(), re.M)[1])


def calls_for_a_mebibyte(root):
    transport, data = Transport(root), os.urandom(2**20)
    ours, peer = Sandbox.wrap(transport), Workspace(PydanticBackend(transport))
    path = str(transport.workdir / "blob")

    def calls(work):
        before = transport.calls
        assert work() in (None, data) and Path(path).read_bytes() == data
        return transport.calls - before

    writes = (
        calls(lambda: ours.write(path, data)),
        calls(lambda: asyncio.run(peer.write_bytes(path, data))),
    )
    reads = calls(lambda: ours.read_bytes(path)), calls(lambda: asyncio.run(peer.read_bytes(path)))
    return [Row("write 1 MiB", *writes, "calls", 0.99), Row("read 1 MiB", *reads, "calls", 0.99)]
