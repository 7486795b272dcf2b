"""The fault tests that every emulated provider must pass.

    class TestAcmeFaults(CloudFaults):
        spec = "acme"
        create_route = r"^POST /sandboxes$"
        command_route = r"^POST .*/exec"
        list_route = r"^GET /sandboxes(\\?|$)"
        destroy_route = r"^DELETE /sandboxes/"
        credentials = "ACME_API_KEY"

The subclass needs a fixture `emulator`, of class scope or wider, that is started and activated.
"""

import asyncio
import concurrent.futures
import subprocess
import sys
import time
import uuid

import anyio
import pytest

import sandplug
from sandplug import AuthError, ProviderError, SandboxGoneError, create_sandbox, open_sandbox
from sandplug.testing.emulation import Fault

WRONG_SECRET = "wrong-secret-4f9a"

failures = pytest.mark.parametrize(
    "failure",
    [
        pytest.param({"status": 429}, id="429"),
        pytest.param({"status": 503}, id="503"),
        pytest.param({"status": 500, "after": True}, id="500-after"),
        pytest.param({}, id="dropped"),
        pytest.param({"after": True}, id="dropped-after"),
    ],
)
loops = pytest.mark.parametrize("loop", ["asyncio", "trio"])


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


class CloudFaults:
    """Routes are regular expressions for `Fault.route`.

    Attributes:
        credentials: The variable that holds the secret, which an `AuthError` must name.
        command_route: The request that starts a command.
    """

    spec: str
    create_route: str
    command_route: str
    list_route: str
    destroy_route: str
    credentials: str

    def remove_credentials(self, monkeypatch):
        monkeypatch.delenv(self.credentials)

    def spoil_credentials(self, monkeypatch):
        monkeypatch.setenv(self.credentials, WRONG_SECRET)

    def limit_pages(self, emulator, monkeypatch, size):
        monkeypatch.setattr(emulator, "page_size", size)

    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls, emulator):
        with create_sandbox(cls.spec) as sandbox:
            yield sandbox

    @pytest.fixture(autouse=True)
    def billed(self, emulator, shared):
        """Lists the machines that this test has made and that still run. None may be left."""
        before = emulator.machines.living()

        def billed():
            return [machine for machine in emulator.machines.living() if machine not in before]

        emulator.faults.clear()
        yield billed
        emulator.faults.clear()
        try:
            wait_until(lambda: not billed(), 10)
        finally:
            for machine in billed():
                machine.end()

    @failures
    def test_a_command_runs_once(self, emulator, shared, failure):
        log = uuid.uuid4().hex
        fault = emulator.faults.add(Fault(self.command_route, **failure))
        result = shared.execute(f"echo x >> {log}; echo done; exit 3")
        assert fault.times == 0
        assert (result.output, result.exit_code) == ("done\n", 3)
        assert shared.read_bytes(log) == b"x\n"

    @loops
    def test_an_async_command_runs_once(self, emulator, shared, loop):
        log = uuid.uuid4().hex
        fault = emulator.faults.add(Fault(self.command_route, after=True))
        result = anyio.run(shared.aexecute, f"echo x >> {log}; echo done", backend=loop)
        assert (fault.times, result.output) == (0, "done\n")
        assert shared.read_bytes(log) == b"x\n"

    @failures
    def test_a_create_makes_one_sandbox(self, emulator, billed, failure):
        fault = emulator.faults.add(Fault(self.create_route, **failure))
        with create_sandbox(self.spec) as sandbox:
            assert fault.times == 0
            assert len(billed()) == 1
            assert sandbox.execute("echo hi").output == "hi\n"

    def test_a_create_that_is_refused_too_late_leaves_nothing(self, emulator, billed):
        emulator.faults.add(Fault(self.create_route, status=400, after=True))
        with pytest.raises(sandplug.SandboxError):
            open_sandbox(self.spec)
        assert not billed()

    def test_a_refused_create_is_not_retryable(self, emulator):
        emulator.faults.add(Fault(self.create_route, status=400, times=99))
        with pytest.raises((ProviderError, sandplug.ConfigError)) as caught:
            open_sandbox(self.spec)
        assert not getattr(caught.value, "retryable", False)
        assert emulator.faults.count(self.create_route) == 1

    @loops
    def test_a_cancelled_create_leaves_nothing(self, emulator, billed, loop):
        fault = emulator.faults.add(Fault(self.create_route, delay=0.5, fails=False))

        async def enter():
            async with create_sandbox(self.spec):
                pytest.fail("the create was not cancelled")

        async def main():
            async with anyio.create_task_group() as group:
                group.start_soon(enter)
                while fault.times:
                    await anyio.sleep(0.01)
                group.cancel_scope.cancel()

        anyio.run(main, backend=loop)
        assert emulator.faults.count(self.destroy_route)
        assert not billed()

    @failures
    def test_a_destroy_gets_through(self, emulator, billed, failure):
        with create_sandbox(self.spec):
            fault = emulator.faults.add(Fault(self.destroy_route, **failure))
        assert fault.times == 0
        assert not billed()

    def test_expiry_in_mid_command_is_reported(self, billed):
        with concurrent.futures.ThreadPoolExecutor() as pool, create_sandbox(self.spec) as sandbox:
            (machine,) = billed()
            running = pool.submit(sandbox.execute, "touch /tmp/began; sleep 600")
            wait_until(lambda: machine.sandbox.execute("test -e /tmp/began").exit_code == 0)
            machine.end()
            with pytest.raises(SandboxGoneError):
                running.result(120)
            with pytest.raises(SandboxGoneError):
                sandbox.ls()
            with pytest.raises(SandboxGoneError):
                open_sandbox(sandbox.uri)

    def test_a_listing_has_every_page(self, emulator, shared, monkeypatch):
        self.limit_pages(emulator, monkeypatch, 2)
        with create_sandbox(self.spec) as second, create_sandbox(self.spec) as third:
            wanted = sorted([shared.id, second.id, third.id])

            def listed():
                emulator.faults.clear()
                found = [info.id for info in sandplug.list_sandboxes(self.spec)]
                return sorted(each for each in found if each in wanted)

            wait_until(lambda: listed() == wanted)  # Listings may lag.
            assert emulator.faults.count(self.list_route) >= 2

    def test_missing_credentials_are_named(self, monkeypatch):
        self.remove_credentials(monkeypatch)
        with pytest.raises(AuthError, match=self.credentials):
            open_sandbox(self.spec)

    def test_wrong_credentials_are_named_and_not_shown(self, shared, monkeypatch):
        self.spoil_credentials(monkeypatch)
        for spec in (self.spec, shared.uri):
            with pytest.raises(AuthError, match=self.credentials) as caught:
                open_sandbox(spec)
            assert WRONG_SECRET not in str(caught.value)

    @pytest.mark.filterwarnings("error::UserWarning")
    def test_sync_calls_work_inside_a_running_loop(self):
        async def main():
            with create_sandbox(self.spec) as sandbox:
                with create_sandbox(sandbox.uri) as again:
                    again.write("note", "hi")
                sandplug.list_sandboxes(self.spec)
                return sandbox.execute("cat note").output

        assert asyncio.run(main()) == "hi"

    def test_a_program_that_never_closes_leaves_nothing(self, emulator, billed):
        program = f"import sandplug; print(sandplug.open_sandbox({self.spec!r}).execute('id'))"
        done = subprocess.run(
            [sys.executable, "-c", program], env=emulator.environment(), capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode()
        assert b"uid=" in done.stdout
        assert not billed()
