"""One agent program gives the same results on every provider. Only the config string changes."""

import contextlib
import json
import os
import pkgutil
import subprocess
import sys

import pytest

from docs.provider_table import PROVIDERS
from sandplug._config.plugins import load_provider
from tests.everywhere import agent
from tests.support.podman import podman_engine

MENDED = {**agent.PROJECT, "src/total.sh": b"total() {\r\n  echo $(($1 + $2))\r\n}\r\n"}
EXPECTED = {
    "ls": [["app/data.bin", False], ["app/src", True], ["app/test.sh", False]],
    "glob": [["app/data.bin", 1_500_000], ["app/src/it's $(odd).txt", 12]],
    "grep": [["app/src/it's $(odd).txt", 1, "TODO: café"]],
    "read": ["  echo $(($1 - $2))\n", 3, 2],
    "missing file": "FileNotFoundError",
    "missing folder": "FileNotFoundError",
    "binary file": "BinaryFileError",
    "ambiguous edit": "EditError",
    "unknown program": 127,
    "killed": 137,
    "hang": ["", 124, True],
    "flood": ["1\n2\n", "100000\n", True],
    "test before": ["testing\nFAIL in ci\n", 1, False],
    "edit": 1,
    "test after": ["testing\nok\n", 0, False],
    "bytes": ["ff000d0a", b"warn".hex()],
    "job before": None,
    "later turn": ["ci 0\n", "ci 1\n", "ci 2\n"],
    "job after": [7, "done\n"],
    "files": {name: agent.digest(data) for name, data in MENDED.items()},
    "afterwards": "SandboxGoneError",
}


@contextlib.contextmanager
def service(name):
    """The config string and the environment that reach the provider's engine or emulator."""
    if location := load_provider(name).emulator:
        with pkgutil.resolve_name(location)() as emulator:
            yield emulator.variables()["SANDPLUG_SANDBOX"], emulator.environment()
            assert emulator.faults.requests, "the program did not use the emulator"
            assert not emulator.machines.living(), "the program left a sandbox behind"
    elif name == "docker":
        with podman_engine() as engine:
            yield engine.spec, dict(os.environ)
            assert not engine.containers(), "the program left a container behind"
    else:
        yield name, dict(os.environ)


@pytest.mark.parametrize("name", [name for name in PROVIDERS if name != "kubernetes"])
def test_the_agent_sees_the_same_results(name, request):
    # A process of its own, as users have, with the same guard against leaving loopback.
    program = (
        "import runpy; from tests.support import guard; "
        "runpy.run_module('tests.everywhere.agent', run_name='__main__'); assert not guard.escapes"
    )
    with service(name) as (spec, env):
        command = [sys.executable, "-c", program, spec]
        done = subprocess.run(
            command, env=env, cwd=request.config.rootpath, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == EXPECTED
