import pytest

import sandplug
from sandplug import ConfigError, ProviderError, SandboxGoneError, create_sandbox, open_sandbox
from sandplug.testing.emulation import Fault
from tests.support.cloud_features import CloudFeatures, connected


class TestModalFeatures(CloudFeatures):
    spec = "modal"
    input_route = "^TaskExecStdinWrite$"

    @pytest.mark.parametrize(
        ("ending", "reason"),
        [
            ("timeout", "expired"),
            ("user_terminated", "removed"),
            ("preempted", "evicted"),
            ("memory_limit", "out-of-memory"),
            ("platform_error", "failed"),
        ],
    )
    def test_an_ending_has_its_reason(self, emulator, ending, reason):
        with create_sandbox("modal") as sandbox:
            machine = emulator.machines.get(sandbox.id)
            machine.data["ending"] = ending, "in Modal's words"
            machine.end()
            for use in (lambda: sandbox.execute("true"), lambda: open_sandbox(sandbox.uri)):
                with pytest.raises(SandboxGoneError, match=f"{ending}: in Modal's") as caught:
                    use()
                assert caught.value.reason == reason

    def test_the_old_image_builder_is_named(self, monkeypatch):
        monkeypatch.setenv("MODAL_IMAGE_BUILDER_VERSION", "2024.10")
        with pytest.raises(ProviderError, match="MODAL_IMAGE_BUILDER_VERSION=2025.06"):
            open_sandbox("modal?image=busybox")

    @pytest.mark.parametrize("network", ["", "&network=pypi.org"])
    def test_a_hidden_value_goes_only_to_its_hosts(self, emulator, monkeypatch, network):
        monkeypatch.setenv("TOKEN", "hush$VALUE")
        monkeypatch.setenv("KEY", "quiet")
        query = "hidden_env.TOKEN=*.example.com&hidden_env.KEY=api.example.com"
        with create_sandbox(f"modal?{query}&hidden_headers.KEY=x-api-key:{{}}{network}") as sandbox:
            assert sandbox.execute("echo $TOKEN $KEY").output == "hidden-token hidden-key\n"
            headers = emulator.injected_headers(sandbox.id, "api.example.com")
            assert headers == {"Authorization": "Bearer hush$VALUE", "X-Api-Key": "quiet"}
            assert not emulator.injected_headers(sandbox.id, "pypi.org")
            machine = emulator.machines.get(sandbox.id)
            assert (machine.surroundings["egress"] is True) == (not network)
            assert not emulator.faults.count("SecretGetOrCreate")

    def test_the_last_writes_to_a_volume_are_waited_for(self, emulator):
        with create_sandbox("modal?volumes./data=work") as sandbox:
            emulator.faults.clear()
            open_sandbox(sandbox.uri).destroy()
            assert emulator.faults.count("SandboxWait")

    def test_refused_tags_cost_only_the_record(self, emulator):
        emulator.faults.add(Fault("SandboxTagsSet", status=400))
        with create_sandbox("modal") as sandbox, connected("modal", sandbox.id) as connection:
            assert connection.recorded_options() == {}

    def test_a_snapshots_labels_are_listed_and_deleted_with_it(self, emulator, connection):
        import modal

        labels = {"task": "résumé / 1.2 " * 20, "empty": ""}
        snapshot = connection.labelled_snapshot(labels)
        (listed,) = sandplug.list_snapshots("modal")
        assert (listed.id, listed.labels) == (snapshot, labels)
        sandplug.delete_snapshot("modal", snapshot)
        assert not modal.Dict.objects.list(client=connection._client.get())
        with pytest.raises(ConfigError, match="1,000 bytes"):
            connection.labelled_snapshot({"long": "x" * 2000})
        assert emulator.faults.count("TaskSnapshotFilesystem") == 1
