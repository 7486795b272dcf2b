"""Runs the tasks of `keeper/worker.py`, which reach the files of a sandbox's users."""

from __future__ import annotations

import contextlib
import marshal
import os
import subprocess
import tempfile
from collections.abc import Callable
from typing import IO

from . import ids, launching
from .keeper.plan import Refusal
from .keeper.removing import remove_tree


def run(
    task: str,
    *arguments: object,
    feed: Callable[[IO[bytes]], object] | None = None,
    output: IO[bytes] | None = None,
) -> None:
    """`feed` writes its input. Raises `Refusal` with the cause if it fails."""
    request = marshal.dumps((task, ids.id_map(), arguments))  # type: ignore[arg-type]
    with tempfile.TemporaryFile() as complaints:
        worker = subprocess.Popen(
            launching.python("from keeper.worker import main; main()"),
            stdin=subprocess.PIPE,
            stdout=output or subprocess.DEVNULL,
            stderr=complaints,
            cwd="/",
            env=launching.loader_variables(),
            start_new_session=True,
        )
        assert worker.stdin
        try:
            with contextlib.suppress(BrokenPipeError), worker.stdin:
                worker.stdin.write(request)
                if feed:
                    feed(worker.stdin)
            worker.wait()
        except BaseException:
            worker.kill()
            worker.wait()
            raise
        if worker.returncode:
            complaints.seek(0)
            said = complaints.read().decode(errors="replace").strip()[-500:]
            raise Refusal(said or f"its worker ended with code {worker.returncode}")


def remove(folders: list[str]) -> None:
    for folder in folders:
        remove_tree(folder)
    if left := [folder for folder in folders if os.path.exists(folder)]:
        with contextlib.suppress(Refusal):  # Only files of a subordinate range need this.
            run("remove", left)
