"""What `sandplug check e2b` confirms that E2B's SDK and docs leave open."""

from sandplug import delete_snapshot, list_snapshots, open_sandbox
from sandplug.testing import ProviderChecks


class Checks(ProviderChecks):
    def check_attaching_does_not_shorten_the_ttl(self) -> None:
        """Pass a longer timeout to `Sandbox.connect`."""
        before = self.sandbox.native.get_info().end_at
        open_sandbox(self.sandbox.uri).close()
        assert self.sandbox.native.get_info().end_at >= before

    def check_a_paused_sandbox_has_an_end(self) -> None:
        """Say in the docs that a paused sandbox stays until it is destroyed."""
        sandbox = self.open()
        sandbox.pause()
        assert sandbox.native.get_info().paused_expires_at

    def check_a_snapshot_may_have_the_longest_name(self) -> None:
        """Lower `_LONGEST_NAME`."""
        labels = {"k": "v" * 60}
        snapshot = self.sandbox.snapshot(labels=labels)
        try:
            assert {each.id: each.labels for each in list_snapshots(self.spec)}[snapshot] == labels
        finally:
            delete_snapshot(self.spec, snapshot)
