import os
import subprocess

import pytest

from sandplug import Sandbox
from tests.support.backends import Shell, tool


@pytest.fixture
def backend(tmp_path):
    """Its files are this machine's, so git and Python can look at them directly."""
    return Shell(tmp_path)


@pytest.fixture
def sandbox(backend):
    return Sandbox.wrap(backend)


@pytest.fixture(scope="session")
def git():
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "HOME": "/nonexistent"}
    command = [tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]

    def run(folder, *words, stdin=b""):
        done = subprocess.run(
            [*command, *words], cwd=folder, env=env, input=stdin, capture_output=True
        )
        assert done.returncode in (0, 1), done.stderr
        return done.stdout

    return run
