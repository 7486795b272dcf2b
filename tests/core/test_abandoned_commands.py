"""A command dies when its caller leaves, whatever the backend does meanwhile."""

import asyncio
import os

import anyio
import pytest

from sandplug import OutcomeUnknownError, Sandbox
from tests.support.backends import Shell, reply
from tests.support.cloud_faults import wait_until

LINGERING = "echo $$ >pid.new; mv pid.new pid; exec sleep 120"


def is_gone(backend):
    return not os.path.exists(f"/proc/{int((backend.workdir / 'pid').read_text())}")


class Unwinding(Shell):
    """When cancelled, it waits for its subprocess."""

    async def aexecute(self, command):
        done = await anyio.run_process(["sh", "-c", command], cwd=self.workdir, env=self.env)
        return reply(done.stdout.decode())


@pytest.mark.parametrize("kind", [Shell, Unwinding])
@pytest.mark.parametrize("cancels", [1, 3])
def test_asyncio_cancellation_kills_however_often_it_comes(tmp_path, kind, cancels):
    backend = kind(tmp_path)

    async def main():
        task = asyncio.create_task(Sandbox.wrap(backend).aexecute(LINGERING))
        await asyncio.to_thread(wait_until, (backend.workdir / "pid").exists, seconds=30)
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0.001)
        await asyncio.to_thread(wait_until, lambda: is_gone(backend), seconds=30)
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())


def test_a_command_is_killed_after_the_backend_failed_in_mid_call(tmp_path):
    class FailsOnce(Shell):
        def execute(self, command):
            done = super().execute(command)
            if self.calls == 1:
                wait_until((self.workdir / "pid").exists, seconds=30)
                raise RuntimeError("503")
            return done

    backend = FailsOnce(tmp_path)
    with pytest.raises(OutcomeUnknownError, match="503"):
        Sandbox.wrap(backend, max_call_seconds=1).execute(LINGERING)
    wait_until(lambda: is_gone(backend), seconds=30)
