"""Inspect AI's `self_check`. Its tests that add and delete users run only in a container."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from sandplug import create_sandbox
from sandplug.integrations.inspect_ai import SandplugEnvironment
from tests.support.backends import tool
from tests.support.podman import make_image_root, podman_engine

pytestmark = pytest.mark.anyio


def make_debian_root(root):
    """BusyBox, which has no adduser, with this machine's dash, setpriv and tools for users."""
    make_image_root(root)
    listed = subprocess.check_output([tool("dpkg"), "-L", "adduser", "perl-base"], text=True)
    files = [name for name in listed.splitlines() if Path(name).is_file() and "/doc/" not in name]
    files += map(
        tool, ["useradd", "userdel", "usermod", "groupadd", "gpasswd", "chfn", "dash", "setpriv"]
    )
    files += map(str, Path("/lib").glob("*/security/pam_rootok.so"))
    linked = subprocess.run(["ldd", *files], capture_output=True, text=True).stdout
    for name in {*files, *re.findall(r"(/\S+) \(0x", linked)}:
        target = root / name.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy(name, target)
    (root / "bin/sh").unlink()
    (root / "bin/sh").symlink_to(tool("dash"))
    (root / "etc/group").write_text("root:x:0:\nusers:x:100:\nagent:x:1000:\n")
    for folder in ("home", "etc/pam.d", "etc/skel", "run"):
        (root / folder).mkdir(exist_ok=True)
    (root / "etc/pam.d/chfn").write_text(
        "auth required pam_rootok.so\naccount required pam_rootok.so\n"
    )
    return root


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with podman_engine() as engine:
        engine.import_image("localhost/users:1", make_debian_root(tmp_path_factory.mktemp("root")))
        yield engine


@pytest.fixture
def spec(request):
    if "_as_user" not in request.node.name:
        return "local"
    request.getfixturevalue("engine")
    image = getattr(request, "param", "users")
    return f"docker://?image=localhost/{image}:1&cap_add=CHOWN,DAC_OVERRIDE,FOWNER,SETGID,SETUID"


@pytest.fixture
async def sandbox_env(spec):
    environments = await SandplugEnvironment.sample_init("self_check", spec, {})
    yield environments["default"]
    await SandplugEnvironment.sample_cleanup("self_check", spec, environments, False)


async def test_the_engine_switches_users_where_root_has_no_capabilities(engine):
    async with create_sandbox(engine.spec) as sandbox:
        result = await SandplugEnvironment(sandbox).exec(["id", "-u"], user="agent")
    assert result.stdout == "1000\n"


@pytest.mark.parametrize("spec", ["users", "busybox"], indirect=True)
async def test_variables_input_and_folder_reach_a_command_as_user(sandbox_env):
    script = 'echo "$(id -u) $HOME $PWD $GREETING $(cat)"'
    for user in ("agent", "1000"):
        result = await sandbox_env.exec(
            ["sh", "-c", script], "in", "/bin", {"GREETING": "a 'b' $c"}, user
        )
        assert result.stdout == "1000 /tmp /bin a 'b' $c in\n"
    unknown = await sandbox_env.exec(["true"], user="nobody-here")
    assert not unknown.success and "nobody-here" in unknown.stderr
    with pytest.raises(FileNotFoundError):
        await sandbox_env.read_file("/missing", user="agent")
    with pytest.raises(IsADirectoryError):
        await sandbox_env.write_file("/tmp", "x", user="agent")
    with pytest.raises(PermissionError):
        await sandbox_env.write_file("/etc/new/file", "x", user="agent")
