"""Operations on `local`, beside the least that a process on the host could do."""

import itertools
import os
import pty
import subprocess
from pathlib import Path

from sandplug import create_sandbox
from tests.benchmarks.measuring import race
from tests.benchmarks.samples import make_project, source_text
from tests.support.backends import tool


def bare(*argv, **options):
    subprocess.run(argv, capture_output=True, check=True, env={"LANG": "C.UTF-8"}, **options)


def small_operations(sandbox, rounds):
    text, fresh, state = source_text(500), itertools.count(), itertools.count()
    sandbox.write("file.py", text + "state = 0\n")
    bash = tool("bash")

    def edit():
        now = next(state)
        sandbox.edit("file.py", f"state = {now}\n", f"state = {now + 1}\n")

    work = {
        "read": lambda: sandbox.read("file.py").warning,
        "ls": lambda: sandbox.ls("project/pkg003").warning,
        "write": lambda: sandbox.write(f"new{next(fresh)}.py", text),
        "edit": edit,
    }
    return [
        race(
            f"`{name}`, against `bash -c true`",
            ours,
            lambda: bare(bash, "-c", "true"),
            rounds=rounds,
            most=1.5,
        )
        for name, ours in work.items()
    ]


def transfers(sandbox, folder, project, rounds):
    fresh, megabyte = itertools.count(), os.urandom(10**6)
    copy = 'mkdir "$1" && tar -cf - -C "$0" . | tar -xf - -C "$1"'
    return [
        race(
            "`upload` of 500 files, against `tar \\| tar`",
            lambda: sandbox.upload(project, f"tree{next(fresh)}"),
            lambda: bare("/bin/sh", "-c", copy, project, f"{folder}/tree{next(fresh)}"),
            rounds=min(rounds, 11),
            most=3,
        ),
        race(
            "`write` of 1 MB, against `cat`",
            lambda: sandbox.write(f"blob{next(fresh)}", megabyte),
            lambda: bare("/bin/sh", "-c", 'cat >"$0"', f"{folder}/{next(fresh)}", input=megabyte),
            rounds=min(rounds, 31),
            most=3,
        ),
    ]


def keystroke(sandbox, rounds):
    process, (master, terminal) = sandbox.spawn("cat", pty=True), pty.openpty()

    def ours():
        process.write("x")
        return process.read(10)

    def theirs():
        os.write(master, b"x")
        return os.read(master, 1).decode()

    try:
        return race("a keystroke's echo, against a bare PTY", ours, theirs, rounds=rounds, most=10)
    finally:
        os.close(master)
        os.close(terminal)


def measure(folder, rounds=201):
    project = make_project(Path(folder, "project"))
    with create_sandbox("local") as sandbox:
        sandbox.upload(project, "project")
        return [
            *small_operations(sandbox, rounds),
            *transfers(sandbox, folder, project, rounds),
            race(
                "`true` in a lasting shell, against `execute`",
                lambda: sandbox.shell().execute("true").exit_code,
                lambda: sandbox.execute("true").exit_code,
                rounds=rounds,
                most=1.5,
            ),
            keystroke(sandbox, rounds),
        ]
