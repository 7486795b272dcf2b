"""`docker` beside the Docker SDK's own calls, on one container of a real Podman."""

import itertools
import os
from pathlib import Path

import docker

from sandplug import create_sandbox
from tests.benchmarks.measuring import geometric_mean, race
from tests.benchmarks.peers import Deepagents
from tests.benchmarks.samples import make_project, source_text
from tests.support.backends import reply
from tests.support.podman import archive_of, podman_engine
from tests.support.roots import make_python_root


class Exec:
    def __init__(self, container):
        self.container = container

    def execute(self, command):
        code, output = self.container.exec_run(["sh", "-c", command], user="0")
        return reply(output.decode(), code)


def file_operations(ours, peer, project):
    text, fresh = source_text(500), itertools.count()
    counts = {side: itertools.count() for side in ("ours", "peer")}
    for name in (*counts, "read"):
        ours.write(f"/tmp/{name}.py", text + "state = 0\n")

    def write(sandbox):
        return getattr(sandbox.write(f"/tmp/new{next(fresh)}.py", text), "error", None)

    def edit(sandbox, side):
        state = next(counts[side])
        done = sandbox.edit(f"/tmp/{side}.py", f"state = {state}\n", f"state = {state + 1}\n")
        return getattr(done, "error", None)

    return {
        "read": (
            lambda: ours.read("/tmp/read.py").text.rstrip("\n"),
            lambda: peer.read("/tmp/read.py").file_data["content"].rstrip("\n"),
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
        "grep": (
            lambda: [(m.path, m.line) for m in ours.grep("needle", project)],
            lambda: sorted((m["path"], m["line"]) for m in peer.grep("needle", project).matches),
        ),
    }


def measure(folder, rounds=21):
    """Rows against the Docker SDK, against deepagents over that SDK, and of a lasting shell."""
    project, megabyte = make_project(Path(folder, "project")), os.urandom(10**6)
    Path(folder, "one").mkdir()
    Path(folder, "one/blob").write_bytes(megabyte)
    fresh = itertools.count()
    with podman_engine() as engine:
        engine.import_image("localhost/debian", make_python_root(Path(folder, "root")))
        with create_sandbox("docker?image=localhost/debian") as ours:
            container = docker.from_env().containers.get(ours.id)
            ours.upload(project, "/project")

            def put(source):
                assert container.put_archive("/tmp", archive_of(source))

            calls = [
                race(
                    '`execute("true")`, against `exec_run`',
                    lambda: ours.execute("true").exit_code,
                    lambda: container.exec_run("true", user="0").exit_code,
                    rounds=rounds,
                    most=1 / 8,
                ),
                race(
                    "`upload` of 500 files, against `put_archive`",
                    lambda: ours.upload(project, f"/tmp/tree{next(fresh)}"),
                    lambda: put(project),
                    rounds=min(rounds, 7),
                    most=2,
                ),
                race(
                    "`write` of 1 MB, against `put_archive`",
                    lambda: ours.write("/tmp/ours", megabyte),
                    lambda: put(Path(folder, "one")),
                    rounds=rounds,
                    most=2,
                ),
            ]
            work = file_operations(ours, Deepagents(Exec(container)), "/project")
            rows = [race(name, *sides, rounds=rounds) for name, sides in work.items()]
            lasting = race(
                "`true`",
                lambda: ours.shell().execute("true").exit_code,
                lambda: ours.execute("true").exit_code,
                rounds=rounds,
                most=1.5,
            )
    return calls, [*rows, geometric_mean(rows, most=1 / 25)], [lasting]
