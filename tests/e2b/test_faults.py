import os
import traceback

import pytest
from starlette.responses import HTMLResponse

from sandplug import AuthError, create_sandbox, list_sandboxes, open_sandbox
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

    def test_replies_that_a_proxy_has_replaced_are_asked_for_again(
        self, emulator, billed, monkeypatch
    ):
        monkeypatch.setattr(emulator, "fault_response", lambda status: HTMLResponse("<p>Wait"))
        routes = (self.create_route, self.command_route, self.list_route)
        faults = [emulator.faults.add(Fault(route, status=200, after=True)) for route in routes]
        with create_sandbox("e2b") as sandbox:
            assert sandbox.id in [info.id for info in list_sandboxes("e2b")]
            assert ([fault.times for fault in faults], len(billed())) == ([0, 0, 0], 1)

    def test_a_malformed_key_is_never_shown(self, monkeypatch):
        monkeypatch.setenv("E2B_API_KEY", "hush\nhush")
        with pytest.raises(AuthError, match="malformed") as caught:
            open_sandbox("e2b")
        assert "hush" not in "".join(traceback.format_exception(caught.value))
