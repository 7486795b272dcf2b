"""Each way of making a terminal, and of becoming another user."""

import os
import re
import shutil
import subprocess
import tempfile

import pytest

from sandplug import ConfigError, Sandbox, UnsupportedError, create_sandbox
from tests.support.backends import Inside, Shell, busybox_backend, make_busybox_root, tool

ASK = "stty size; read x; stty size; echo got $x; exit 3"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


def converse(sandbox):
    process = sandbox.spawn(ASK, pty=(11, 22))
    assert process.read(60, until="\n") == "11 22\r\n"
    other = sandbox.process(process.id)
    other.resize(33, 44)
    other.write("é\r")
    assert process.read(60, until="never") == "é\r\n33 44\r\ngot é\r\n"
    assert process.wait() == 3


def test_script_makes_the_terminal_where_there_is_no_python(tmp_path):
    root, script = make_busybox_root(tmp_path), tool("script")
    for path in (script, *re.findall(r"/\S+", subprocess.check_output(["ldd", script], text=True))):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    with create_sandbox("local", rootfs=root) as outer:
        converse(Sandbox.wrap(Inside(outer)))


def test_the_providers_own_terminal_serves_an_image_that_cannot_make_one(tmp_path):
    with create_sandbox("local", rootfs=make_busybox_root(tmp_path)) as sandbox:
        converse(sandbox)
        sleeper = sandbox.spawn("echo ready; sleep 600", pty=True)
        assert sleeper.read(60) == "ready\r\n"
        sleeper.kill()
        assert sleeper.wait(60) == 137


def test_without_any_terminal_the_refusal_names_what_to_add():
    with busybox_backend() as backend, pytest.raises(UnsupportedError, match="script.*python3"):
        Sandbox.wrap(backend).spawn("true", pty=True)


@pytest.mark.parametrize("size", [(0, 80), (24,), "24x80", (24, 2**16), 1.5])
def test_an_impossible_size_starts_nothing(local, size):
    with pytest.raises(ConfigError, match="rows, cols"):
        local.spawn("true", pty=size)
    assert local.processes() == []


def test_a_copy_of_a_sandboxs_disk_does_not_list_its_processes(local):
    with create_sandbox("local") as parent:
        parent.spawn("true").wait()
        records = parent.run("tar -cf - -C /tmp .sandplug/spawned", check=True).stdout
    own = local.spawn("true")
    local.run("tar -xf - -C /tmp", stdin=records, check=True)
    assert [each.id for each in local.processes()] == [own.id]


@pytest.fixture
def open_to_all():
    folder = tempfile.mkdtemp()
    backend = Shell(folder)
    os.chmod(folder, 0o755)
    os.chmod(backend.tmp, 0o1777)
    yield backend
    shutil.rmtree(folder)


@as_root
@pytest.mark.parametrize(
    ("user", "ids"), [("nobody", "65534 65534"), ("4321", "4321 0"), ("nobody:daemon", "65534 1")]
)
def test_the_core_switches_users_on_a_bare_transport(open_to_all, user, ids):
    sandbox = Sandbox.wrap(open_to_all)
    assert sandbox.execute("echo $(id -u) $(id -g)", user=user).output == f"{ids}\n"
    assert sandbox.execute("touch x", user=user).exit_code == 1
    assert sandbox.execute("id -u").output == "0\n"


@pytest.mark.parametrize("user", ["no-such-user", "0:no-such-group"])
def test_an_unknown_user_is_named_and_nothing_runs(local, user):
    with pytest.raises(UnsupportedError, match="no-such-"):
        local.execute("touch x", user=user)
    known = [each.id for each in local.processes()]
    with pytest.raises(UnsupportedError, match="no-such-"):
        local.spawn("touch x", user=user)
    assert local.ls() == []
    assert [each.id for each in local.processes()] == known
