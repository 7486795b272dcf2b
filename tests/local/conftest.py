"""Runs each isolation test with both engines, started by root and by an ordinary user."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from sandplug._local.images.store import Store
from tests.local import images
from tests.local.callers import USERS
from tests.support.backends import tool

PROGRAM = """
import dataclasses, json, sys
from sandplug import *
from tests.local import callers

job = json.load(sys.stdin)
if job["user"]:
    callers.become(job["user"])
exec(job["source"])
"""
LINES = """
with create_sandbox("local", **job["options"]) as sandbox:
    results = [sandbox.execute(line, timeout=120) for line in job["lines"]]
json.dump([dataclasses.asdict(each) for each in results], sys.stdout)
"""


def run_as(user, source, **job):
    """Runs Python as that uid, with a secret in its environment, and gives what it printed."""
    home = Path(os.environ["SANDPLUG_STATE_DIR"])
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        input=json.dumps({"user": user, "source": textwrap.dedent(source), **job}, default=str),
        env={**os.environ, "HOST_SECRET": "hunter2", "XDG_CACHE_HOME": f"{home}/cache-{user}"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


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
    """Runs shell lines in one new sandbox."""

    def run(*lines, **options):
        said = run_as(user, LINES, options={"engine": engine, **options}, lines=lines)
        return [SimpleNamespace(**result) for result in json.loads(said)]

    return run


@pytest.fixture(scope="session")
def layout(public_folder):
    return images.Layout(images.make_busybox_image(Path(tempfile.mkdtemp(dir=public_folder))))


@pytest.fixture(scope="session")
def image(layout):
    layout.folder.parent.chmod(0o755)
    return f"oci:{layout.folder}:app"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache of images."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Store()
