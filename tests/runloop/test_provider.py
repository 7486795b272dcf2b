"""What is particular to Runloop. Where a trap is tested, the bare SDK first falls into it."""

import contextlib
import string
import time

import httpx
import pytest
from runloop_api_client import Runloop

import sandplug
from sandplug import ConfigError, ProviderError, create_sandbox, open_sandbox
from sandplug.provider import Request
from sandplug.testing.emulation import Fault
from sandplug_runloop._provider import RunloopProvider
from tests.support.cloud_faults import wait_until

pytestmark = pytest.mark.usefixtures("nothing_left")


@pytest.fixture
def sdk(emulator):
    with Runloop(base_url=emulator.url) as client:
        yield client


@pytest.fixture
def connection(shared):
    provider = RunloopProvider(RunloopProvider.options_model())
    yield provider.attach(shared.id)
    provider.close()


def test_a_command_takes_one_request_however_many_lines_it_prints(emulator, shared, sdk):
    cut = sdk.devboxes.execute(shared.id, command="seq 20000")
    assert (len(cut.stdout.split()), cut.stdout_truncated) == (100, False)
    emulator.faults.clear()
    assert shared.execute("seq 20000").output.split() == [str(n) for n in range(1, 20001)]
    assert list(emulator.faults.requests) == [f"POST /v1/devboxes/{shared.id}/execute"]


def test_a_reply_that_is_cut_for_its_size_is_streamed(emulator, shared, monkeypatch):
    monkeypatch.setattr(emulator, "output_bytes", 1000)
    assert shared.execute("seq 30000").output.split() == [str(n) for n in range(1, 30001)]
    assert emulator.faults.count("stream_stdout_updates") == 1


def test_a_command_may_outlast_many_waits(emulator, shared, monkeypatch):
    monkeypatch.setattr(emulator, "longest_hold", 0.05)
    assert shared.execute("sleep 0.5; seq 500").output.split() == [str(n) for n in range(1, 501)]
    assert emulator.faults.count("/execute$") == 1
    assert emulator.faults.count("wait_for_status") > 1


@pytest.mark.parametrize("status", [400, 404, None])
def test_a_failed_wait_does_not_pass_for_a_refusal(emulator, shared, monkeypatch, status):
    monkeypatch.setattr(emulator, "longest_hold", 0)
    fault = emulator.faults.add(Fault("wait_for_status", status=status))
    assert shared.execute(f"sleep 0.2; echo x >>{status}.log; cat {status}.log").output == "x\n"
    assert fault.times == 0


def test_a_request_past_its_deadline_is_killed(emulator, shared, connection):
    with pytest.raises(TimeoutError):
        connection.run(Request(command="sleep 4321", timeout=1))
    wait_until(lambda: "sleep\x004321" not in shared.execute("cat /proc/*/cmdline").output)


def test_an_endless_reply_is_not_read_to_its_end(connection):
    reply = connection.run(Request(command="head -c 3000000 /dev/zero | tr '\\0' x", timeout=60))
    assert len(reply.output) == connection.limits.reply_bytes


def test_a_create_is_not_sent_again(emulator, sdk):
    emulator.faults.add(Fault(r"^POST /v1/devboxes$", status=503, after=True))
    sdk.devboxes.create()
    twins = emulator.machines.living()[1:]
    assert len(twins) == 2
    for machine in twins:
        machine.end()

    emulator.faults.clear()
    emulator.faults.add(Fault(r"^POST /v1/devboxes$", status=503, after=True))
    with create_sandbox("runloop"):
        assert emulator.faults.count(r"^POST /v1/devboxes$") == 1


def test_a_missing_file_is_not_a_missing_devbox(connection):
    with pytest.raises(ProviderError, match="/absent"):
        connection.get_file("/absent", 10)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", {"keep_alive_time_seconds": 3600}),
        ("ttl=90.5&architecture=ARM64", {"keep_alive_time_seconds": 91, "architecture": "arm64"}),
        ("cpu=0.5", {"custom_cpu_cores": 0.5, "custom_gb_memory": 1}),
        ("cpu=3", {"custom_cpu_cores": 4, "custom_gb_memory": 8}),
        (
            "memory=20g&disk=3g",
            {"custom_cpu_cores": 4, "custom_gb_memory": 20, "custom_disk_size": 4},
        ),
        ("cpu=16&memory=512m", {"custom_cpu_cores": 16, "custom_gb_memory": 32}),
    ],
)
def test_options_reach_the_service(emulator, query, expected):
    with create_sandbox(f"runloop?{query}", labels={"team": "a"}, secrets={"A": "b"}) as sandbox:
        request = emulator.devboxes.requests[sandbox.id]
    assert expected.items() <= request["launch_parameters"].items()
    assert (request["metadata"]["team"], request["secrets"]) == ("a", {"A": "b"})


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("ttl=49h", "48h"),
        ("ttl=1h&idle_timeout=5m", "only one"),
        ("idle_timeout=5m", "expiry=idle"),
        ("expiry=never", "lifetime"),
        ("idle_timeout=0", "idle_timeout"),
        ("blueprint=a&snapshot=b", "only one"),
        ("cpu=17", "cpu=16"),
        ("disk=65g", "disk=64GiB"),
        ("gpu=T4", "gpu"),
        ("network=2001:db8::/32", "IPv6"),
    ],
)
def test_what_runloop_lacks_is_refused_without_a_request(emulator, query, cause):
    with pytest.raises(ConfigError, match=cause):
        open_sandbox(f"runloop?{query}")
    assert not emulator.faults.requests


def test_a_missing_blueprint_is_named():
    with pytest.raises(ConfigError, match="absent"):
        open_sandbox("runloop?blueprint=absent")


@pytest.mark.parametrize(("ttl", "seconds"), [("5m", 300), ("3d", 259200)])
def test_the_ttl_may_count_idle_time_in_place_of_the_lifetime(emulator, ttl, seconds):
    with create_sandbox(f"runloop?ttl={ttl}&expiry=idle") as sandbox:
        assert sandbox.capabilities.expiry == "idle"
        assert emulator.devboxes.requests[sandbox.id]["launch_parameters"] == {
            "lifecycle": {"after_idle": {"idle_time_seconds": seconds, "on_idle": "shutdown"}}
        }
        (info,) = [each for each in sandplug.list_sandboxes("runloop") if each.id == sandbox.id]
        assert info.expires is None


def test_an_image_is_built_once(emulator):
    emulator.faults.add(Fault("^GET /v1/blueprints/", status=503))
    for _ in range(2):
        with create_sandbox("runloop?image=python:3.12-slim") as sandbox:
            blueprint = emulator.devboxes.requests[sandbox.id]["blueprint_id"]
    assert emulator.faults.count("^POST /v1/blueprints") == 1
    view = emulator.account.blueprints[blueprint]
    assert view["parameters"]["dockerfile"] == "FROM python:3.12-slim"
    for reference in (blueprint, view["name"]):
        open_sandbox("runloop", blueprint=reference).close()


def test_an_image_that_cannot_be_built_is_named():
    with pytest.raises(ProviderError, match="cannot build python:missing:\n.*no such image"):
        open_sandbox("runloop?image=python:missing")


def test_every_printable_character_survives(shared):
    text = string.punctuation + string.ascii_letters + string.digits + " "
    names = ["notes.txt~", text.replace("/", "")]
    for name in names:
        shared.write(f"printable/{name}", text)
        assert shared.read(f"printable/{name}").text == text
    assert sorted(entry.path.rpartition("/")[2] for entry in shared.ls("printable")) == sorted(
        names
    )


def test_a_workdir_outside_the_home_is_made_with_sudo(emulator, shared, monkeypatch):
    assert shared.execute("mkdir /workspace/app").exit_code == 1
    with create_sandbox("runloop?workdir=/workspace") as sandbox:
        assert sandbox.execute("touch a && pwd").output == "/workspace\n"
    monkeypatch.setattr(emulator, "has_sudo", False)
    with pytest.raises(ConfigError, match="user=root"):
        open_sandbox("runloop?workdir=/workspace/app")


def test_a_tunnel_does_not_reach_a_server_on_loopback(shared):
    server = shared.spawn("busybox httpd -f -p 127.0.0.1:8001")
    wait_until(lambda: "404" in shared.execute("busybox wget 127.0.0.1:8001/no").output)
    endpoint = shared.endpoint(8001)
    assert httpx.get(endpoint.url, headers=endpoint.headers).status_code == 502
    server.kill()


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"status": "shutdown", "shutdown_reason": "api_shutdown"}, "removed"),
        ({"status": "shutdown", "shutdown_reason": "idle"}, "expired"),
        ({"status": "failure", "failure_reason": "out_of_memory"}, "out-of-memory"),
        ({"status": "failure", "failure_reason": "out_of_disk"}, "failed"),
    ],
)
def test_an_ended_devbox_says_why(emulator, shared, monkeypatch, fields, reason):
    for name, value in fields.items():
        monkeypatch.setitem(emulator.devboxes.views[shared.id], name, value)
    with pytest.raises(sandplug.SandboxGoneError) as caught:
        shared.execute("true")
    assert caught.value.reason == reason


def test_the_record_of_a_devbox_gives_its_options(emulator):
    options = {"network": ["10.0.0.0/8"], "cpu": 2, "memory": 2**32, "expiry": "idle", "ttl": 90}
    provider = RunloopProvider(RunloopProvider.options_model())
    with create_sandbox("runloop", **options) as sandbox, contextlib.closing(provider):
        assert provider.attach(sandbox.id).recorded_options() == options


def test_a_failed_boot_says_why(emulator, monkeypatch):
    monkeypatch.setattr(emulator, "boots", False)
    with pytest.raises(ProviderError, match="did not start.*health_check_failed"):
        open_sandbox("runloop")


def test_a_snapshot_survives_a_failed_poll_and_others_are_left_alone(emulator, shared, sdk):
    foreign = sdk.devboxes.snapshot_disk_async(shared.id).id
    sandplug.delete_snapshot("runloop", foreign)
    assert foreign in emulator.account.snapshots
    fault = emulator.faults.add(Fault("disk_snapshots/.*/status", status=503))
    snapshot = shared.snapshot()
    assert fault.times == 0
    assert [info.id for info in sandplug.list_snapshots("runloop")] == [snapshot]
    for _ in range(2):
        sandplug.delete_snapshot("runloop", snapshot)
    assert not sandplug.list_snapshots("runloop")


@pytest.mark.parametrize(("query", "without_token"), [("", 401), ("public_ports=on", 200)])
def test_a_port_needs_its_token_by_default(emulator, query, without_token):
    with create_sandbox(f"runloop?{query}") as sandbox:
        sandbox.write("page", "hello")
        sandbox.spawn("busybox httpd -f -p 8000")
        emulator.faults.add(Fault("enable_tunnel", after=True))
        endpoint = sandbox.endpoint(8000)
        url = endpoint.url + "/page"
        wait_until(lambda: httpx.get(url, headers=endpoint.headers).text == "hello")
        assert httpx.get(url).status_code == without_token


def test_a_tunnel_has_a_host_for_each_port(emulator, shared, monkeypatch):
    monkeypatch.delenv("SANDPLUG_RUNLOOP_TUNNEL_URL")
    url = shared.endpoint(8000).url
    key = emulator.devboxes.views[shared.id]["tunnel"]["tunnel_key"]
    assert url == f"https://8000-{key}.tunnel.127.0.0.1"


def test_a_listing_gives_the_end_of_the_lifetime(shared):
    (info,) = sandplug.list_sandboxes("runloop")
    assert info.created < time.time() < info.expires == info.created + 3600


def test_the_base_url_goes_into_the_uri(emulator, shared):
    with create_sandbox(shared.uri, base_url=emulator.url) as sandbox:
        assert sandbox.uri == f"runloop://{shared.id}?base_url={emulator.url}"


def test_a_command_on_a_paused_devbox_says_what_to_do():
    with create_sandbox("runloop") as sandbox:
        sandbox.pause()
        with pytest.raises(ProviderError, match=r"call resume\(\)"):
            sandbox.execute("true")
