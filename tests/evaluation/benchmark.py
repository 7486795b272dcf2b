"""Harbor's trials on `local` beside the same on `docker`, two at a time.

In this folder's environment: python -m tests.evaluation.benchmark [TRIALS]
"""

import sys
import tempfile
from datetime import datetime
from pathlib import Path

from tests.benchmarks.measuring import Row, table
from tests.evaluation.trials import copy_tasks, rewards, run_harbor, save_image
from tests.support.podman import IMAGE, podman_engine


def seconds(folder, spec, image, count):
    """From the first trial's start to the last one's end, which leaves out Harbor's own start."""
    copy_tasks(folder, image, "total")
    # Without the checks of memory and network, which would take most of the time.
    (folder / "tasks/total/tests/test.sh").write_text(
        '#!/bin/sh\ngrep -c "42 km" /tmp/total.txt >/logs/verifier/reward.txt\n'
    )
    trials = run_harbor(folder, spec, "-a", "oracle", "-k", str(count), "-n", "2")
    assert [rewards([each]) for each in trials] == [{"total": {"reward": 1}}] * count
    times = [
        datetime.fromisoformat(t[key]) for t in trials for key in ("started_at", "finished_at")
    ]
    return (max(times) - min(times)).total_seconds()


def measure(root, count=20):
    on_local = seconds(root / "local", "local", save_image(root), count)
    with podman_engine():
        on_docker = seconds(root / "docker", "docker", IMAGE, count)
    return [Row(f"{count} trials of the oracle", on_local, on_docker, "s")]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(table("Harbor", ("local", "docker"), measure(Path(scratch), *map(int, sys.argv[1:]))))
