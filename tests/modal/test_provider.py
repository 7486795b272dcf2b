import os
import time
import traceback

import pytest

import sandplug
from sandplug import ConfigError, ProviderError, SandboxGoneError, create_sandbox, open_sandbox
from tests.support.cloud_faults import wait_until

pytestmark = pytest.mark.usefixtures("nothing_left")


def definition_of(emulator, spec):
    with create_sandbox(spec) as sandbox:
        assert sandbox.execute("echo hi").output == "hi\n"
        return emulator.machines.get(sandbox.id).data["definition"]


def test_options_reach_the_service(emulator):
    spec = "modal?cpu=1.5&memory=2GiB&ttl=10m&idle_timeout=90s&region=us-east&network=off"
    definition = definition_of(emulator, spec)
    size = definition.resources
    assert (size.milli_cpu, size.milli_cpu_max) == (1500, 1500)
    assert (size.memory_mb, size.memory_mb_max) == (2048, 2048)
    assert (definition.timeout_secs, definition.idle_timeout_secs) == (600, 90)
    assert definition.scheduler_placement.regions == ["us-east"]
    assert definition.network_access.network_access_type == definition.network_access.BLOCKED


def test_an_allow_list_blocks_the_rest(emulator):
    spec = "modal?network=example.com,*.example.org,192.0.2.7,198.51.100.0/24"
    domains, ranges, rest = definition_of(emulator, spec).outbound_policy.routes
    assert domains.tls.domains == ["example.com", "*.example.org"]
    assert ranges.ip.cidrs == ["192.0.2.7/32", "198.51.100.0/24"]
    assert rest.any.redirect.HasField("block")


def test_a_registry_image_stays_up(emulator):
    with create_sandbox("modal?image=python:3.12-slim") as sandbox:
        assert "FROM python:3.12-slim" in emulator.machines.get(sandbox.id).data["dockerfile"]


def test_a_gpu_sandbox_works_on_the_older_backend(emulator):
    with create_sandbox("modal?gpu=h100:2&env.A=1") as sandbox:
        gpu = emulator.machines.get(sandbox.id).data["definition"].resources.gpu_config
        assert (gpu.gpu_type, gpu.count) == ("H100", 2)
        assert sandbox.id in [info.id for info in sandplug.list_sandboxes("modal")]
        with create_sandbox(sandbox.uri) as again:
            assert again.execute("echo $A").output == "1\n"
    assert not emulator.machines.get(sandbox.id).alive


@pytest.mark.parametrize(
    ("query", "error", "words"),
    [
        ("ttl=25h", ConfigError, "24h"),
        ("ttl=9s", ConfigError, "10s"),
        ("gpu=T4&hidden_env.A=a.example.com", ConfigError, "GPU"),
        ("hidden_env.A=a.example.com&hidden_env.B=a.example.com", ConfigError, "hidden_headers.B"),
        ("hidden_env.A=a.example.com&hidden_headers.A=x-key", ConfigError, "must look like"),
        ("hidden_headers.A=x-key:{}", ConfigError, "needs hidden_env.A"),
        ("ports=80&network=off", ConfigError, "network is off"),
        ("token_id=ak-1", ConfigError, "go together"),
        ("environment=nowhere", ConfigError, "nowhere"),
        ("gpu=abacus", ProviderError, "ABACUS"),
        ("image=im-none", ProviderError, "im-none"),
    ],
)
def test_bad_options_are_explained(query, error, words):
    with pytest.raises(error, match=words):
        open_sandbox(f"modal?{query}")


@pytest.mark.parametrize("sandbox_id", ["nonsense", "sb-none", "sb-" + "a" * 22])
def test_an_unknown_id_is_gone(emulator, sandbox_id):
    with pytest.raises(SandboxGoneError, match=sandbox_id):
        open_sandbox(f"modal://{sandbox_id}")


def test_apps_keep_sandboxes_apart_and_tokens_stay_out_of_the_uri(shared, monkeypatch):
    tokens = {name: os.environ[f"MODAL_{name.upper()}"] for name in ("token_id", "token_secret")}
    monkeypatch.delenv("MODAL_TOKEN_SECRET")
    with create_sandbox("modal?app=other", **tokens) as other:
        assert other.uri == f"modal://{other.id}?app=other"
        monkeypatch.undo()
        (listed,) = sandplug.list_sandboxes("modal?app=other")
        assert listed.id == other.id
        assert listed.created < time.time() < listed.expires


def test_an_idle_sandbox_ends(emulator):
    with create_sandbox("modal?idle_timeout=3") as sandbox:
        wait_until(lambda: not emulator.machines.get(sandbox.id).alive)
        with pytest.raises(SandboxGoneError, match="idle_timeout"):
            sandbox.execute("true")


@pytest.mark.parametrize("secret", ["hush\nhush", "hushé"])
def test_a_malformed_access_token_is_never_shown(monkeypatch, secret):
    monkeypatch.setenv("MODAL_ACCESS_TOKEN", secret)
    with pytest.raises(sandplug.AuthError) as caught:
        open_sandbox("modal")
    assert "hush" not in "".join(traceback.format_exception(caught.value))


def test_a_token_that_the_sdk_reads_may_not_end_in_a_line_break(emulator, monkeypatch):
    monkeypatch.setenv("MODAL_ACCESS_TOKEN", "hush\n")
    with pytest.raises(sandplug.AuthError, match="white space.*MODAL_ACCESS_TOKEN") as caught:
        open_sandbox("modal")
    assert "hush" not in "".join(traceback.format_exception(caught.value))


def test_only_our_snapshots_can_be_deleted(emulator, shared):
    foreign = shared.native.snapshot_filesystem().object_id
    sandplug.delete_snapshot("modal", foreign)
    with create_sandbox("modal", image=foreign) as restored:
        assert restored.execute("true").exit_code == 0


def test_the_sdks_own_file_calls_work(shared):
    import modal

    files = shared.native.filesystem
    files.write_bytes(b"\0\xff", "/tmp/new/file")
    assert files.read_bytes("/tmp/new/file") == b"\0\xff"
    with pytest.raises(modal.exception.SandboxFilesystemNotFoundError):
        files.read_bytes("/tmp/none")
