"""What `sandplug check modal` confirms that Modal's SDK and docs leave open."""

import time

from sandplug import list_sandboxes
from sandplug.testing import ProviderChecks


class Checks(ProviderChecks):
    def wrong_credentials(self) -> dict[str, str]:
        return {"token_id": "ak-wrong", "token_secret": "as-wrong"}

    def check_a_write_of_one_mib_arrives(self) -> None:
        """Lower `Limits.stdin_bytes`."""
        process = self.sandbox.native.exec("wc", "-c", timeout=60)
        process.stdin.write(bytes(2**20))
        process.stdin.write_eof()
        process.stdin.drain()
        assert int(process.stdout.read()) == 2**20

    def check_a_detached_process_outlives_its_exec(self) -> None:
        """`spawn` and resident shells need another way to detach."""
        start = "setsid sh -c 'sleep 1; touch /tmp/detached' </dev/null >/dev/null 2>&1 &"
        self.sandbox.native.exec("sh", "-c", start, timeout=60).wait()
        wait = "until [ -e /tmp/detached ]; do sleep 0.2; done"
        assert self.sandbox.execute(wait, timeout=30).exit_code == 0

    def check_a_process_can_read_its_parent(self) -> None:
        """Without this, a stream whose client has died stays open until the ttl."""
        script = '(read -r _ _ _ parent _ </proc/self/stat; [ "$parent" = $$ ]) & wait $!'
        assert self.sandbox.native.exec("sh", "-c", script, timeout=60).wait() == 0

    def check_tags_hold_the_record_of_a_long_allow_list(self) -> str:
        """A fork of such a sandbox gets no network. Keep the record elsewhere."""
        sandbox = self.open(network=[f"host-{number}.example.com" for number in range(30)])
        listed = {info.id: info for info in list_sandboxes(self.spec)}
        assert (listed[sandbox.id].expires or 0) > time.time()
        return f"{len(sandbox.native.get_tags())} tags"
