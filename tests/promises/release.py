"""The release, taken from git's history and run beside today's code."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "04e793c"
ROOT = Path(__file__).parents[2]
RECORDED = Path(__file__).parent / "recorded"


class MissingHistory(Exception):
    pass


def check_out(folder):
    archive = ["git", "-C", ROOT, "archive", COMMIT, "packages", "examples", "pyproject.toml"]
    done = subprocess.run(archive, capture_output=True)
    if done.returncode:
        raise MissingHistory(
            f"The release, commit {COMMIT}, is not in this checkout's history. In a shallow clone, "
            f"run `git fetch --unshallow`. git said: {done.stderr.decode().strip()}"
        )
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        files.extractall(folder)
    return Path(folder)


def sources(checkout, *, core):
    """The folders of its providers, and of its core if that is wanted too."""
    pattern = "packages/*/src" if core else "packages/sandplug-*/src"
    return [*checkout.glob(pattern), checkout / "examples/sandplug-example"]


def call(folders, function, *arguments):
    """Call `module:function` in a new process that prefers the packages in `folders`."""
    program = """if True:
        import json, pkgutil, sys
        from tests.support import guard
        print(json.dumps(pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:])))
        assert not guard.escapes
    """
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*folders, ROOT]))}
    command = [sys.executable, "-c", program, function, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
