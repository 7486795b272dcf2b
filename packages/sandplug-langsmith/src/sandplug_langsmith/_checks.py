"""What the provider assumes of LangSmith without a source that confirms it."""

from __future__ import annotations

import base64
import os
from urllib.parse import urlsplit

from sandplug import UnsupportedError, delete_snapshot, list_snapshots
from sandplug.testing import ProviderChecks

_ON_THE_MANAGED_LIST = "api.github.com"


class Checks(ProviderChecks):
    def check_network_off_also_closes_the_hosts_of_the_managed_list(self) -> None:
        """LangSmith's reply hides that it replaced the list. Do not rely on `network` here."""
        if urlsplit(self.sandbox.native.dataplane_url).hostname == "127.0.0.1":
            raise UnsupportedError("It needs the live service.")
        fetch = f"curl -sfm 10 -o /dev/null https://{_ON_THE_MANAGED_LIST}"
        if self.sandbox.execute(fetch).exit_code:
            raise UnsupportedError(f"An open sandbox cannot fetch {_ON_THE_MANAGED_LIST} either.")
        assert self.open(network=False).execute(fetch).exit_code

    def check_a_commands_variables_hold_120_kb(self) -> None:
        """Lower `stdin_bytes` in `Box.limits`."""
        config = {"env_vars": {"LONG": "x" * 120_000}}
        assert self.sandbox.native.run('echo "${#LONG}"', run_config=config).stdout == "120000\n"

    def check_the_history_holds_no_variables(self) -> str:
        """Send stdin as a file, as the Runloop provider does."""
        box, value = self.sandbox.native, base64.b32encode(os.urandom(10)).decode()
        box.run("true", run_config={"env_vars": {"PROBE": value}})
        history = box._client.command_history.with_raw_response.query(box.name).json()
        if not history["items"]:
            raise UnsupportedError("The history is empty so far.")
        assert value not in str(history)
        return f"{len(history['items'])} commands read"

    def check_a_snapshot_keeps_its_labels(self) -> None:
        """Drop `SupportsSnapshotLabels`: `reap` could not find a dead owner's fork snapshots."""
        snapshot = self.sandbox.snapshot(labels={"check": "1"})
        try:
            found = [info.labels for info in list_snapshots(self.spec) if info.id == snapshot]
            assert [labels.get("check") for labels in found] == ["1"]
        finally:
            delete_snapshot(self.spec, snapshot)
