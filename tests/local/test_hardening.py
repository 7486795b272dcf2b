"""The system-call filter, control groups, and git's files in a writable mount."""

import errno
import os
import platform
from pathlib import Path

import pytest

from sandplug import create_sandbox
from sandplug._local.keeper import cgroups
from tests.local.callers import USERS
from tests.local.conftest import run_as
from tests.local.images import call

KEYCTL, IOCTL = {"x86_64": (250, 16), "aarch64": (219, 29)}[platform.machine()]
# Without the filter, each of these fails on its meaningless arguments and does nothing.
PROBE = f"""python3 - <<END
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
for call in ({KEYCTL}, 9999), ({IOCTL}, -1, 0x5412), ({IOCTL}, -1, 0x5412 + 2**32), (426, -1):
    libc.syscall(*map(ctypes.c_long, (*call, 0, 0, 0))); print(ctypes.get_errno())
libc.socket(40, 9999, 0); print(ctypes.get_errno())
END
grep ^Seccomp: /proc/1/status | cut -f2"""


@pytest.mark.parametrize("spec", ["local?engine=bwrap", "local?engine=unshare", "local?user=root"])
def test_the_filter_is_on_unless_it_is_lifted(spec):
    with create_sandbox(spec) as sandbox:
        assert sandbox.execute(PROBE).output.split() == [str(errno.EPERM)] * 5 + ["2"]
    with create_sandbox(spec, seccomp="off") as sandbox:
        assert str(errno.EPERM) not in sandbox.execute(PROBE).output.split()[:3]


def groups_of(name):
    places = {cgroups._own_group(controller)[0] for controller in ("cpu", "memory")}
    return [path for place in places for path in Path(place).glob(f"sandplug-{name}")]


@pytest.mark.parametrize("spec", ["local", "local?user=root"])
def test_memory_bounds_all_processes_together_and_a_kill_is_reported(spec):
    hog = "python3 -c 'import time; held = b\"x\" * 40 * 2**20; time.sleep({})'"
    both = f"{hog.format(60)} & {hog.format(60)} & wait -n; e=$?; kill $(jobs -p); exit $e"
    with create_sandbox(spec, memory="64MiB") as sandbox:
        alone, together = sandbox.execute(hog.format(0)), sandbox.execute(both)
        assert (alone.exit_code, together.exit_code, together.out_of_memory) == (0, 137, True)
        assert not sandbox.execute("kill -9 $$").out_of_memory
        assert "No space" in sandbox.execute("head -c 100M /dev/zero >/dev/shm/fill").output
        assert groups_of(sandbox.id)
    assert not groups_of(sandbox.id)


def test_cpu_bounds_all_processes_together():
    line = "TIMEFORMAT='%R %U %S'; time { for _ in 1 2; do timeout 1 yes >/dev/null & done; wait; }"
    with create_sandbox("local?cpu=0.1") as sandbox:
        real, *used = map(float, sandbox.execute(line).output.split())
    assert sum(used) < 0.1 * real + 0.05


def test_without_a_control_group_cpu_is_refused_and_memory_bounds_each_process():
    source = """
        with create_sandbox("local?memory=64MiB") as sb:
            print(sb.execute("ulimit -d").output)
        try:
            open_sandbox("local?cpu=1")
        except UnsupportedError as error:
            print(error)
    """
    said = run_as(USERS["ordinary user"], source)
    assert said.startswith("65536\n") and "cpu needs a control group" in said


def test_version_2_gets_its_own_files(tmp_path, monkeypatch):
    """Against plain files: a machine has each controller in only one version."""
    monkeypatch.setattr(cgroups, "_own_group", lambda _: (str(tmp_path), True))
    make, files = os.mkdir, ("cpu.max", "memory.max", "memory.swap.max", "memory.events")

    def mkdir(path):
        make(path)
        for name in files:
            Path(path, name).touch()

    monkeypatch.setattr(os, "mkdir", mkdir)
    (tmp_path / "cgroup.subtree_control").write_text("pids")
    assert "not delegated" in cgroups.Group("x", 1.5, None, delegated=False).trouble
    (tmp_path / "cgroup.subtree_control").write_text("cpu memory")
    group = cgroups.Group("x", 1.5, 2**26, delegated=False)
    written = [(tmp_path / "sandplug-x" / name).read_text() for name in files]
    assert written == ["150000 100000", "67108864", "0", ""]
    (tmp_path / "sandplug-x/memory.events").write_text("oom 5\noom_kill 2\noom_group_kill 0\n")
    assert cgroups.kills(group.events) == 2


def test_a_protected_repository_can_be_read_and_its_files_edited(tmp_path):
    call("git", "init", "-q", tmp_path)
    with create_sandbox("local", mounts=f"{tmp_path}:/workspace:rw", protect_git=True) as sandbox:
        assert sandbox.execute("touch new && git status -s").output == "?? new\n"
        for line in ("touch .git/hooks/pre-commit", "touch .git/commondir", "mv .git old"):
            assert sandbox.execute(line).exit_code == 1
