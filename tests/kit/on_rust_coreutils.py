"""The contract where the utilities are rust-coreutils', as on Ubuntu 25.10 and later.

Run by `nox -s rust_coreutils`. `$RUST_COREUTILS` names the program, if it is not Debian's.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from sandplug import create_sandbox
from sandplug.testing import ProviderContract
from tests.support.backends import Inside, tool


@contextlib.contextmanager
def rust_backend():
    program = os.environ.get("RUST_COREUTILS") or tool("coreutils")
    usage = subprocess.run([program], capture_output=True, text=True).stdout
    utilities = usage.partition("functions:")[2].replace(",", " ").split()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copy(program, f"{folder}/coreutils")
        for name in utilities:
            Path(folder, name).symlink_to("coreutils")
        options = {"mounts": f"{folder}:/rust", "env": {"PATH": "/rust:/usr/bin:/bin"}}
        with create_sandbox("local", **options) as outer:
            assert outer.execute('readlink "$(command -v ln)"').output == "coreutils\n"
            yield Inside(outer)


class TestRustCoreutils(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        return rust_backend
