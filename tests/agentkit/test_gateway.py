"""Commands, files and skills, through the gateway."""

import logging
import os
import subprocess
import sys
import traceback
from urllib.parse import parse_qs, quote_plus, urlsplit

import anyio
import pytest

from sandplug import AuthError, SandboxError, UnsupportedError, create_sandbox, open_sandbox
from sandplug.provider import Request
from sandplug.testing.emulation import Fault
from sandplug_agentkit import _bash
from sandplug_agentkit.emulator._bash import BashServer
from tests.support.cloud_faults import loops, wait_until


@pytest.fixture(scope="module")
def shared(emulator):
    with create_sandbox("agentkit") as sandbox:
        yield sandbox


@pytest.fixture
def guest(shared, cloud):
    """A handle with no bash sessions but its own."""
    with create_sandbox(shared.uri) as sandbox:
        yield sandbox


def shells(cloud, sandbox):
    return cloud._cloud.sessions[sandbox.id].servers[BashServer].shells


def test_a_command_takes_one_request(cloud, guest):
    cloud.faults.clear()
    assert guest.execute("echo hi").output == "hi\n"
    assert anyio.run(guest.aexecute, "echo hi").output == "hi\n"
    assert [request.partition("?")[0] for request in cloud.faults.requests] == [
        "POST /v1/bash/exec"
    ] * 2


@pytest.mark.parametrize("late_output", [True, False])
def test_a_long_request_is_polled_to_its_last_byte(cloud, guest, monkeypatch, late_output):
    monkeypatch.setattr(_bash, "WAIT_SECONDS", 0.05)
    cloud.quirks.late_output = late_output
    request = Request(command="echo start; sleep 0.4; seq 30000", timeout=60)
    output = guest.native._connection.run(request).output
    assert output.split() == ["start", *map(str, range(1, 30001))]
    assert cloud.faults.count("/v1/bash/output")


def test_a_refused_poll_does_not_pass_for_a_refused_command(cloud, guest, monkeypatch):
    monkeypatch.setattr(_bash, "WAIT_SECONDS", 0.05)
    guest.native._connection._shells.get()._idle.clear()
    fault = cloud.faults.add(Fault("/v1/bash/output", status=400))
    assert guest.execute("echo x >> polled; sleep 0.4; cat polled").output == "x\n"
    assert fault.times == 0


@loops
@pytest.mark.parametrize("ending", ["timeout", "cancellation"])
def test_an_abandoned_request_is_killed_and_closed(cloud, guest, monkeypatch, loop, ending):
    monkeypatch.setattr(_bash, "GRACE_SECONDS", 0.1)
    request = Request(command="sleep 600", timeout=1.5 if ending == "timeout" else 600)

    def running():
        found = list(shells(cloud, guest).items())
        return {name: shell.command for name, shell in found if shell.busy}

    async def main():
        async def run():
            with pytest.raises(TimeoutError):
                await guest.native._connection.arun(request)

        async with anyio.create_task_group() as group:
            group.start_soon(run)
            while not (found := running()):
                await anyio.sleep(0.01)
            if ending == "cancellation":
                group.cancel_scope.cancel()
        return found

    ((name, command),) = anyio.run(main, backend=loop).items()
    wait_until(lambda: name not in shells(cloud, guest) and command.process.drained)
    assert ending == "timeout" or cloud.faults.count("/v1/bash/kill") == 1


def test_closing_leaves_no_bash_session(cloud, shared):
    before = set(shells(cloud, shared))
    with create_sandbox(shared.uri) as guest:
        cloud.faults.add(Fault("/v1/bash/exec", after=True))
        guest.execute("true")
        assert set(shells(cloud, shared)) - before
    assert set(shells(cloud, shared)) <= before


def test_a_bash_session_that_the_server_dropped_is_replaced(cloud, guest):
    shells(cloud, guest).clear()
    assert guest.execute("echo hi").output == "hi\n"


def test_large_files_take_the_file_routes(cloud, guest):
    data = os.urandom(5 * 2**20)
    cloud.faults.add(Fault("/v1/file/upload", after=True))
    cloud.faults.add(Fault("/v1/file/download", status=503))
    guest.write("large", data)
    assert guest.read_bytes("large") == data
    assert cloud.faults.count("/v1/file/upload") == 3
    assert cloud.faults.count("/v1/file/download") >= 2


@pytest.mark.parametrize("has_route", [True, False])
def test_skills_come_from_the_route_or_a_scan(cloud, guest, has_route):
    cloud.quirks.skills_route = has_route
    home = guest.workdir
    folders = [f"{home}/a & b", f"{home}/ç"]
    for folder, name in zip([*folders, ".agents/skills"], ["pdf", "csv", "stock"], strict=True):
        guest.write(f"{folder}/{name}/SKILL.md", f"---\nname: {name}\ndescription: D\n---\nDo it.")
    guest.write(f"{folders[0]}/broken/SKILL.md", "No front matter.")
    cloud.faults.clear()
    listing = guest.list_skills(folders)
    assert [skill.name for skill in listing] == ["csv", "pdf"]
    assert "broken/SKILL.md" in listing.warning
    assert cloud.faults.count(r"GET /v1/skills\?.*Authorization=.*&path=.*&path=") == 1
    assert bool(cloud.faults.count("/v1/bash/exec")) != has_route
    assert [skill.name for skill in guest.list_skills()] == ["stock"]
    assert guest.load_skill("stock").strip() == "Do it."
    with pytest.raises(FileNotFoundError):
        guest.list_skills([f"{home}/absent"])


def test_an_image_without_bash_is_named(cloud):
    cloud.quirks.bash = False
    before = cloud.machines.living()
    for spec in ("agentkit", "agentkit?require_shell=off&env.A=1"):
        with pytest.raises(UnsupportedError, match="1.9.3"):
            open_sandbox(spec)
    assert cloud.machines.living() == before


def test_a_404_means_no_bash_only_if_it_lasts(cloud, shared, monkeypatch):
    fault = cloud.faults.add(Fault("/sessions/create", status=404, times=2))
    with create_sandbox(shared.uri, require_shell=False) as sandbox:
        assert (fault.times, sandbox.capabilities.shell) == (0, True)
    monkeypatch.setattr(_bash, "NOT_FOUND_SECONDS", 0.1)
    cloud.faults.add(Fault("/sessions/create", status=404, times=999))
    with create_sandbox(shared.uri, require_shell=False) as sandbox:
        assert not sandbox.capabilities.shell


def test_the_api_key_and_the_internal_endpoint(cloud, shared):
    cloud.quirks.api_key = "sandbox-key"
    with pytest.raises(AuthError, match="api_key"):
        open_sandbox(shared.uri)
    cloud.faults.clear()
    with create_sandbox(shared.uri, api_key="sandbox-key", prefer_internal_endpoint=True) as inner:
        assert inner.execute("echo hi").output == "hi\n"
        assert "sandbox-key" not in inner.uri
    assert cloud.faults.count("POST /internal/v1/")
    assert not cloud.faults.count("POST /v1/")


def test_the_query_shows_nowhere(cloud, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "httpx")  # An Inspect eval leaves it quieter.
    shown = []

    def fails(call):
        with pytest.raises(SandboxError) as caught:
            call()
        shown.extend([*traceback.format_exception(caught.value), repr(caught.value)])

    with create_sandbox("agentkit") as owner:
        url = cloud.endpoint(owner.id)
        with create_sandbox("agentkit", endpoint=url) as guest:
            cloud.faults.add(Fault("/v1/bash/exec"))
            guest.execute("true")
            guest.list_skills()
            for each in (owner, guest):
                shown += [each.id, each.uri, repr(each), repr(each.native)]
            fails(lambda: open_sandbox("agentkit", endpoint=url + "spoilt"))
            cloud.machines.get(owner.id).end()
            fails(lambda: guest.native._connection.run(Request(command=":", timeout=30)))
            fails(owner.ls)
    # Uvicorn's log is that of the emulated service itself.
    logs = [each.getMessage() for each in caplog.records if not each.name.startswith("uvicorn")]
    text = "\n".join([*shown, *logs])
    assert "HTTP Request" in text
    assert "No instance serves" in text
    for (value,) in parse_qs(urlsplit(url).query).values():
        assert value not in text
        assert quote_plus(value) not in text


def test_a_forked_child_and_a_thread_that_outlives_the_main_one(cloud, shared):
    program = """if True:
        import os, sys, threading, sandplug
        sandbox = sandplug.open_sandbox("agentkit", endpoint=sys.argv[1])
        if not os.fork():
            print(sandbox.execute("echo child").output, end="", flush=True)
            os._exit(0)
        os.wait()
        def late():
            threading.main_thread().join()
            with sandplug.create_sandbox("agentkit", endpoint=sys.argv[1]) as again:
                print(again.execute("echo late").output + sandbox.execute("echo parent").output)
        threading.Thread(target=late).start()
    """
    url = cloud.endpoint(shared.id).replace("127.0.0.1", "localhost")
    done = subprocess.run([sys.executable, "-c", program, url], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["child", "late", "parent"], "")
