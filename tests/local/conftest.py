"""Runs each isolation test with both engines, started by root and by an ordinary user."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import sandplug
from tests.support.backends import tool

ORDINARY_USER = 61234

PROGRAM = """
import json, os, sys
import sandplug
from sandplug._local import launching

job = json.load(sys.stdin)
sandplug.open_sandbox("host").close()  # Imports all that is needed, while it can still be read.
if job["user"]:
    sys.executable, launching.__file__ = job["python"], job["launching"]
    os.setgroups([]), os.setgid(job["user"]), os.setuid(job["user"])
with sandplug.create_sandbox("local", **job["options"]) as sandbox:
    results = [sandbox.execute(line, timeout=120) for line in job["lines"]]
json.dump([{"output": each.output, "exit_code": each.exit_code} for each in results], sys.stdout)
"""


@pytest.fixture(scope="session")
def public_folder():
    """pytest's own temporary folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copytree(Path(sandplug.__file__).parent / "_local", f"{folder}/_local")
        yield Path(folder)


@pytest.fixture(params=["bwrap", "unshare"])
def engine(request):
    tool(request.param)
    return request.param


@pytest.fixture(params=["root", "ordinary user"] if os.geteuid() == 0 else ["this user"])
def user(request):
    return ORDINARY_USER if request.param == "ordinary user" else None


@pytest.fixture
def own_folder(user, public_folder):
    """A private folder of whoever starts the sandbox."""
    folder = Path(tempfile.mkdtemp(dir=public_folder))
    if user:
        os.chown(folder, user, user)
    return folder


@pytest.fixture
def inside(engine, user, public_folder):
    """Runs shell lines in one new sandbox, from a process with a secret in its environment."""

    def run(*lines, **options):
        job = {
            "user": user,
            # This interpreter may be in root's home, which the ordinary user cannot enter.
            "python": shutil.which("python3", path="/usr/bin:/usr/local/bin"),
            "launching": str(public_folder / "_local/launching.py"),
            "options": {"engine": engine, **options},
            "lines": lines,
        }
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM],
            input=json.dumps(job, default=str),
            env={**os.environ, "HOST_SECRET": "hunter2"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return [SimpleNamespace(**result) for result in json.loads(done.stdout)]

    return run
