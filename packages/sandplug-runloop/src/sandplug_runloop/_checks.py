"""What the provider assumes of Runloop without a source that confirms it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from urllib.parse import parse_qsl

from sandplug import Sandbox
from sandplug.provider import MARK_LABEL, Request
from sandplug.testing import ProviderChecks

from ._connection import Devbox
from ._options import POLICY_LABEL, RunloopOptions
from ._provider import RunloopProvider


class Checks(ProviderChecks):
    def check_one_long_line_arrives_whole_with_its_control_characters(self) -> None:
        """Change `_IN_ONE_LINE`, or lower `reply_bytes` in `Devbox.limits`."""
        with self._devbox(self.sandbox) as devbox:
            reply = devbox.run(Request(command="seq 150000", timeout=60))
        assert str(reply.output).split("\n")[:-1] == [str(n) for n in range(1, 150_001)]

    def check_the_stock_account_can_have_a_workdir_outside_its_home(self) -> str:
        """It has no sudo: `Devbox._make_workdir` needs another way."""
        done = self.open(workdir="/workspace").execute("touch probe && id -un")
        assert done.exit_code == 0, done.output
        return f"as {done.output.strip()}"

    def check_a_policy_can_be_deleted_just_after_its_devbox(self) -> None:
        """Raise `_RELEASE_SECONDS` in _policies.py."""
        sandbox = self.open(network=False)
        with self._devbox(sandbox) as devbox:
            policy_id = devbox.native.metadata[POLICY_LABEL]
            sandbox.destroy()
            left = devbox.client.network_policies.list(name=devbox.native.metadata[MARK_LABEL])
            assert policy_id not in [policy.id for policy in left]

    def check_text_reaches_a_running_command_unchanged(self) -> None:
        """`send_std_in` changes its input: drop `open_stream`."""
        with self._devbox(self.sandbox) as devbox:
            stream, received = devbox.open_stream(["head", "-c", "200000"]), b""
            with contextlib.closing(stream):
                stream.write(b"\0\xff\r\n" * 50_000)
                while piece := stream.read(60):
                    received += piece
        assert received == b"\0\xff\r\n" * 50_000

    @contextlib.contextmanager
    def _devbox(self, sandbox: Sandbox) -> Iterator[Devbox]:
        query = dict(parse_qsl(self.spec.partition("?")[2]))
        reach = {name: query[name] for name in RunloopOptions.connection_options & query.keys()}
        with contextlib.closing(RunloopProvider(RunloopOptions.model_validate(reach))) as provider:
            yield provider.attach(sandbox.id)
