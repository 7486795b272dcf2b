"""What the provider assumes of Vertex AI without a source that confirms it."""

from __future__ import annotations

import json

from sandplug import UnsupportedError, create_sandbox
from sandplug.testing import ProviderChecks

from ._connection import ShellConnection


class Checks(ProviderChecks):
    def check_a_template_has_the_warm_pool_that_was_asked_for(self) -> str:
        """Google chose the size, and bills for it: see `template_config`."""
        native = self.sandbox.native
        if not (name := native.describe().sandbox_environment_template):
            raise UnsupportedError("This kind has no template.")
        # The SDK's record of a template leaves the pool out.
        reply = native.client._api_client.request("get", name, {})
        size = json.loads(reply.body).get("warmPoolConfig", {}).get("targetInstanceCount", 0)
        if "template=" not in self.spec and "warm_pool=" not in self.spec:
            assert size <= 1, f"it keeps {size} sandboxes ready"
        return f"{size} kept ready"

    def check_a_restored_sandbox_is_known_by_its_kind(self) -> None:
        """Its record names neither a template nor a snapshot: see `_variant_of`."""
        if not self.sandbox.capabilities.snapshot:
            raise UnsupportedError("This kind has no snapshots.")
        with self.sandbox.fork() as child, create_sandbox(child.uri) as again:
            assert again.capabilities.shell == self.sandbox.capabilities.shell

    def check_a_reply_holds_the_bytes_that_the_limits_promise(self) -> None:
        """Lower `reply_bytes` in `ShellConnection.limits`."""
        if not self.sandbox.native.describe().sandbox_environment_template:
            raise UnsupportedError("It is for kind=shell.")
        size = ShellConnection.limits.reply_bytes
        command = f"head -c {size} /dev/zero | tr '\\0' x"
        sandboxes = self.sandbox.native.client.sandboxes
        assert len(sandboxes.execute_bash(name=self.sandbox.id, command=command)["stdout"]) == size
