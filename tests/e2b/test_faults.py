import os

from sandplug.testing.emulation import Fault
from tests.support.cloud_faults import CloudFaults, failures


class TestE2BFaults(CloudFaults):
    spec = "e2b"
    create_route = r"^POST /v2/sandboxes$"
    command_route = r"/Start$"
    list_route = r"^GET /v2/sandboxes"
    destroy_route = r"^DELETE /sandboxes/"
    credentials = "E2B_API_KEY"

    @failures
    def test_file_transfers_survive(self, emulator, shared, failure):
        data = os.urandom(2**20)
        fault = emulator.faults.add(Fault("POST /files", **failure))
        shared.write("large", data)
        assert (shared.read_bytes("large"), fault.times) == (data, 0)
