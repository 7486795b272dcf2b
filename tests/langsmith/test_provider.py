"""What is particular to LangSmith. Where a trap is tested, the bare SDK first falls into it."""

import functools
import json
import subprocess
import sys
import time

import pytest
from langsmith.sandbox import ResourceNotFoundError

import sandplug
from sandplug import (
    ConfigError,
    ProviderError,
    SandboxGoneError,
    UnsupportedError,
    create_sandbox,
    open_sandbox,
)
from sandplug.provider import Launch, Request
from sandplug.testing.emulation import Fault
from sandplug_langsmith._provider import LangSmithProvider
from tests.support.cloud_faults import wait_until
from tests.support.logged_services import killed_after, readable

GIB = 2**30
pytestmark = pytest.mark.usefixtures("nothing_left")


@pytest.fixture
def provider(emulator):
    provider = LangSmithProvider(LangSmithProvider.options_model())
    yield provider
    provider.close()


def state_of(sandbox):
    return {info.id: info.state for info in sandplug.list_sandboxes("langsmith")}.get(sandbox.id)


def test_a_command_takes_one_request_and_keeps_its_bytes(emulator, shared):
    assert shared.native.run(r"printf 'a\377'").stdout == "a\ufffd"
    emulator.faults.clear()
    assert shared.run(r"printf 'a\377'").stdout == b"a\xff"
    assert list(emulator.faults.requests) == [f"POST /dataplane/{shared.id}/execute/stream/start"]


def test_a_long_reply_is_acknowledged_as_it_comes(emulator, shared, monkeypatch):
    monkeypatch.setattr(emulator, "unacknowledged_bytes", 50_000)
    fault = emulator.faults.add(Fault("/resume$", skip=1))
    assert shared.execute("seq 40000").output.split() == [str(n) for n in range(1, 40001)]
    assert (fault.times, emulator.faults.count("/start$")) == (0, 1)


@pytest.mark.parametrize("status", [400, 404])
def test_a_failed_resume_does_not_pass_for_a_refusal(emulator, shared, monkeypatch, status):
    monkeypatch.setattr(emulator, "unacknowledged_bytes", 50_000)
    fault = emulator.faults.add(Fault("/resume$", status=status))
    assert shared.execute(f"echo x >>{status}.log; seq 20000").output.endswith("\n20000\n")
    assert (fault.times, shared.read_bytes(f"{status}.log")) == (0, b"x\n")


def test_a_request_past_its_deadline_is_stopped(provider, shared):
    with pytest.raises(ProviderError, match="timed out") as caught:
        provider.attach(shared.id).run(Request(command="sleep 600", timeout=0.1))
    assert caught.value.retryable


def test_an_endless_reply_is_killed(emulator, provider, shared):
    connection = provider.attach(shared.id)
    reply = connection.run(Request(command="head -c 9000000 /dev/zero; sleep 600", timeout=600))
    assert len(reply.output) < 2 * connection.limits.reply_bytes
    assert emulator.faults.count("/kill$") == 1


def test_a_repeated_create_finds_the_first(emulator, provider):
    launch = Launch(mark="sp1-1-k", labels={}, keep=True)
    first, second = provider.create(launch), provider.create(launch)
    assert first.native.id == second.native.id
    second.destroy()


def test_a_create_is_not_sent_again(emulator):
    emulator.faults.add(Fault(r"^POST .*/boxes$", status=503, after=True))
    with create_sandbox("langsmith"):
        assert emulator.faults.count(r"^POST .*/boxes$") == 1


def test_a_vanished_sandbox_is_not_a_missing_file(emulator, provider):
    with create_sandbox("langsmith") as sandbox:
        connection = provider.attach(sandbox.id)
        with pytest.raises(ProviderError, match="/absent"):
            connection.get_file("/absent", 10)
        emulator.machines.get(sandbox.id).end()
        with pytest.raises(ResourceNotFoundError, match="File '/absent' not found"):
            sandbox.native.read("/absent")
        for call in (
            lambda: connection.get_file("/absent", 10),
            lambda: connection.put_file("/tmp/new", b""),
            lambda: sandbox.read("/absent"),
            lambda: sandbox.endpoint(80),
            sandbox.snapshot,
            sandbox.pause,
        ):
            with pytest.raises(SandboxGoneError):
                call()


@pytest.mark.parametrize("data", [b"", b"\xff\0", b"longer than the limit"])
def test_a_download_stops_at_its_limit(provider, shared, data):
    connection = provider.attach(shared.id)
    connection.put_file("/tmp/piece", data)
    assert connection.get_file("/tmp/piece", 5) == data[:5]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", {"idle_ttl_seconds": 3600, "delete_after_stop_seconds": 60, "persistent": True}),
        ("ttl=90&retention=121", {"idle_ttl_seconds": 120, "delete_after_stop_seconds": 180}),
        ("network=off", {"proxy_config": {"access_control": {"allow_list": ["sandplug.invalid"]}}}),
        ("cpu=0.5&memory=512m", {"vcpus": 1, "mem_bytes": 2 * GIB}),
        ("cpu=1&memory=13g", {"vcpus": 3, "mem_bytes": 13 * GIB}),
        ("cpu=32&disk=20g", {"vcpus": 32, "mem_bytes": 64 * GIB, "fs_capacity_bytes": 20 * GIB}),
        (
            "network=*.example.com&architecture=ARM64",
            {
                "proxy_config": {"access_control": {"allow_list": ["*.example.com"]}},
                "architecture": "arm64",
            },
        ),
    ],
)
def test_options_reach_the_service(emulator, query, expected):
    with create_sandbox(f"langsmith?{query}", labels={"team": "a"}) as sandbox:
        request = emulator.boxes.requests[sandbox.id]
    assert expected.items() <= request.items()
    assert request["labels"]["team"] == "a"


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("ttl=59", "ttl.*60"),
        ("memory=65g", "64GiB"),
        ("cpu=33", "cpu=32"),
        ("retention=0", "retention"),
        ("gpu=T4", "gpu"),
        ("network=off&hidden_env.A=example.com", "needs a network"),
        ("idle_timeout=5m", "cannot honour idle_timeout"),
    ],
)
def test_what_langsmith_lacks_is_refused_without_a_request(emulator, query, cause):
    with pytest.raises(ConfigError, match=cause):
        open_sandbox(f"langsmith?{query}")
    assert not emulator.faults.requests


def test_an_idle_sandbox_stops_and_a_command_wakes_it(emulator):
    with create_sandbox("langsmith?ttl=1h&retention=1d") as sandbox:
        for _ in range(2):
            sandbox.write("note", "kept")
            emulator.boxes.leave_idle(sandbox.id, 40 * 60)
            assert state_of(sandbox) == "running"
        emulator.boxes.leave_idle(sandbox.id, 40 * 60)
        assert state_of(sandbox) == "paused"
        assert sandbox.execute("cat note").output == "kept"


def test_a_paused_sandbox_lasts_for_its_ttl(emulator):
    with create_sandbox("langsmith?ttl=1h") as sandbox:
        sandbox.pause()
        emulator.boxes.leave_idle(sandbox.id, 50 * 60)
        assert state_of(sandbox) == "paused"
        emulator.boxes.leave_idle(sandbox.id, 11 * 60)
        assert state_of(sandbox) is None


def test_a_forgotten_sandbox_is_deleted(emulator):
    with create_sandbox("langsmith?ttl=1h&retention=2h", keep=True) as sandbox:
        emulator.boxes.leave_idle(sandbox.id, 170 * 60)
        assert state_of(sandbox) == "paused"
        emulator.boxes.leave_idle(sandbox.id, 11 * 60)
    with pytest.raises(SandboxGoneError):
        open_sandbox(sandbox.uri)


def test_an_image_is_built_once(emulator):
    emulator.faults.add(Fault("^POST .*/snapshots$", after=True))
    for _ in range(2):
        with create_sandbox("langsmith?image=python:3.12-slim") as sandbox:
            snapshot = emulator.boxes.requests[sandbox.id]["snapshot"]
    assert emulator.faults.count("^POST .*/snapshots$") == 1
    assert emulator.snapshots.views[snapshot]["docker_image"] == "python:3.12-slim"


def test_an_image_that_cannot_be_built_says_why():
    with pytest.raises(ProviderError, match="no such image"):
        open_sandbox("langsmith?image=python:missing")


def test_a_sandbox_that_fails_to_boot_is_deleted(emulator, monkeypatch):
    monkeypatch.setattr(emulator, "boots", False)
    with pytest.raises(ProviderError, match="crashed"):
        open_sandbox("langsmith")
    assert emulator.faults.count("^DELETE ") == 1


def test_a_snapshot_survives_a_lost_reply_and_others_are_left_alone(emulator, shared):
    foreign = next(iter(emulator.snapshots.views))
    sandplug.delete_snapshot("langsmith", foreign)
    assert foreign in emulator.snapshots.views
    shared.native.capture_snapshot("not-a-sandplug-snapshot-of-ours")
    fault = emulator.faults.add(Fault("/snapshot$", after=True))
    snapshot = shared.snapshot()
    assert fault.times == 0
    assert [info.id for info in sandplug.list_snapshots("langsmith")] == [snapshot]
    for _ in range(2):
        sandplug.delete_snapshot("langsmith", snapshot)
    assert not sandplug.list_snapshots("langsmith")


def test_a_snapshot_in_use_is_named_and_stays(shared):
    snapshot = shared.snapshot()
    with create_sandbox("langsmith", snapshot=snapshot) as child:
        with pytest.raises(ProviderError, match=f"in use.*{child.id}"):
            sandplug.delete_snapshot("langsmith", snapshot)
        assert sandplug.list_snapshots("langsmith")
    sandplug.delete_snapshot("langsmith", snapshot)
    assert not sandplug.list_snapshots("langsmith")


@pytest.mark.parametrize("lost", [False, True])
@pytest.mark.parametrize("network", ["off", "example.com"])
def test_a_replaced_allow_list_is_refused(emulator, monkeypatch, network, lost):
    monkeypatch.setattr(emulator, "managed_hosts", ["example.com", "*.example.org"])
    emulator.faults.add(Fault(r"^POST .*/boxes$", after=True, times=int(lost)))
    with pytest.raises(UnsupportedError, match=r"example\.org.*Enterprise"):
        open_sandbox("langsmith", network=network, keep=True)
    assert not emulator.faults.count("/execute/")


def test_a_hidden_value_goes_only_to_the_proxy(emulator, monkeypatch):
    monkeypatch.setenv("API_TOKEN", secret := "hush-3f9a")
    spec = "langsmith?hidden_env.API_TOKEN=api.example.com&hidden_headers.API_TOKEN=x-key: {}"
    with (
        create_sandbox(spec, network="example.org") as sandbox,
        create_sandbox(sandbox.uri) as again,
    ):
        control = emulator.boxes.requests[sandbox.id]["proxy_config"]["access_control"]
        assert control == {"allow_list": ["example.org", "api.example.com:443"]}
        assert again.execute("echo $API_TOKEN").output == "hidden-api_token\n"
        assert secret not in sandbox.execute("env").output + sandbox.uri
        added = functools.partial(emulator.boxes.added_headers, sandbox.id)
        assert added("https://api.example.com/v1") == {"X-Key": secret}
        assert added("http://api.example.com/v1") == added("https://example.com/") == {}
        assert secret not in str(sandbox.native._client.boxes.retrieve(sandbox.id))


def test_a_volume_is_made_once_and_outlives_its_sandbox(emulator):
    emulator.faults.add(Fault("^POST .*/volumes$", after=True))
    with create_sandbox("langsmith?volumes./data=notes&volume_size=2GiB") as sandbox:
        sandbox.write("/data/note", "kept")
        with pytest.raises(ProviderError, match="attached to another"):
            open_sandbox("langsmith?volumes./data=notes")
    with create_sandbox("langsmith?volumes./mnt/old=notes") as sandbox:
        assert sandbox.read("/mnt/old/note").text == "kept"
    assert emulator.faults.count("^POST .*/volumes$") == 1
    assert emulator.volumes.views["notes"]["size_bytes"] == 2 * GIB


def test_a_workspace_without_volumes_says_so(emulator, monkeypatch):
    monkeypatch.setattr(emulator, "has_volumes", False)
    with pytest.raises(UnsupportedError, match="no volumes"):
        open_sandbox("langsmith?volumes./data=notes")


def test_what_is_written_stays_out_of_the_history(emulator, shared):
    shared.write(".env", "KEY=hush-3f9a")
    assert "hush-3f9a" not in readable(emulator.dataplane.history)
    assert shared.execute("cat .env; env | grep -c SANDPLUG_STDIN").output == "KEY=hush-3f9a0\n"


@pytest.mark.parametrize(
    "options",
    [
        {"network": False, "cpu": 2, "memory": 4 * GIB, "volumes": {"/data": "recorded"}},
        {
            "network": ["example.org"],
            "hidden_env": {"API_TOKEN": ["api.example.com"]},
            "hidden_headers": {"API_TOKEN": "x-key: {}"},
        },
    ],
)
def test_the_record_of_a_sandbox_gives_its_options(provider, monkeypatch, options):
    monkeypatch.setenv("API_TOKEN", "hush")
    options = {**options, "ttl": 120, "retention": 180}
    with create_sandbox("langsmith", **options) as sandbox:
        assert provider.attach(sandbox.id).recorded_options() == options


def test_the_builder_of_a_dead_process_is_reaped_and_else_expires(emulator, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM debian\nRUN true")
    fault = emulator.faults.add(Fault("/upload", delay=600))
    with killed_after(emulator, f"langsmith?dockerfile={tmp_path}/Dockerfile"):
        wait_until(lambda: not fault.times)
        _, builder = emulator.machines.living()
        sandplug.reap("langsmith")
        assert builder.alive
    assert builder.expires < time.time() + 3600
    sandplug.reap("langsmith")
    assert not builder.alive


def test_a_pause_and_an_endpoint_get_past_failures(emulator):
    with create_sandbox("langsmith") as sandbox:
        routes = ("service-url", "^PATCH ")
        faults = [emulator.faults.add(Fault(route, status=503, times=2)) for route in routes]
        assert sandbox.endpoint(8000).headers
        sandbox.pause()
        assert [fault.times for fault in faults] == [0, 0]
        assert state_of(sandbox) == "paused"


def test_a_ports_token_lasts_an_hour(shared):
    expires = shared.endpoint(8000).expires
    assert time.time() < expires <= time.time() + 3600


@pytest.mark.parametrize("suffix", ["/", "/api/v1", "/api/v2/sandboxes"])
def test_an_endpoint_may_have_the_suffixes_that_people_use(emulator, shared, suffix):
    with create_sandbox(shared.uri, endpoint=emulator.url + suffix) as again:
        assert again.id == shared.id


@pytest.mark.parametrize("variable", ["LANGSMITH_SANDBOX_API_KEY", "LANGCHAIN_API_KEY"])
def test_the_key_may_have_its_other_names(emulator, shared, monkeypatch, variable):
    monkeypatch.delenv("LANGSMITH_API_KEY")
    monkeypatch.setenv(variable, emulator.variables()["LANGSMITH_API_KEY"])
    open_sandbox(shared.uri).close()


def test_a_login_profile_serves_when_there_is_no_key(emulator, shared, tmp_path):
    """In a process of its own, as the SDK reads the environment only once."""
    env = emulator.environment()
    profile = {"api_key": env.pop("LANGSMITH_API_KEY"), "api_url": emulator.url}
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"current_profile": "a", "profiles": {"a": profile}}))
    command = [sys.executable, "-m", "sandplug", "run", "-s", shared.uri, "--", "echo hi"]
    env["LANGSMITH_CONFIG_FILE"] = str(config)
    assert subprocess.check_output(command, env=env) == b"hi\n"


@pytest.mark.parametrize(
    "profile",
    [{"api_key": "hush\nhush"}, {"api_key": "hushé"}, {"oauth": {"access_token": "hush\nhush"}}],
)
def test_a_malformed_secret_in_a_login_profile_is_not_shown(emulator, tmp_path, profile):
    env, config = emulator.environment(), tmp_path / "config.json"
    del env["LANGSMITH_API_KEY"]
    env["LANGSMITH_CONFIG_FILE"] = str(config)
    profiles = {"a": {**profile, "api_url": emulator.url}}
    config.write_text(json.dumps({"current_profile": "a", "profiles": profiles}))
    command = [sys.executable, "-c", "import sandplug; sandplug.open_sandbox('langsmith')"]
    printed = subprocess.run(command, env=env, capture_output=True, text=True).stderr
    assert "AuthError: A key or token is malformed" in printed
    assert "hush" not in printed
