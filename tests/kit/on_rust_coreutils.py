"""The contract where the utilities are rust-coreutils', as on Ubuntu 25.10 and later.

`nox -s rust_coreutils` unpacks Debian 13's packages, without GNU's coreutils, and names the folder
in `$RUST_COREUTILS_ROOT`. Debian 12's version will not do: its `dd` drops bytes.
"""

import contextlib
import os
from pathlib import Path

import pytest

from sandplug import create_sandbox
from sandplug.testing import ProviderContract
from tests.support.backends import Inside


@contextlib.contextmanager
def rust_backend():
    root = Path(os.environ["RUST_COREUTILS_ROOT"])
    utilities = {path.name: "coreutils" for path in root.glob("usr/lib/cargo/bin/coreutils/*")}
    for name, program in {**utilities, "awk": "mawk", "stty": "busybox"}.items():
        with contextlib.suppress(FileExistsError):
            (root / "usr/bin" / name).symlink_to(program)
    with create_sandbox("local", rootfs=root) as outer:
        assert outer.execute("readlink /usr/bin/ln").output == "coreutils\n"
        yield Inside(outer)


class TestRustCoreutils(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        return rust_backend
