import os
import uuid

import pytest

from sandplug import ProviderError, create_sandbox, list_snapshots
from sandplug.testing.emulation import Fault
from tests.support.cloud_faults import CloudFaults, failures


class TestModalFaults(CloudFaults):
    spec = "modal"
    create_route = "^SandboxCreateV2$"
    command_route = "^TaskExec(Start|StdinWrite)$"  # The second is for a resident shell.
    list_route = "^SandboxListPage$"
    destroy_route = "^SandboxTerminate"
    credentials = "MODAL_TOKEN_SECRET"

    @failures
    @pytest.mark.parametrize("route", ["TaskExecStdioRead", "TaskExecStdinWrite$"])
    def test_stdin_and_output_survive(self, emulator, shared, route, failure):
        data, log = os.urandom(200_000), uuid.uuid4().hex
        shared._state.residents.drop_idle()  # One that is open has asked for its output already.
        fault = emulator.faults.add(Fault(route, **failure))
        assert shared.run(f"tee -a {log}", stdin=data).stdout == data
        assert fault.times == 0
        assert shared.read_bytes(log) == data

    @failures
    def test_an_upload_survives(self, emulator, shared, failure):
        data = os.urandom(2**20 + 1)
        fault = emulator.faults.add(Fault("TaskExecStdinWriteStream", **failure))
        shared.write("large", data)
        assert fault.times == 0
        assert shared.read_bytes("large") == data

    def test_not_found_from_a_living_sandbox_is_asked_again(self, emulator, shared):
        emulator.faults.add(Fault(self.command_route, status=404, times=2))
        assert shared.execute("echo hi").output == "hi\n"

    def test_a_slow_start_is_waited_for(self, emulator, monkeypatch):
        monkeypatch.setattr(emulator, "boot_seconds", 1)
        with create_sandbox("modal") as sandbox:
            assert sandbox.execute("echo hi").output == "hi\n"

    def test_a_lost_reply_to_a_gpu_create_makes_one_sandbox(self, emulator, billed):
        fault = emulator.faults.add(Fault("^SandboxCreate$", after=True))
        with create_sandbox("modal?gpu=T4"):
            assert (fault.times, len(billed())) == (0, 1)

    def test_a_snapshot_that_cannot_be_recorded_is_deleted(self, emulator, shared):
        emulator.faults.add(Fault("DictGetOrCreate", status=400))
        with pytest.raises(ProviderError):
            shared.snapshot()
        assert emulator.faults.count("ImageDelete") == 1
        assert not list_snapshots("modal")
