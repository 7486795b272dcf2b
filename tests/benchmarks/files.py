"""File operations beside deepagents and Pydantic AI, over one `sh -c` transport."""

import asyncio
import base64
import itertools
import os
import random
import shlex
import time
from pathlib import Path

from deepagents.backends.protocol import ExecuteResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from pydantic_ai.workspaces import Workspace
from pydantic_ai.workspaces.protocol import CommandResult

from sandplug import Sandbox
from tests.benchmarks.measuring import Row, geometric_mean, race
from tests.support.backends import Shell, tool


class Transport(Shell):
    def __init__(self, root, *, rg=True, delay=0.0):
        super().__init__(root)
        self.delay = delay
        tool("rg")
        if not rg:
            self.replace_tools(rg=None)

    def execute(self, command):
        if self.delay:
            time.sleep(self.delay)
        return super().execute(command)


class Deepagents(BaseSandbox):
    id = "peer"

    def __init__(self, transport):
        self.transport = transport

    def execute(self, command, *, timeout=None):
        done = self.transport.execute(command)
        return ExecuteResponse(output=done.output, exit_code=done.exit_code)

    def upload_files(self, files):
        for path, data in files:
            self.execute(
                f"printf %s {base64.b64encode(data).decode()} | base64 -d >{shlex.quote(path)}"
            )
        return [FileUploadResponse(path=path, error=None) for path, _ in files]

    def download_files(self, paths):
        raise NotImplementedError("none of the measured operations downloads")


class PydanticBackend:
    ref = None

    def __init__(self, transport):
        self.transport = transport

    async def working_dir(self):
        return str(self.transport.workdir)

    async def run(self, command, *, shell=False, **_):
        done = self.transport.execute(command if shell else shlex.join(command))
        return CommandResult(exit_code=done.exit_code, stdout=done.output, stderr="")


def source_text(lines, seed=0):
    rng = random.Random(seed)
    return "".join(f"value_{n} = compute({rng.getrandbits(48)}, scale=2)\n" for n in range(lines))


def make_project(root, folders=20):
    """25 files of 100 lines in each folder; one file in 24 holds the word that is searched for."""
    for index in range(folders * 25):
        path = root / f"pkg{index // 25}" / f"m{index}.{'md' if index % 5 == 0 else 'py'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source_text(100, index) + "# needle\n" * (index % 24 == 0))
    return str(root)


def seven_operations(root, *, rg, delay=0.0, rounds=31):
    transport = Transport(root, rg=rg, delay=delay)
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

    def grep(glob):
        return (
            lambda: [(m.path, m.line, m.text) for m in ours.grep("needle", project, glob)],
            lambda: sorted(
                (m["path"], m["line"], m["text"])
                for m in peer.grep("needle", project, glob).matches
            ),
        )

    work = {
        "read": (
            lambda: ours.read(str(files["read"])).text.rstrip("\n"),
            lambda: peer.read(str(files["read"])).file_data["content"].rstrip("\n"),
        ),
        "write": (lambda: write(ours), lambda: write(peer)),
        "edit": (lambda: edit(ours, "ours"), lambda: edit(peer, "peer")),
        "ls": (
            lambda: [entry.path for entry in ours.ls(f"{project}/pkg3")],
            lambda: sorted(entry["path"] for entry in peer.ls(f"{project}/pkg3").entries),
        ),
        "glob": (
            lambda: [entry.path for entry in ours.glob("**/*.py", project)],
            lambda: sorted(entry["path"] for entry in peer.glob("**/*.py", project).matches),
        ),
        "grep": grep(None),
        "grep with a glob": grep("**/*.py"),
    }
    rows = [
        race(name, *sides, rounds=rounds, most=None if delay else 1.25)
        for name, sides in work.items()
    ]
    return [*rows, geometric_mean(rows, most=None if delay else 0.25)]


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
