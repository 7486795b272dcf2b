"""What `sandplug check daytona` confirms that Daytona's SDK and docs leave open."""

import tempfile
from pathlib import Path

from sandplug import UnsupportedError
from sandplug.testing import ProviderChecks


class Checks(ProviderChecks):
    def check_a_log_keeps_a_whole_reply(self) -> None:
        """Lower `Limits.reply_bytes`."""
        result = self.sandbox.native.exec("head -c 524288 /dev/zero | tr '\\0' x")
        assert len(result.stdout) == 524288

    def check_the_longest_command_is_accepted(self) -> None:
        """Lower `Limits.command_bytes`."""
        result = self.sandbox.native.exec(argv=["sh", "-c", "echo hi #".ljust(120_000, "x")])
        assert result.stdout == "hi\n"

    def check_a_user_may_be_a_uid_with_a_group(self) -> None:
        """Switch to such users inside the sandbox, and not through `Request.user`."""
        own = self.sandbox.native.exec("echo $(id -u):$(id -g)").stdout.strip()
        assert self.sandbox.native.exec("true", user=own).exit_code == 0

    def check_what_a_pause_does_to_the_deadline(self) -> str:
        """Say in the docs whether a paused sandbox expires."""
        sandbox = self.open()
        if not sandbox.capabilities.pause:
            raise UnsupportedError("this sandbox cannot pause")
        sandbox.pause()
        native = sandbox.native
        native.refresh_data()
        assert native.state == "paused"
        return "it stays set" if native.lifecycle_policy.timeout_at else "it is cleared"

    def check_a_fork_has_what_was_just_written(self) -> None:
        """Fork with memory, or through a snapshot."""
        if not self.sandbox.capabilities.native_fork:
            raise UnsupportedError("this sandbox has no native fork")
        self.sandbox.write("just-written", "here")
        with self.sandbox.fork() as fork:
            assert fork.read_bytes("just-written") == b"here"

    def check_an_unchanged_dockerfile_is_not_built_again(self) -> None:
        """Name the image for `BuildContext.digest`, and look it up first."""
        with tempfile.TemporaryDirectory() as folder:
            dockerfile = Path(folder, "Dockerfile")
            dockerfile.write_text("FROM busybox\nENV CHECKED=1\n")
            sandboxes = [self.open(dockerfile=dockerfile, image=None) for _ in range(2)]
        for sandbox in sandboxes:
            sandbox.native.refresh_data()
        assert sandboxes[0].native.image.id == sandboxes[1].native.image.id
