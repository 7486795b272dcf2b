"""Workers that share no folder, on a real container engine."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from sandplug import SandboxBusyError, Sessions, list_sandboxes, open_sandbox
from tests.lifecycle.helpers import eventually, program
from tests.support.podman import podman_engine

pytestmark = pytest.mark.long

SERVICE = Path(__file__).parents[2] / "examples/fleet_service.py"


@pytest.fixture(scope="module")
def engine():
    with podman_engine() as engine:
        yield engine


@pytest.fixture
def sessions(engine):
    yield Sessions(engine.spec)
    Sessions(engine.spec).end("k")


def elsewhere(folder):
    folder.mkdir()
    return ["env", f"SANDPLUG_STATE_DIR={folder}"]


def listing(*options):
    command = [sys.executable, "-m", "sandplug", "ls", "--json", *options]
    return json.loads(subprocess.check_output(command))


def await_file(name):
    (info,) = eventually(list_sandboxes)
    with open_sandbox(info.uri) as onlooker:
        onlooker.run(f"until [ -s {name} ]; do sleep 0.1; done", check=True, timeout=60)


def test_a_stalled_holder_loses_its_commands_and_its_lease_but_not_its_servers(sessions, tmp_path):
    source = """
        with Sessions(lease_timeout=3).lease("k") as sb:
            sb.spawn("sleep 301")
            print("held")
            try:
                sb.execute("setsid sleep 302 & echo $$ >pid; sleep 303")
            except SandboxError:
                pass
            while True:
                try:
                    sb.write("late", "")
                except OutcomeUnknownError:
                    continue  # The sandbox refuses it before the handle has learnt why.
                except SandboxBusyError as error:
                    print(error)
                break
    """
    with program(source, prefix=elsewhere(tmp_path / "other")) as holder:
        assert holder.stdout.readline() == "held\n"
        await_file("pid")
        assert [each["leased"] for each in listing()] == [True]
        os.kill(holder.pid, signal.SIGSTOP)
        with sessions.lease("k", wait=60) as sb:
            sleeps = sb.execute("ps | grep -o 'sleep 30[0-9]' | sort -u").output
            assert sleeps == "sleep 301\n"
            os.kill(holder.pid, signal.SIGCONT)
            assert "another worker has taken" in holder.communicate(timeout=60)[0]
            assert sb.execute("ls").output == "pid\n"
    assert [each["leased"] for each in listing()] == [False]


def test_a_holder_that_died_on_this_machine_is_not_waited_for(sessions):
    source = """
        with Sessions(lease_timeout=600).lease("k") as sb:
            print("held")
            import threading
            other = "echo $$ >/tmp/pid; sleep 304"
            threading.Thread(target=lambda: sb.execute(other, user="1234")).start()
            sb.shell().execute("until [ -s /tmp/pid ]; do sleep 0.1; done; echo >pid; sleep 304")
    """
    with program(source) as holder:
        holder.stdout.readline()
        await_file("pid")
        with pytest.raises(SandboxBusyError), sessions.lease("k"):
            pass
    with sessions.lease("k") as sb:
        assert sb.execute("ps | grep -c 'sleep 30[4]'").output == "0\n"


@contextlib.contextmanager
def worker(tmp_path, name, *options):
    command = [*elsewhere(tmp_path / name), sys.executable, SERVICE, "--max-sandboxes=1", *options]
    command.append(f"--store={tmp_path}/store")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            process.kill()


def test_the_example_service_with_two_workers(engine, tmp_path):
    def turn(client):
        command = "mkdir mine && sleep 0.3 && echo >>turns && rmdir mine && wc -l <turns"
        return client.post("/ada", content=command).json()

    with worker(tmp_path, "a") as a, worker(tmp_path, "b") as b:
        with ThreadPoolExecutor(4) as users:
            answers = list(users.map(turn, [a, b, a, b]))
        assert sorted(each["output"] for each in answers) == ["1\n", "2\n", "3\n", "4\n"]
        assert [each["new"] for each in answers].count(True) == 1
        (entry,) = listing("-l", "service=fleet-example")

        with worker(tmp_path, "c", "--wait=0") as late:
            assert late.post("/grace", content="true").status_code == 429
            open_sandbox(entry["uri"]).destroy()
            assert late.post("/ada", content="true").status_code == 410
        assert b.delete("/ada").status_code == 200
    assert not engine.containers() and not os.listdir(tmp_path / "store")
