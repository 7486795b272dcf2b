"""Runs each isolation test with both engines, started by root and by an ordinary user."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.local.callers import USERS
from tests.support.backends import tool

PROGRAM = """
import dataclasses, json, sys
import sandplug
from tests.local import callers

job = json.load(sys.stdin)
if job["user"]:
    callers.become(job["user"])
with sandplug.create_sandbox("local", **job["options"]) as sandbox:
    results = [sandbox.execute(line, timeout=120) for line in job["lines"]]
json.dump([dataclasses.asdict(each) for each in results], sys.stdout)
"""


@pytest.fixture(scope="session")
def public_folder():
    """pytest's own temporary folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(params=["bwrap", "unshare"])
def engine(request):
    tool(request.param)
    return request.param


@pytest.fixture(params=["root", "ordinary user"] if os.geteuid() == 0 else ["this user"])
def user(request):
    return USERS.get(request.param)


@pytest.fixture
def own_folder(user, public_folder):
    """A private folder of whoever starts the sandbox."""
    folder = Path(tempfile.mkdtemp(dir=public_folder))
    if user:
        os.chown(folder, user, user)
    return folder


@pytest.fixture
def inside(engine, user):
    """Runs shell lines in one new sandbox, from a process with a secret in its environment."""

    def run(*lines, **options):
        job = {
            "user": user,
            "options": {"engine": engine, **options},
            "lines": lines,
        }
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM],
            input=json.dumps(job, default=str),
            env={**os.environ, "HOST_SECRET": "hunter2"},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return [SimpleNamespace(**result) for result in json.loads(done.stdout)]

    return run
