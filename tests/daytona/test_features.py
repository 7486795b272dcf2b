import contextlib
import subprocess
import sys

import pytest

import sandplug
from sandplug import ConfigError, ProviderError, SandboxGoneError, create_sandbox, open_sandbox
from sandplug._config.plugins import load_provider
from sandplug.provider import MARK_LABEL, Launch
from sandplug.testing.emulation import Fault
from sandplug_daytona import _snapshots
from tests.support.cloud_faults import wait_until
from tests.support.cloud_features import CloudFeatures, Terminals

HIDING = "daytona?hidden_env.TOKEN=api.example.com"


class TestDaytonaFeatures(CloudFeatures, Terminals):
    spec = "daytona"
    input_route = "/stdin$"

    @pytest.fixture(autouse=True)
    def no_secret_left(self, emulator, monkeypatch):
        monkeypatch.setenv("TOKEN", "hush")
        yield
        assert not emulator.secrets

    @pytest.mark.slow
    def test_output_that_the_log_has_dropped_is_an_error(self, emulator, connection):
        emulator.faults.add(Fault("follow=true", delay=2, fails=False))
        stream = connection.open_stream(["head", "-c", "3000000", "/dev/zero"])
        received = 0
        with contextlib.closing(stream), contextlib.suppress(ConnectionError):
            while chunk := stream.read(60):
                received += len(chunk)
            assert received == 3_000_000

    def test_expiry_is_told_from_removal(self, emulator):
        with create_sandbox("daytona") as removed, create_sandbox("daytona") as expired:
            emulator.machines.get(removed.id).end()
            expired.extend(1)
            wait_until(lambda: not emulator.machines.get(expired.id).alive)
            for sandbox, reason in ((removed, "removed"), (expired, "expired")):
                with pytest.raises(SandboxGoneError) as caught:
                    sandbox.execute("true")
                assert caught.value.reason == reason

    def test_a_ttl_that_the_plan_cuts_is_reported(self, emulator, monkeypatch, caplog):
        monkeypatch.setattr(emulator, "longest_ttl", 900)
        with pytest.raises(ConfigError, match="at most 900 s"):
            open_sandbox("daytona?ttl=2h")
        with create_sandbox("daytona") as sandbox:
            assert "900 s" in caplog.text
            with pytest.raises(ProviderError, match="only 900 s"):
                sandbox.extend("2h")

    @pytest.mark.parametrize("region", ["earth", "eu"])
    def test_an_image_is_pulled_for_any_region(self, emulator, region):
        with create_sandbox("daytona?image=python:3.12", region=region) as sandbox:
            assert emulator.machines.get(sandbox.id).data["body"]["region_id"] == region

    def test_addresses_beside_domains_bring_a_warning(self):
        with pytest.warns(match="80 and 443.*192.0.2.7"):
            open_sandbox("daytona?network=example.com,192.0.2.7").close()

    def test_a_snapshot_in_use_says_so_and_goes_afterwards(self, connection, monkeypatch):
        labels = {"task": "résumé 1"}
        snapshot = connection.labelled_snapshot(labels)
        assert [(each.id, each.labels) for each in sandplug.list_snapshots("daytona")] == [
            (snapshot, labels)
        ]
        with create_sandbox("daytona", snapshot=snapshot), monkeypatch.context() as patch:
            patch.setattr(_snapshots, "IN_USE_SECONDS", 0)
            with pytest.raises(ProviderError, match="in use"):
                sandplug.delete_snapshot("daytona", snapshot)
        sandplug.delete_snapshot("daytona", snapshot)
        assert not sandplug.list_snapshots("daytona")

    def test_a_hidden_value_goes_only_to_its_hosts(self, emulator):
        with create_sandbox(f"{HIDING}&network=pypi.org") as sandbox:
            header = sandbox.execute('printf "Bearer $TOKEN"').output
            assert "hush" not in header
            assert emulator.substituted(sandbox.id, "api.example.com", header) == "Bearer hush"
            assert emulator.substituted(sandbox.id, "pypi.org", header) == header
            egress = emulator.machines.get(sandbox.id).surroundings["egress"]
            assert egress == ["pypi.org", "api.example.com"]

    def test_whoever_destroys_a_sandbox_deletes_its_secrets(self, emulator):
        with create_sandbox(HIDING, keep=True) as sandbox:
            uri = sandbox.uri
        sandplug.reap("daytona")
        assert emulator.secrets
        open_sandbox(uri).destroy()

    def test_the_secrets_of_an_expired_sandbox_go_on_closing(self, emulator):
        with create_sandbox(HIDING) as sandbox:
            emulator.machines.get(sandbox.id).end()

    @pytest.mark.parametrize("route", ["^PUT /secrets", "^POST /sandboxes$"])
    def test_a_failed_create_leaves_no_secret(self, emulator, route):
        emulator.faults.add(Fault(route, status=400, after=True))
        with pytest.raises(ProviderError):
            open_sandbox(HIDING)

    def test_an_adopted_sandbox_keeps_its_secrets(self, emulator):
        emulator.faults.add(Fault("^POST /sandboxes$", after=True))
        with create_sandbox(HIDING, keep=True) as sandbox:
            uri = sandbox.uri
        assert emulator.secrets
        open_sandbox(uri).destroy()

    def test_reap_finds_the_secrets_of_a_dead_owner(self, emulator):
        kind, mark = load_provider("daytona"), dead_mark()
        options = kind.options_model(hidden_env={"TOKEN": "api.example.com"})
        with contextlib.closing(kind(options)) as provider:
            launch = Launch(mark=mark, labels={"sandplug": "1", MARK_LABEL: mark}, keep=False)
            emulator.machines.get(provider.create(launch).id).end()
        assert emulator.secrets
        wait_until(lambda: sandplug.reap("daytona") is not None and not emulator.secrets)

    def test_a_fork_is_native_and_has_its_own_mark_and_ttl(self, emulator):
        with create_sandbox("daytona?ttl=20m&labels.a=1") as parent:
            parent.write("note", "kept")
            lost = emulator.faults.add(Fault("/fork$", after=True))
            with parent.fork() as fork:
                assert fork.read_bytes("note") == b"kept"
                ours, its = (emulator.machines.get(each.id).data for each in (parent, fork))
                assert its["policy"] == ours["policy"]
                assert its["labels"]["sandplug-mark"] != ours["labels"]["sandplug-mark"]
        assert (lost.times, emulator.faults.count("/images")) == (0, 0)

    def test_a_fork_that_cannot_be_labelled_is_deleted(self, emulator, shared):
        emulator.faults.add(Fault("/labels$", status=400))
        with pytest.raises(ProviderError), shared.fork():
            pass

    @pytest.mark.parametrize("keeps_labels", [True, False])
    def test_reap_finds_a_fork_whose_maker_died(self, emulator, shared, monkeypatch, keeps_labels):
        monkeypatch.setattr(emulator, "forks_keep_labels", keeps_labels)
        orphan, theirs = shared.native.fork(name=dead_mark()), shared.native.fork()
        machine = emulator.machines.get(orphan.id)
        wait_until(lambda: sandplug.reap("daytona") is not None and not machine.alive)
        theirs.delete()

    def test_a_fork_with_hidden_variables_has_secrets_of_its_own(self, emulator):
        with create_sandbox(HIDING) as parent, create_sandbox(parent.uri) as attached:
            with attached.fork() as fork:
                stand_in = fork.execute("printf $TOKEN").output
                assert len(emulator.secrets) == 2
                assert emulator.substituted(fork.id, "api.example.com", stand_in) == "hush"
            assert not sandplug.list_snapshots("daytona")


def dead_mark():
    program = "from sandplug._lifecycle.marks import *; print(new_launch({}, keep=False).mark)"
    return subprocess.check_output([sys.executable, "-c", program], text=True).strip()
