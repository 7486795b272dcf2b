import os
import sys
import time
from types import SimpleNamespace

import pytest

from sandplug import ConfigError, UnsupportedError, create_sandbox, list_sandboxes, open_sandbox
from sandplug._config.spec import resolve
from sandplug._local import launching, mounts
from tests.lifecycle.helpers import eventually, processes_with, program
from tests.support.backends import tool


@pytest.fixture
def programs(tmp_path, monkeypatch, public_folder):
    folder = public_folder / tmp_path.name
    folder.mkdir()

    def offer(**scripts):
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(folder))

    return offer


REFUSING = "echo 'setting up uid map: Permission denied' >&2; exit 1"


def test_with_no_engine_the_refusal_says_what_to_install(programs):
    programs()
    with pytest.raises(UnsupportedError, match="Install bubblewrap or util-linux"):
        open_sandbox("local")


def test_restricted_namespaces_give_the_cause_and_the_remedy_and_leave_nothing(
    programs, private_state
):
    folder = f"{private_state}/sandplug-{os.geteuid()}/local"
    list_sandboxes("local")
    before = os.listdir(folder)
    programs(bwrap=REFUSING, unshare=REFUSING)
    with pytest.raises(UnsupportedError, match="uid map: Permission denied.*apparmor_restrict"):
        open_sandbox("local")
    assert os.listdir(folder) == before


def test_unshare_serves_when_bubblewrap_fails_unless_that_was_named(programs):
    programs(bwrap=REFUSING, unshare=f'exec {tool("unshare")} "$@"')
    with create_sandbox("local") as sandbox:
        assert sandbox.execute("hostname").output == "sandbox\n"
    with pytest.raises(UnsupportedError):
        open_sandbox("local?engine=bwrap")


def test_a_diagnosis_asks_to_fix_only_an_engine_that_is_needed(programs):
    def verdicts(spec):
        return {works for works, _ in resolve(spec, {}).provider.diagnose()}

    programs(unshare=f'exec {tool("unshare")} "$@"')
    assert (verdicts("local"), verdicts("local?engine=bwrap")) == ({True}, {False})


def test_a_mount_that_cannot_be_made_is_not_blamed_on_the_machine(engine):
    with pytest.raises(ConfigError, match="not with the given mounts.*/workspace"):
        open_sandbox("local", engine=engine, mounts=f"{__file__}:/workspace")


def test_another_system_is_refused_and_never_given_the_host(monkeypatch):
    open_sandbox("host").close()
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UnsupportedError, match="needs Linux.*docker"):
        open_sandbox()


def test_roots_sandboxes_run_as_users_of_their_own(private_state):
    with create_sandbox("local") as first, create_sandbox("local") as second:
        folder = f"{private_state}/sandplug-{os.geteuid()}/local"
        for sandbox in (first, second):
            sandbox.write("file", "")
        owners = {os.stat(f"{folder}/{each.id}/workspace/file").st_uid for each in (first, second)}
    assert 0 not in owners
    assert len(owners) == (1 if os.geteuid() else 2)


def test_host_works_in_a_scratch_folder_that_goes_with_all_its_processes():
    with create_sandbox("host") as sandbox:
        pid = int(sandbox.execute("touch file; (setsid env -i sleep 600 & echo $!)").output)
        assert os.listdir(sandbox.workdir) == ["file"]
    assert not os.path.exists(sandbox.workdir)
    assert not os.path.exists(f"/proc/{pid}")


def test_a_timeout_holds_while_the_caller_is_busy(local):
    def stall(_):
        while local.execute("kill -0 $(cat pid)").exit_code == 0:
            time.sleep(0.05)

    result = local.execute("echo $$ >pid; echo a; sleep 20; touch late", timeout=1, on_output=stall)
    assert result.timed_out
    assert local.glob("late") == []


def test_a_python_outside_the_system_folders_is_lent_where_it_is_the_only_one(engine, monkeypatch):
    monkeypatch.setattr(mounts, "_private_python", mounts._private_python.__wrapped__)
    monkeypatch.setattr(mounts, "_host_system", mounts._host_system.__wrapped__)
    monkeypatch.setattr(mounts, "shutil", SimpleNamespace(which=lambda *_, **__: None))
    prefix = os.path.realpath(sys.base_prefix)
    with create_sandbox("local", engine=engine) as sandbox:
        result = sandbox.execute('"${PATH##*:}/python3" -c "import ssl, sys; print(sys.prefix)"')
    assert result.output == f"{prefix}\n"


def test_the_diagnosis_tries_images_and_limits():
    findings = [text for _, text in resolve("local", {}).provider.diagnose()]
    assert "a control group bounds the whole sandbox" in findings
    assert "images work, with 65536 users" in findings


def test_sandboxes_in_quick_succession_share_an_interpreter_that_ends_with_its_client():
    source = """
        from sandplug._local import launching
        launching._BURST_SECONDS = 600
        sandboxes = [open_sandbox("local") for _ in range(3)]
        assert [each.execute("echo hi").output for each in sandboxes] == ["hi\\n"] * 3
        print(*(each.id for each in sandboxes))
        sys.stdin.read()
    """
    with program(source) as client:
        names = client.stdout.readline().split()
        assert len(names) == 3
        mark = f"{os.path.dirname(launching.__file__)}\0{client.pid}\0"
        assert len(processes_with(mark)) == 5  # The factory, two keepers and their spawners.
    eventually(lambda: not processes_with(mark))
    eventually(lambda: not {info.id for info in list_sandboxes("local")} & set(names))
