import asyncio
import time
import traceback

import pytest

import sandplug
from sandplug import (
    AuthError,
    ConfigError,
    ProviderError,
    SandboxGoneError,
    UnsupportedError,
    create_sandbox,
    open_sandbox,
)

pytestmark = pytest.mark.usefixtures("nothing_left")


def record_of(emulator, spec):
    with create_sandbox(spec) as sandbox:
        return emulator.machines.get(sandbox.id).data


def test_options_reach_the_service(emulator):
    spec = "daytona?cpu=1.2&memory=2GiB&disk=5g&ttl=10m&idle_timeout=90s&region=eu&network=off"
    body = record_of(emulator, spec)["body"]
    assert (body["cpu"], body["cores_max"]) == (1.2, 1.5)
    assert (body["memory_mib"], body["memory_max_mib"], body["disk_mib"]) == (2048, 2048, 5120)
    assert (body["region_id"], body["network_policy"]) == ("eu", {"block_all": True})
    assert body["lifecycle_policy"] == {
        "timeout_seconds": 600,
        "on_timeout": "delete",
        "idle_expiry_seconds": 90,
        "on_idle_timeout": "delete",
    }


def test_no_default_of_the_project_can_shorten_a_sandboxs_life(emulator, shared):
    policy = emulator.machines.get(shared.id).data["body"]["lifecycle_policy"]
    assert policy == {"timeout_seconds": 3600, "on_timeout": "delete", "idle_expiry_seconds": -1}


@pytest.mark.parametrize(
    ("network", "policy"),
    [
        ("on", {"block_all": False}),
        ("example.com", {"block_all": True, "allow_domains": ["example.com"]}),
        ("192.0.2.7", {"block_all": True, "allow_cidrs": ["192.0.2.7/32"]}),
    ],
)
def test_network_policies(emulator, network, policy):
    assert record_of(emulator, f"daytona?network={network}")["body"]["network_policy"] == policy


@pytest.mark.parametrize("reference", ["python:3.12-slim", "ubuntu"])
def test_a_registry_image_is_pulled(emulator, reference):
    assert record_of(emulator, f"daytona?image={reference}")["image"]["source"]["ref"] == reference


def test_a_registered_image_is_used_and_never_deleted(emulator, shared):
    import daytona

    with daytona.Daytona() as client:
        image = client.v2.images.pull("python:3.12", name="team-image")
    sandplug.delete_snapshot("daytona", image.id)
    assert image.id not in [info.id for info in sandplug.list_snapshots("daytona")]
    for name in ("team-image", image.id):
        assert record_of(emulator, f"daytona?image={name}")["image"]["id"] == image.id


def test_a_gpu_sandbox_cannot_pause(emulator):
    with create_sandbox("daytona?gpu=H100:2&image=python:3.12") as sandbox:
        body = emulator.machines.get(sandbox.id).data["body"]
        assert (body["gpu_type"], body["gpu"]) == ("h100", 2)
        assert not sandbox.capabilities.pause
        with create_sandbox(sandbox.uri) as again, pytest.raises(UnsupportedError):
            again.pause()


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("idle_timeout=30s", "60"),
        ("network=2001:db8::/32", "IPv6"),
        ("gpu=h100", "needs an image"),
        ("gpu=h100&image=a&persistent=on", "cannot be persistent"),
        ("snapshot=img_none", "img_none"),
        ("image=registry.invalid/none:1", "registry.invalid/none:1"),
    ],
)
def test_bad_options_are_explained(query, words):
    with pytest.raises(ConfigError, match=words):
        open_sandbox(f"daytona?{query}")


def test_credentials_at_odds_are_named(emulator, monkeypatch):
    monkeypatch.setenv("DAYTONA_JWT_TOKEN", "fake")
    with pytest.raises(AuthError, match="DAYTONA_JWT_TOKEN"):
        open_sandbox("daytona")


def test_a_paused_sandbox_says_so_and_attaching_wakes_it(emulator):
    with create_sandbox("daytona") as sandbox:
        for fall_asleep in (sandbox.pause, sandbox.native.stop):
            fall_asleep()
            with pytest.raises(ProviderError, match="resume"):
                sandbox.execute("true")
            with create_sandbox(sandbox.uri) as again:
                assert again.execute("echo hi").output == "hi\n"


def test_abilities_work_inside_a_running_loop(emulator):
    async def main():
        with create_sandbox("daytona") as sandbox:
            sandbox.pause()
            sandbox.resume()
            sandbox.extend("2h")
            sandbox.endpoint(8000)
            sandplug.delete_snapshot("daytona", sandbox.snapshot())
            assert not sandplug.list_snapshots("daytona")
            return emulator.machines.get(sandbox.id).expires

    assert asyncio.run(main()) > time.time() + 3600


def test_abilities_report_a_deleted_sandbox(emulator):
    with create_sandbox("daytona") as sandbox:
        emulator.machines.get(sandbox.id).end()
        for ability in (sandbox.pause, sandbox.resume, sandbox.snapshot):
            with pytest.raises(SandboxGoneError):
                ability()
        with pytest.raises(SandboxGoneError):
            sandbox.extend(60)


@pytest.mark.parametrize("secret", ["hush\nhush", "hushé"])
def test_a_malformed_jwt_is_never_shown(monkeypatch, secret):
    monkeypatch.setenv("DAYTONA_JWT_TOKEN", secret)
    with pytest.raises(sandplug.AuthError) as caught:
        open_sandbox("daytona")
    assert "hush" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.slow
def test_a_command_may_outlast_the_services_hold(emulator, shared):
    emulator.faults.clear()
    assert shared.execute("sleep 35; echo done").output == "done\n"
    assert len(emulator.faults.requests) == 3


def test_output_beyond_the_services_log_is_whole(shared):
    command = "head -c 3000000 /dev/zero | tr '\\0' '\\377'"
    assert len(shared.native.exec(command).stdout) < 3_000_000
    assert shared.run(command).stdout == b"\xff" * 3_000_000


def test_a_preview_link_expires_and_some_ports_are_reserved(shared):
    assert shared.endpoint(8123).expires > time.time()
    with pytest.raises(ProviderError, match="2280"):
        shared.endpoint(2280)


def test_the_sdks_own_streams_work(shared):
    process = shared.native.process.start("cat; exit 3", stdin="open")
    process.write_stdin(b"hello")
    process.close_stdin()
    *logs, state, _ = process.stream_logs()
    assert "".join(event.frame.data for event in logs) == "hello"
    assert state.result.exit_code == 3

    process = shared.native.process.start("sleep 600")
    process.kill()
    assert process.wait().reason == "signaled"
