import os
import signal
import sys
import time

import httpx
import pytest

import sandplug
from sandplug import ConfigError, ProviderError, UnsupportedError, create_sandbox, open_sandbox
from tests.support.cloud_faults import wait_until
from tests.support.cloud_features import CloudFeatures, Terminals


class TestE2BFeatures(CloudFeatures, Terminals):
    spec = "e2b"
    input_route = "SendInput$"

    @pytest.mark.parametrize(
        ("query", "error", "words"),
        [
            ("template=absent", ConfigError, "absent"),
            ("snapshot=absent", ConfigError, "absent"),
            ("template=a&image=b", ConfigError, "only one"),
            ("image=registry.invalid/none:1", ConfigError, "registry.invalid/none:1"),
            ("template=base&cpu=8", ProviderError, "fixed size"),
            ("ttl=25h", ProviderError, "24 hours"),
        ],
    )
    def test_bad_options_are_explained(self, query, error, words):
        with pytest.raises(error, match=words):
            open_sandbox(f"e2b?{query}")

    def test_an_image_becomes_a_template_once_for_each_size(self, emulator):
        before = emulator.builds
        for memory, megabytes in (("1GiB", 1024), ("1GiB", 1024), ("600MiB", 640)):
            with create_sandbox("e2b?image=python:3.12&cpu=1.5", memory=memory) as sandbox:
                sizes = emulator.machines.get(sandbox.id).data["template"].sizes
                assert sizes == {"cpuCount": 2, "memoryMB": megabytes}
        assert emulator.builds - before == 2

    def test_an_entrypoint_is_ignored_and_two_stages_are_refused(self, tmp_path):
        (dockerfile := tmp_path / "Dockerfile").write_text('FROM busybox\nENTRYPOINT ["false"]')
        open_sandbox("e2b", dockerfile=dockerfile).close()
        dockerfile.write_text("FROM busybox AS first\nFROM busybox\n")
        with pytest.raises(ConfigError, match="Multi-stage"):
            open_sandbox("e2b", dockerfile=dockerfile)

    def test_a_hidden_value_goes_only_to_its_hosts(self, emulator, monkeypatch):
        monkeypatch.setenv("TOKEN", "hush")
        spec = "e2b?network=pypi.org&hidden_env.TOKEN=git.example.com"
        with create_sandbox(
            spec, hidden_headers={"TOKEN": "authorization: Basic me:{}"}
        ) as sandbox:
            assert sandbox.execute("echo $TOKEN").output == "hidden-token\n"
            headers = emulator.injected_headers(sandbox.id, "git.example.com")
            assert headers == {"Authorization": "Basic bWU6aHVzaA=="}
            assert not emulator.injected_headers(sandbox.id, "pypi.org")
            egress = emulator.machines.get(sandbox.id).surroundings["egress"]
            assert egress == ["pypi.org", "git.example.com"]

    def test_attaching_leaves_the_ttl_alone(self, emulator):
        with create_sandbox("e2b?ttl=100") as sandbox:
            before = emulator.machines.get(sandbox.id).expires
            open_sandbox(sandbox.uri).close()
            assert emulator.machines.get(sandbox.id).expires == pytest.approx(before, abs=30)

    def test_a_paused_sandbox_ends_too_and_waking_restarts_its_ttl(self, emulator):
        with create_sandbox("e2b?ttl=20m") as sandbox:
            machine = emulator.machines.get(sandbox.id)
            sandbox.extend("5h")
            sandbox.pause()
            assert machine.expires - time.time() == pytest.approx(5 * 3600, abs=100)
            with pytest.raises(ProviderError, match="resume"):
                sandbox.execute("true")
            with create_sandbox(sandbox.uri) as again:
                assert again.execute("echo hi").output == "hi\n"
            assert machine.expires - time.time() == pytest.approx(1200, abs=100)

    def test_processes_are_copied_only_when_asked_for(self, emulator, shared, monkeypatch):
        monkeypatch.setattr(emulator, "filesystem_snapshots", False)
        with pytest.raises(UnsupportedError, match="snapshot_memory=on"):
            shared.snapshot()
        with create_sandbox(shared.uri, snapshot_memory=True) as again, again.fork() as fork:
            assert fork.execute("echo hi").output == "hi\n"
        assert not sandplug.list_snapshots("e2b")

    def test_only_our_snapshots_are_listed_and_deleted(self, shared):
        foreign = shared.native.create_snapshot("theirs").snapshot_id
        sandplug.delete_snapshot("e2b", foreign)
        assert not sandplug.list_snapshots("e2b")
        open_sandbox("e2b", template=foreign).close()
        with pytest.raises(ConfigError, match="68 bytes"):
            shared.snapshot(labels={"k": "v" * 61})

    def test_a_port_needs_its_token(self, shared):
        shared.write("page", "hello")
        server = shared.spawn("busybox httpd -f -p 8000")
        wait_until(lambda: shared.execute("echo >/dev/tcp/127.0.0.1/8000").exit_code == 0)
        endpoint = shared.endpoint(8000)
        headers = dict(endpoint.headers)
        assert httpx.get(endpoint.url + "/page", headers=headers).text == "hello"
        del headers["E2B-Traffic-Access-Token"]
        assert httpx.get(endpoint.url + "/page", headers=headers).status_code == 403
        server.kill()

    def test_the_sdks_debug_mode_cannot_reach_this_machine(self, emulator, monkeypatch):
        monkeypatch.setenv("E2B_DEBUG", "true")
        with create_sandbox("e2b") as sandbox:
            assert emulator.machines.get(sandbox.id)

    def test_each_operation_is_one_request(self, emulator, shared):
        shared.write("note", "hi")
        assert (shared.execute("cat note").output, shared.read("note").text) == ("hi", "hi")
        assert list(emulator.faults.requests) == ["POST /process.Process/Start"] * 3

    @pytest.mark.filterwarnings("ignore::DeprecationWarning")
    def test_a_forked_child_is_refused_and_does_not_hang(self, shared):
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                shared.execute("true")
            finally:
                os._exit(0 if "spawn" in str(sys.exception()) else 1)
        assert os.waitpid(child, 0)[1] == 0

    def test_the_stock_account_gets_a_workdir_outside_its_home(self):
        with create_sandbox("e2b?workdir=/workspace/new/app") as sandbox:
            sandbox.write("note", "mine")
            assert (
                sandbox.execute("id -u; cat note; pwd").output == "1000\nmine/workspace/new/app\n"
            )
            for user, ids in (("root", "0:0"), ("4321:99", "4321:99"), ("65534", "65534:65534")):
                assert sandbox.execute("printf $(id -u):$(id -g)", user=user).output == ids
            with pytest.raises(sandplug.SandboxError, match="no user absent"):
                sandbox.execute("true", user="absent")
