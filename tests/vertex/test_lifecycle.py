"""The shell kind against the service's slowness and quirks."""

import subprocess
import sys
import time

import pytest
from starlette.responses import Response

import sandplug
from sandplug import ProviderError, SandboxGoneError, create_sandbox, open_sandbox
from sandplug.testing.emulation import Fault
from tests.support.cloud_faults import wait_until

SANDBOXES = "sandboxEnvironments"


@pytest.fixture(scope="module")
def shell(emulator):
    with create_sandbox("vertex?ttl=20m") as sandbox:
        yield sandbox


def test_a_command_or_file_operation_is_one_request(shell, tuned):
    assert shell.execute("echo hi").output == "hi\n"
    shell.write("note", "a")
    shell.edit("note", "a", "b")
    assert list(tuned.faults.requests) == [f"POST /v1beta1/{shell.id}/:execute"] * 3


def test_the_ttl_is_sent_and_listed(shell):
    (info,) = [each for each in sandplug.list_sandboxes("vertex") if each.id == shell.id]
    assert info.expires - info.created == pytest.approx(1200, abs=60)


def test_the_emulator_has_the_limits_that_the_provider_hides(shell):
    def raw(command, **keywords):
        return shell.native.client.sandboxes.execute_bash(
            name=shell.id, command=command, **keywords
        )

    for command, complaint in (
        (":" + " " * 2**17, "too long"),
        ("yes | head -c 2000000", "2 MB"),
    ):
        with pytest.raises(Exception, match=complaint):
            raw(command)
    with pytest.raises(Exception, match="400 FAILED_PRECONDITION.*DEADLINE_EXCEEDED"):
        raw("sleep 5 &", timeout=1)
    assert shell.run(":" + " " * 2**17 + "; yes | head -c 2000000").stdout == b"y\n" * 10**6


def test_no_call_asks_for_more_time_than_the_service_gives(emulator, shell, monkeypatch):
    machine, asked = emulator.machines.get(shell.id), []
    start = machine.start

    def watch(*arguments, timeout, **keywords):
        asked.append(timeout)
        return start(*arguments, timeout=timeout, **keywords)

    monkeypatch.setattr(machine, "start", watch)
    with create_sandbox(shell.uri, timeout=0) as unlimited:
        unlimited.execute("true", timeout=7200)
        unlimited.ls()
    assert max(asked) == 570


def test_an_operation_may_be_unknown_at_first_and_its_polls_fail(shell, tuned):
    faults = [tuned.faults.add(Fault("/operations/", status=s, times=2)) for s in (404, 503)]
    tuned.behaviour.unreachable_seconds = 0.5
    with create_sandbox("vertex") as sb:
        assert sb.execute("echo hi").output == "hi\n"
    assert [fault.times for fault in faults] == [0, 0]
    assert tuned.faults.count(f"^POST .*/{SANDBOXES}$") == 1


@pytest.mark.parametrize("page", ["<p>One moment", ""])
def test_a_reply_that_a_proxy_replaced_counts_as_lost(shell, tuned, monkeypatch, page):
    monkeypatch.setattr(tuned, "fault_response", lambda status: Response(page))
    before = tuned.machines.living()
    arrives = {f"^POST .*/{SANDBOXES}$": True, ":execute": True, "^DELETE": False}
    faults = [tuned.faults.add(Fault(each, status=200, after=arrives[each])) for each in arrives]
    with create_sandbox("vertex") as sb:
        assert sb.execute("echo hi").output == "hi\n"
    assert [fault.times for fault in faults] == [0, 0, 0]
    assert tuned.machines.living() == before


def test_a_forked_child_shares_no_connection_with_its_parent(shell):
    program = """if True:
        import os, sys, sandplug
        with sandplug.create_sandbox(sys.argv[1]) as sb:
            inherited = sb.native.client
            if not os.fork():
                print(sb.execute("echo child").output, sb.native.client is inherited, flush=True)
                sb.close()
                os._exit(0)
            os.wait()
            print(sb.execute("echo parent").output, sb.native.client is inherited)
    """
    printed = subprocess.check_output([sys.executable, "-c", program, shell.uri], text=True)
    assert printed.split() == ["child", "False", "parent", "True"]


def test_a_failed_create_gives_the_services_reason(shell, tuned):
    tuned.behaviour.failing.add(SANDBOXES)
    with pytest.raises(ProviderError, match="start a sandbox: The region has no capacity"):
        open_sandbox("vertex")


def test_a_create_that_never_finishes_has_a_deadline_and_leaves_nothing(shell, tuned):
    before = tuned.machines.living()
    tuned.faults.add(Fault("/operations/", status=503, times=10**6))
    with pytest.raises(ProviderError, match="did not start a sandbox within 1 s"):
        open_sandbox("vertex?start_timeout=1")
    assert tuned.machines.living() == before


def test_a_sandbox_that_runs_but_never_answers_is_destroyed(shell, tuned):
    before = tuned.machines.living()
    tuned.behaviour.unreachable_seconds = 600
    with pytest.raises(ProviderError, match="not ready"):
        open_sandbox("vertex?start_timeout=1")
    assert tuned.machines.living() == before


def test_a_sandbox_that_is_still_provisioning_is_destroyed_once_it_can_be(shell, tuned):
    before = tuned.machines.living()
    tuned.behaviour.operation_seconds = 1.5
    tuned.faults.add(Fault(f"^POST .*/{SANDBOXES}$", status=400, after=True))
    with pytest.raises(ProviderError):
        open_sandbox("vertex")
    assert tuned.machines.living() == before


def test_a_deletion_that_fails_later_is_reported(shell, tuned):
    sb = open_sandbox("vertex")
    tuned.behaviour.failing.add("delete")
    with pytest.raises(ProviderError, match="failed to delete"):
        sb.close()
    tuned.behaviour.failing.clear()
    sb.close()
    assert not tuned.machines.get(sb.id).alive


@pytest.mark.parametrize("after", [False, True])
def test_pause_and_resume_get_through_lost_requests(shell, tuned, after):
    faults = [tuned.faults.add(Fault(f"/:{verb}$", after=after)) for verb in ("pause", "resume")]
    for change, state in ((shell.pause, "STATE_PAUSED"), (shell.resume, "STATE_RUNNING")):
        change()
        change()
        assert shell.native.describe().state == state
    assert [fault.times for fault in faults] == [0, 0]


def test_a_failed_pause_is_reported(shell, tuned):
    tuned.behaviour.failing.add("pause")
    with pytest.raises(ProviderError, match="failed to pause"):
        shell.pause()


def test_a_command_wakes_a_paused_sandbox_and_runs_once(shell):
    shell.pause()
    with pytest.raises(ProviderError, match="Resume it first"):
        shell.snapshot()
    assert shell.execute("echo x >> woken; cat woken").output == "x\n"


def test_attaching_waits_out_a_pause_in_progress_and_resumes(shell, tuned):
    tuned.control.find(shell.id).move("PAUSING", "PAUSED", 1)
    with create_sandbox(shell.uri) as again:
        assert again.native.describe().state == "STATE_RUNNING"


def test_a_terminated_sandbox_is_gone(emulator):
    with create_sandbox("vertex") as sb:
        emulator.control.find(sb.id).move("", "TERMINATED", 0)
        assert sb.id not in [each.id for each in sandplug.list_sandboxes("vertex")]
        with pytest.raises(SandboxGoneError):
            open_sandbox(sb.uri)


def test_attaching_learns_the_kind_from_the_template_if_need_be(tuned):
    tuned.behaviour.echoes_spec = False
    for kind in ("shell", "browser"):
        with create_sandbox("vertex", kind=kind) as sb, create_sandbox(sb.uri) as again:
            assert again.capabilities == sb.capabilities


def test_reaping_goes_by_the_display_name_and_spares_others(shell, emulator):
    mark = emulator.control.find(shell.id).fields["displayName"]
    with create_sandbox("vertex?kind=code") as orphan, create_sandbox("vertex") as foreign:
        reused_pid = mark.rpartition("-")[0] + "-1"
        emulator.control.find(orphan.id).fields["displayName"] = reused_pid
        emulator.control.find(foreign.id).fields["displayName"] = "someone's"
        emulator.faults.clear()
        assert [each.id for each in sandplug.reap("vertex")] == [orphan.id]
        assert not emulator.faults.count(":execute")
        wait_until(lambda: not emulator.machines.get(orphan.id).alive)
        assert emulator.machines.get(foreign.id).alive


@pytest.mark.parametrize("spec", ["vertex?kind=code", "vertex?kind=code&language=javascript"])
def test_a_session_finds_its_interpreter_again(emulator, spec):
    language, key = ("javascript" if "java" in spec else "python"), str(time.time())
    with sandplug.Sessions(spec).lease(key) as first:
        first.run_code("turns = 1", language=language)
    sessions = sandplug.Sessions(spec)
    with sessions.lease(key) as second:
        assert (second.id, second.run_code("turns", language=language).error) == (first.id, None)
    sessions.end(key)
    assert not emulator.machines.get(first.id).alive
