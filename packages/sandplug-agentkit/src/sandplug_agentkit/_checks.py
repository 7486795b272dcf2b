"""What the provider assumes of AgentKit without a source that confirms it."""

from __future__ import annotations

import os

from sandplug import UnsupportedError
from sandplug.testing import ProviderChecks

from ._connection import SessionConnection


class Checks(ProviderChecks):
    def wrong_credentials(self) -> dict[str, str]:
        if not self.sandbox.native.session_id:  # An endpoint needs none.
            return {}
        return {"access_key": "AKLTwrong", "secret_key": "sandplug-contract-wrong-key"}

    def check_sessions_share_no_stored_files(self) -> str:
        """The Tool's storage is shared in spite of `TosMountPoints`: see _storage.py."""
        mounts = self._connection().control.insist("GetSession", SessionId=self.sandbox.id)
        if not (folders := [each["LocalMountPath"] for each in mounts.get("TosMountPoints") or ()]):
            raise UnsupportedError("This Tool mounts no storage.")
        path = f"{folders[0]}/.sandplug-check-{os.urandom(4).hex()}"
        self.sandbox.write(path, "")
        try:
            assert self.open().run(["test", "-e", path]).exit_code == 1
        finally:
            self.sandbox.run(["rm", "-f", path])
        return f"{len(folders)} mounts"

    def check_a_new_ttl_is_reported_back(self) -> str:
        """`SetSessionTtl` counts in a way that `Session.extend` does not expect."""
        self._connection()
        (sandbox := self.open(ttl=600)).extend(900)
        left = sandbox.native._connection.session.seconds_left()
        assert 800 < left < 920, f"{left:.0f} s are left"
        return f"{left:.0f} s of 900"

    def check_text_reaches_a_running_command_unchanged(self) -> None:
        """`/v1/bash/write` changes its input or is missing: drop `open_stream`."""
        stream, received = self._connection().open_stream(["head", "-c", "4"]), b""
        try:
            stream.write(b"\0\xff\r\n")
            while piece := stream.read(60):
                received += piece
        finally:
            stream.close()
        assert received == b"\0\xff\r\n"

    def _connection(self) -> SessionConnection:
        if not isinstance(connection := self.sandbox.native._connection, SessionConnection):
            raise UnsupportedError("An endpoint has no control plane.")
        return connection
