"""An engine behind ssh://. The real client reads the arguments, and a script plays the login."""

import os
import sys

import pytest

from sandplug import AuthError, ProviderError, create_sandbox, open_sandbox
from tests.support.backends import tool

SSH = """#!/bin/sh
[ -e "$0.settings" ] || {ssh} -F /dev/null -G "$@" >"$0.settings" || exit 255
until [ "$1" = -- ]; do shift; done
[ "$2" != locked.test ] || {{ echo "Permission denied (publickey)." >&2; exit 255; }}
[ "$2" != bare.test ] || {{ echo "sh: docker: not found" >&2; exit 127; }}
shift 2
exec "$@"
"""
DOCKER = """#!{python} -IS
import os, select, socket, sys
assert sys.argv[1] == "--host" and sys.argv[3:] == ["system", "dial-stdio"]
engine = socket.socket(socket.AF_UNIX)
engine.connect(sys.argv[2].removeprefix("unix://"))
while data := os.read(source := select.select([0, engine.fileno()], [], [])[0][0], 65536):
    os.write(1, data) if source else engine.sendall(data)
"""


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    scripts = {"ssh": SSH.format(ssh=tool("ssh")), "docker": DOCKER.format(python=sys.executable)}
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


@pytest.mark.slow
def test_commands_run_through_it(engine, sandbox, tmp_path):
    host = f"ssh://me@far.test:2222{engine.socket}"
    with create_sandbox(f"docker://{sandbox.id}", host=host) as remote:
        assert remote.run("cat", stdin=b"\0\xff").stdout == b"\0\xff"
        assert "ssh" in remote.uri
    settings = set((tmp_path / "ssh.settings").read_text().splitlines())
    assert {"user me", "hostname far.test", "port 2222", "batchmode yes"} <= settings


@pytest.mark.parametrize(
    ("host", "error", "cause"),
    [("locked.test", AuthError, "publickey"), ("bare.test", ProviderError, "docker: not found")],
)
def test_a_failure_gives_sshs_own_words(host, error, cause):
    with pytest.raises(error, match=cause):
        open_sandbox("docker", host=f"ssh://{host}")
