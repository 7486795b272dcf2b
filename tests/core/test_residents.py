"""Resident shells under faults, and what they save."""

import concurrent.futures
import os
import random
import subprocess
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandplug._wire import pools, scripts
from sandplug.testing._kit.streams import CUTS, CuttingStreams, resident_pid, with_own_residents

SOAK = pytest.param(10_000, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])


@pytest.mark.parametrize("faults", [60, SOAK])
def test_no_change_takes_effect_twice_while_streams_are_cut(local, faults, monkeypatch):
    monkeypatch.setattr(pools, "_PAUSE_SECONDS", 0)
    chance = random.Random(7)
    streams = CuttingStreams(local._state.abilities.streams, lambda: chance.choice([None, *CUTS]))
    local.write("edited", "END\n")
    numbers = iter(range(10 * faults))

    def work(_):
        done = []
        while len(streams.cuts) < faults:
            done.append(number := next(numbers))
            if number % 2:
                result = sandbox.execute(f"echo {number} >>log; echo {number}; exit 3")
                assert (result.output, result.exit_code) == (f"{number}\n", 3)
            else:
                assert sandbox.edit("edited", "END", f"{number}\nEND") == 1
        return done

    with with_own_residents(local, streams) as sandbox:
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            done = [number for numbers in pool.map(work, range(2)) for number in numbers]
        landed = local.execute("grep -hv END log edited").output.split()
    assert sorted(map(int, landed)) == sorted(done)
    assert set(streams.cuts) == set(CUTS)


@given(st.text("'\"#\n\\$;a ", max_size=12), st.integers(1, 60))
def test_a_request_that_has_lost_its_start_runs_nothing(text, lost):
    word = scripts.on_one_line(scripts.quote(f"{text}\necho ran;#{text}"))
    line = f"{{ (printf %s {word}) </dev/null; }}\n"

    def output(request):
        script = f"newline='\n'\n{request}"
        return subprocess.run(["sh", "-s"], input=script, text=True, capture_output=True).stdout

    assert output(line) == f"{text}\necho ran;#{text}"
    assert output(line[lost:]) == ""


def test_one_resident_serves_call_after_call(local):
    first = resident_pid(local)
    local.write("file", "text")
    with pytest.raises(FileNotFoundError):
        local.read("missing")
    assert (local.read("file").text, resident_pid(local)) == ("text", first)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_takes_a_resident_of_its_own(local):
    ours = resident_pid(local)
    if not (child := os.fork()):
        try:
            local.write("theirs", resident_pid(local))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert local.read("theirs").text != ours == resident_pid(local)


def test_a_timeout_holds_after_the_client_has_gone(local):
    class Vanishing(CuttingStreams):
        def open_stream(self, argv, *, pty=None):
            stream = self.sound.open_stream(argv, pty=pty)
            read = stream.read

            def read_and_leave(timeout):
                read(timeout)
                stream.close()
                left.set()
                released.wait()  # Until then, this client sends nothing more.
                return b""

            stream.read = read_and_leave
            return stream

    left, released = threading.Event(), threading.Event()
    streams = Vanishing(local._state.abilities.streams, None)
    with (
        with_own_residents(local, streams) as sandbox,
        concurrent.futures.ThreadPoolExecutor(1) as thread,
    ):
        try:
            result = thread.submit(sandbox.execute, "echo $$ >pid; exec sleep 600", timeout=2)
            assert left.wait(60)
            ended = "until [ -s pid ] && ! kill -0 $(cat pid) 2>/dev/null; do sleep 0.1; done"
            assert not local.execute(ended, timeout=60).timed_out
        finally:
            released.set()
        assert result.result().timed_out
