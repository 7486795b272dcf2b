import json
import subprocess
import sys
from pathlib import Path

import pytest

FULL = pytest.param(100, 10_000, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])


@pytest.mark.parametrize(("sandboxes", "operations"), [(10, 400), FULL])
def test_nothing_is_left_after_cancellations_and_killed_owners(sandboxes, operations):
    command = [sys.executable, "-m", "tests.lifecycle.soak", str(sandboxes), str(operations)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    report = json.loads(done.stdout)
    print(report)
    assert report["at once"] == sandboxes
    assert report["finished"] + report["cancelled"] == operations
    assert report["cancelled"] and report["killed owners"]
