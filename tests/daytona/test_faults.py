import os

import pytest

from sandplug import ProviderError, create_sandbox, open_sandbox
from sandplug.testing.emulation import Fault
from tests.support.cloud_faults import CloudFaults, failures


class TestDaytonaFaults(CloudFaults):
    spec = "daytona"
    create_route = r"^POST /sandboxes$"
    command_route = r"^POST /toolbox/\w+/processes"
    list_route = r"^GET /sandboxes/search"
    destroy_route = r"^DELETE /sandboxes/"
    credentials = "DAYTONA_API_KEY"

    @failures
    def test_file_transfers_survive(self, emulator, shared, failure):
        data = os.urandom(2**20)
        faults = [emulator.faults.add(Fault(way, **failure)) for way in ("/upload", "/download")]
        shared.write("large", data)
        assert shared.read_bytes("large") == data
        assert [fault.times for fault in faults] == [0, 0]

    def test_a_lost_create_that_is_not_listed_yet_is_not_made_twice(
        self, emulator, billed, monkeypatch
    ):
        monkeypatch.setattr(emulator, "lag_seconds", 600)
        emulator.faults.add(Fault(self.create_route, after=True))
        with create_sandbox("daytona?image=python:3.12"):
            assert emulator.faults.count(self.create_route) == 2
            assert len(billed()) == 1

    def test_a_slow_start_is_waited_for(self, emulator, monkeypatch):
        monkeypatch.setattr(emulator, "boot_seconds", 1)
        with create_sandbox("daytona") as sandbox:
            assert sandbox.execute("echo hi").output == "hi\n"

    @pytest.mark.parametrize("boot_seconds", [0, 1])
    def test_a_failed_start_is_explained_and_deleted(
        self, emulator, billed, monkeypatch, boot_seconds
    ):
        monkeypatch.setattr(emulator, "lag_seconds", 600)
        monkeypatch.setattr(emulator, "boot_seconds", boot_seconds)
        monkeypatch.setattr(emulator, "boot_error", "no init in the image")
        with pytest.raises(ProviderError, match="no init in the image"):
            open_sandbox("daytona")
        assert not billed()

    def test_a_revoked_sandbox_token_is_renewed(self, emulator, shared):
        emulator.machines.get(shared.id).data["tokens"].clear()
        assert shared.execute("echo hi").output == "hi\n"
        assert emulator.faults.count("access-token") == 1
