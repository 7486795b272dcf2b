import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from tests.support.backends import tool


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def ordinary_user():
    """Makes root a user without privileges, who can still read this checkout and Python."""
    return [] if os.geteuid() else [tool("unshare"), "--map-user=4242", "--map-group=4242"]


@contextlib.contextmanager
def program(source, *arguments, prefix=()):
    """Another process, which has `sys`, `os`, `time` and all of sandplug's names."""
    source = "import os, sys, time\nfrom sandplug import *\n" + textwrap.dedent(source)
    command = [*prefix, sys.executable, "-u", "-c", source, *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def output_of(source, *arguments, prefix=()):
    with program(source, *arguments, prefix=prefix) as child:
        output = child.communicate(timeout=120)[0]
    assert child.returncode == 0, output
    return output.strip()


def leftovers(state):
    """The folders of sandboxes and the lock files under a state folder."""
    root = Path(state)
    return [*root.glob("*/local/*"), *root.glob("*/host/*"), *root.glob("*-leases/*")]


def processes_with(word):
    """The living processes whose command line holds a word that the test made up."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if word.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found
