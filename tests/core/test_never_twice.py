"""Lost, late and repeated requests, and what the core keeps in the sandbox to survive them."""

import concurrent.futures
import contextlib
import os
import random
import threading
import time

import pytest

from sandplug import OutcomeUnknownError, ProviderError, Sandbox
from sandplug._wire import client
from tests.support.backends import Shell, reply


class Lossy(Shell):
    """Loses three calls in ten, half of them after they ran."""

    def __init__(self, root):
        super().__init__(root)
        self.random = random.Random(7)

    def execute(self, command):
        chance = self.random.random()
        if chance < 0.15:
            raise ConnectionResetError
        done = super().execute(command)
        if chance < 0.3:
            raise ConnectionResetError
        return done


class Recording(Shell):
    def __init__(self, root):
        super().__init__(root)
        self.commands = []

    def execute(self, command):
        self.commands.append(command)
        return super().execute(command)


@pytest.mark.long
@pytest.mark.parametrize("changes", [300, pytest.param(1000, marks=pytest.mark.slow)])
def test_changes_each_take_effect_once_while_calls_are_lost(tmp_path, changes):
    backend = Lossy(tmp_path)
    sandbox = Sandbox.wrap(backend)
    (backend.workdir / "edited").write_text("END\n")

    def change(number):
        try:
            if number % 2:
                result = sandbox.execute(f"echo {number} >>log; echo {number}; exit 3")
                assert (result.output, result.exit_code) == (f"{number}\n", 3)
            else:
                assert sandbox.edit("edited", "END", f"{number}\nEND") == 1
        except OutcomeUnknownError:
            return None
        return number

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        known = set(pool.map(change, range(changes))) - {None}
    effects = [(backend.workdir / name).read_text().split() for name in ("log", "edited")]
    landed = [int(word) for words in effects for word in words if word != "END"]
    assert len(landed) == len(set(landed))
    assert known <= set(landed)
    assert len(known) >= changes * 0.99
    assert sorted(os.listdir(backend.workdir)) == ["edited", "log"]
    assert len(list(backend.tmp.rglob("*"))) < 400


def test_a_copy_that_arrives_after_its_claim_was_cleaned_up_does_nothing(tmp_path):
    backend = Recording(tmp_path)
    with Sandbox.wrap(backend) as sandbox:
        sandbox.write("file", "a")
        sandbox.edit("file", "a", "aa")
        sandbox.execute("echo once >>log")
        sandbox.write("again", "old")
        sandbox.remove("again")
    kept = [path.name for path in backend.tmp.rglob("*") if path.is_file()]
    assert [name.partition(".")[0] for name in kept] == ["floor"]
    (backend.workdir / "again").write_text("new")
    for command in list(backend.commands):
        backend.execute(command)
    contents = {path.name: path.read_text() for path in backend.workdir.iterdir()}
    assert contents == {"file": "aa", "log": "once\n", "again": "new"}


def test_copies_that_arrive_together_run_once(tmp_path):
    class Doubling(Shell):
        def execute(self, command):
            with concurrent.futures.ThreadPoolExecutor() as pool:
                return list(pool.map(super().execute, [command] * 3))[-1]

    sandbox = Sandbox.wrap(Doubling(tmp_path))
    for count in range(1, 11):
        assert sandbox.execute("echo >>log; wc -l <log").output == f"{count}\n"
        assert sandbox.edit("log", "\n", "\n", replace_all=True) == count


def test_a_request_that_arrives_after_its_caller_gave_up_never_starts(tmp_path):
    class Delayed(Recording):
        held = None

        def execute(self, command):
            if not self.held:
                self.held = command
                raise KeyboardInterrupt
            return super().execute(command)

    backend = Delayed(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        Sandbox.wrap(backend).execute("touch late")
    backend.execute(backend.held)
    assert os.listdir(backend.workdir) == []


def test_a_forked_child_gets_results_of_its_own(tmp_path):
    sandbox = Sandbox.wrap(Shell(tmp_path))
    sandbox.execute("true")
    child = os.fork()
    if not child:
        os._exit(sandbox.execute("exit 5").exit_code)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
    assert sandbox.execute("exit 6").exit_code == 6


@pytest.mark.parametrize(("stdin", "error"), [(0, OutcomeUnknownError), (200_000, ProviderError)])
def test_a_transport_that_never_answers_gives_a_typed_error(stdin, error):
    released = threading.Event()

    class Silent:
        id = "silent"

        def execute(self, command):
            released.wait()
            return reply("")

    try:
        with pytest.raises(error, match="came back from the sandbox"):
            Sandbox.wrap(Silent()).execute("true", timeout=0.1, stdin=bytes(stdin))
    finally:
        released.set()


@pytest.mark.parametrize("reached", [False, True])
def test_a_command_waits_out_an_outage_for_as_long_as_its_timeout(tmp_path, monkeypatch, reached):
    monkeypatch.setattr(client, "_PAUSES", (0, 0.01))
    monkeypatch.setattr(client, "_OUTAGE_SECONDS", 0)

    class Down(Shell):
        failures = 50

        def execute(self, command):
            if reached and not self.calls:
                super().execute(command)
            self.failures -= 1
            if self.failures > 0:
                raise ConnectionRefusedError
            return super().execute(command)

    result = Sandbox.wrap(Down(tmp_path)).execute("echo ran >>log; cat log", timeout=600)
    assert result.output == "ran\n"


def test_any_other_error_of_the_backend_is_chained_and_not_repeated():
    class Faulty:
        id, calls = "faulty", 0

        def execute(self, command):
            self.calls += 1
            raise KeyError("region")

    backend = Faulty()
    with pytest.raises(ProviderError, match="KeyError") as failure:
        Sandbox.wrap(backend).ls()
    assert isinstance(failure.value.__cause__, KeyError)
    assert backend.calls == 1


def test_a_command_outlasts_the_transports_limit_for_one_call(tmp_path):
    class Impatient(Shell):
        def execute(self, command):
            began, done = time.monotonic(), super().execute(command)
            if time.monotonic() - began > 1:
                raise TimeoutError
            return done

    backend = Impatient(tmp_path)
    result = Sandbox.wrap(backend, max_call_seconds=1).execute("echo a; sleep 2; echo b")
    assert (result.output, result.exit_code) == ("a\nb\n", 0)
    assert backend.calls > 2


def test_what_is_kept_stays_outside_a_working_directory_that_is_the_temporary_folder(local):
    class InTmp:
        id = "in-tmp"

        def execute(self, command):
            return local.execute(command, cwd="/tmp")

    sandbox = Sandbox.wrap(InTmp())
    assert sandbox.execute("ls -A").output == ""
    assert sandbox.workdir == "/tmp"


def test_a_command_that_clears_the_temporary_folder_still_gives_its_code(tmp_path):
    result = Sandbox.wrap(Shell(tmp_path)).execute('find "$TMPDIR" -mindepth 1 -delete; exit 7')
    assert (result.exit_code, result.truncated) == (7, True)


@pytest.mark.parametrize("after", ["", "; sleep 3"], ids=["finished", "still running"])
def test_a_command_that_deletes_its_own_claim_and_loses_its_reply_runs_once(tmp_path, after):
    class LosesOne(Shell):
        losing = False

        def execute(self, command):
            done, lost, self.losing = super().execute(command), self.losing, False
            if lost:
                raise ConnectionResetError
            return done

    backend = LosesOne(tmp_path)
    sandbox = Sandbox.wrap(backend)
    if after:
        sandbox.execute("true")
    backend.losing = True
    with contextlib.suppress(OutcomeUnknownError):
        sandbox.execute(f'echo >>log; rm -rf "$TMPDIR"/.sandplug{after}')
    assert (backend.workdir / "log").read_text() == "\n"
