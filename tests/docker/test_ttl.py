"""The timer inside the container, which needs no process of ours."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandplug import (
    ProviderError,
    SandboxGoneError,
    create_sandbox,
    list_sandboxes,
    open_sandbox,
)
from tests.support.cloud_faults import wait_until
from tests.support.podman import archive_of

_OWNER = """
import os, sandplug
sandbox = sandplug.open_sandbox(ttl=6)
print(sandbox.id, flush=True)
os.kill(os.getpid(), 9)
"""


def timers(sandbox):
    listing = sandbox.execute("ps -o pid,user,args").output.splitlines()
    rows = [line.split() for line in listing]
    return {row[0]: int(row[3]) for row in rows if row[1:3] == ["65533", "sleep"]}


def test_the_container_is_removed_after_its_owner_is_killed(engine):
    owner = subprocess.run([sys.executable, "-c", _OWNER], capture_output=True, text=True)
    assert owner.returncode == -9, owner.stderr
    assert len(owner.stdout.strip()) == 12
    wait_until(lambda: owner.stdout.strip() not in engine.containers())


def test_a_command_can_neither_stop_the_timer_nor_hold_it_open(sandbox):
    (pid,) = timers(sandbox)
    for attempt in (f"kill -STOP {pid}", f"kill -9 {pid}", f"true >/proc/{pid}/fd/9"):
        assert sandbox.execute(attempt).exit_code != 0


def test_extending_replaces_the_timer_and_shows_in_listings(sandbox):
    sandbox.extend("2h")
    sandbox.extend("2h")
    assert [*timers(sandbox).values()] == [7200]
    (listed,) = [each for each in list_sandboxes("docker") if each.id == sandbox.id]
    assert listed.expires == pytest.approx(time.time() + 7200, abs=60)


def test_racing_extensions_never_end_the_sandbox(sandbox):
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(sandbox.extend, [900] * 6))
    assert set(timers(sandbox).values()) == {900}


def test_a_sandbox_that_can_start_no_process_still_ends(engine, tmp_path):
    (tmp_path / "go").touch()
    with create_sandbox(engine.spec, processes=32) as sb:
        fill = "until [ -e go ]; do sleep 0.1; done; while :; do (sleep 300 &); done"
        sb.execute(f"({fill}) >/dev/null 2>&1 &")
        sb.extend(5)
        engine.api("PUT", f"/containers/{sb.id}/archive?path=/workspace", archive_of(tmp_path))
        wait_until(lambda: sb.id not in engine.containers())


def test_a_paused_sandbox_says_so_and_keeps_its_timer(sandbox):
    before = timers(sandbox)
    sandbox.pause()
    for call in (lambda: sandbox.execute("true"), lambda: sandbox.extend(5)):
        with pytest.raises(ProviderError, match="paused: call resume"):
            call()
    sandbox.resume()
    assert timers(sandbox) == before


@pytest.mark.parametrize("look", ["list", "attach", "resume"])
def test_time_runs_on_in_a_pause_and_the_next_look_removes_the_container(engine, look):
    with create_sandbox(engine.spec) as sb:
        sb.pause()
        # The name holds the lifetime, so this stands in for an hour's wait.
        name = engine.api("GET", f"/containers/{sb.id}/json")[1]["Name"].strip("/")
        engine.api("POST", f"/containers/{sb.id}/rename?name={name.removesuffix('.3600')}.0")
        time.sleep(1)
        assert sb.id in engine.containers()
        if look == "list":
            assert sb.id not in [each.id for each in list_sandboxes("docker")]
        else:
            with pytest.raises(SandboxGoneError):
                sb.resume() if look == "resume" else open_sandbox(sb.uri)
        assert sb.id not in engine.containers()
