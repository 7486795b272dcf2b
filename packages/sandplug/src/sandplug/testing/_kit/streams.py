"""Rules for `open_stream`, and for the resident shells that the core keeps on it."""

from __future__ import annotations

import concurrent.futures
import contextlib
import copy
import dataclasses
import random
import string
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence

import pytest

from ... import Sandbox
from ..._concurrency.drivers import drive
from ..._provider.abilities import Stream, SupportsStreams
from ..._wire import pools
from ..._wire.envelope import Call
from .rules import Rules, assert_same, first_program, sh
from .subject import Subject

CUTS = ("request", "command", "reply")
_CLIENT = """
import sys, sandplug
from sandplug.testing._kit.streams import resident_pid
print(resident_pid(sandplug.open_sandbox(sys.argv[1])), flush=True)
sys.stdin.read()
"""


class CuttingStreams:
    """A provider's streams, each of which breaks where `choose` says when it is next written to."""

    def __init__(self, sound: SupportsStreams, choose: Callable[[], str | None]) -> None:
        self.sound, self.choose, self.cuts = sound, choose, list[str]()

    def open_stream(self, argv: Sequence[str], *, pty: tuple[int, int] | None = None) -> Stream:
        return _CutStream(self.sound.open_stream(argv, pty=pty), self)


class _CutStream(Stream):
    def __init__(self, sound: Stream, owner: CuttingStreams) -> None:
        self._sound, self._owner = sound, owner
        self._cut: str | None = None

    def write(self, data: bytes) -> None:
        self._cut = self._owner.choose()
        self._sound.write(data[:-60] if self._cut == "request" else data)

    def read(self, timeout: float | None) -> bytes:
        # The first byte says that the request has begun, and its reply starts with "<".
        data = b"" if self._cut == "request" else self._sound.read(timeout)
        if self._cut and (self._cut != "reply" or b"<" in data):
            self._owner.cuts.append(self._cut)
            self._sound.close()
            raise ConnectionResetError(f"the stream was cut in the middle of a {self._cut}")
        return data

    def close(self) -> None:
        self._sound.close()


def with_own_residents(sb: Sandbox, streams: SupportsStreams | None = None) -> Sandbox:
    """A second handle, on which commands too go through resident shells."""
    state = copy.copy(sb._state)
    if not state.residents:
        pytest.skip("the provider does not declare fast_streams")
    streams = streams or state.abilities.streams
    state.abilities = dataclasses.replace(state.abilities, jobs=None, streams=streams)
    state.use_streams()
    return Sandbox(state, sb._subject)


def resident_pid(sb: Sandbox) -> str:
    answer = drive(sb._blocking.call(Call("base.sh", ("eval", "echo $resident $$"))))
    is_resident, _, pid = answer.check(".")[0].decode().strip().partition(" ")
    assert is_resident == "1", "the call did not reach a resident shell: does open_stream fail?"
    return pid


def _streams(sb: Sandbox) -> SupportsStreams:
    if not sb._state.abilities.streams:
        pytest.skip("the provider has no open_stream")
    return sb._state.abilities.streams


class StreamRules(Rules, area="streams"):
    """A stream carries bytes unchanged, and ends its process's input when it closes."""

    @pytest.fixture
    def own(self, sb: Sandbox) -> Iterator[Sandbox]:
        with with_own_residents(sb) as handle:
            yield handle

    def test_a_stream_carries_any_bytes_and_no_standard_error(self, sb: Sandbox) -> None:
        data = bytes(range(256)) + random.Random(0).randbytes(20_000) + b"\n"
        argv = ["/bin/sh", "-c", f"echo noise >&2; head -c {len(data)}"]
        with contextlib.closing(_streams(sb).open_stream(argv)) as stream:
            with pytest.raises(TimeoutError):
                stream.read(0.1)
            stream.write(data)
            assert_same(b"".join(iter(lambda: stream.read(self.patience), b"")), data)

    def test_closing_a_stream_ends_its_process(self, sb: Sandbox) -> None:
        stream = _streams(sb).open_stream(["/bin/sh", "-c", "echo $$; exec cat"])
        with contextlib.closing(stream):
            pid = stream.read(self.patience).decode().strip()
        self.assert_ended(sb, pid)

    @pytest.mark.parametrize("cut", CUTS)
    def test_a_command_whose_stream_is_cut_runs_once(self, sb: Sandbox, cut: str) -> None:
        """What a stream's process has detached with setsid must outlive the stream."""
        orders = [None, cut]
        streams = CuttingStreams(_streams(sb), lambda: orders.pop(0) if orders else None)
        with with_own_residents(sb, streams) as own:
            own.write("log", "")
            result = own.execute("echo ran >>log; sleep 0.2; cat log; exit 3")
        assert (result.output, result.exit_code, streams.cuts) == ("ran\n", 3, [cut])
        assert sb.read_bytes("log") == b"ran\n"

    def test_keystrokes_arrive_once_and_in_order_although_streams_are_cut(
        self, sb: Sandbox
    ) -> None:
        first_program(sb, "python3")  # The provider's own terminal would end with its stream.
        chance = random.Random(0)
        streams = CuttingStreams(_streams(sb), lambda: chance.choice([*[None] * 6, "command"]))
        keys = string.ascii_lowercase
        with with_own_residents(sb, streams) as own:
            process = own.spawn('echo ready; read -r line; echo "[$line]"', pty=True)
            assert process.read(self.patience, until="\n") == "ready\r\n"
            for key in keys:
                process.write(key)
                assert process.read(self.patience) == key
            process.write("\n")
            assert process.read(self.patience, until="never") == f"\r\n[{keys}]\r\n"
            with pytest.raises(BrokenPipeError):
                process.write("late")

    def test_calls_go_on_when_a_resident_is_killed(self, own: Sandbox) -> None:
        own.write("file", "a")
        result = own.execute(f"echo ran >>log; kill -9 {resident_pid(own)}; cat log")
        assert (result.output, own.edit("file", "a", "aa")) == ("ran\n", 1)
        assert own.read_bytes("file") == b"aa"

    def test_a_command_cannot_reach_a_resident_by_its_descriptors(self, own: Sandbox) -> None:
        pid = resident_pid(own)
        meddle = (
            "for n in 3 4 5 6 7 8 9; do { true >&$n; } 2>/dev/null && echo open $n; done\n"
            f"for fd in /proc/{pid}/fd/*; do\n"
            '  [ -p "$fd" ] || continue\n'
            '  printf "junk \'" >"$fd"; head -c 1 "$fd" >/dev/null &\n'
            "done 2>/dev/null; echo done"
        )
        assert own.execute(meddle).output == "done\n"
        text = "'; touch hit\n# \"\ntouch hit\n"
        own.write("file", text)
        assert own.read("file").text == text
        assert [entry.path for entry in own.ls()] == [f"{own.workdir}/file"]

    def test_60_calls_at_once_each_get_their_own_result(self, own: Sandbox) -> None:
        def round_trip(number: int) -> bytes:
            own.write(str(number), str(number))
            return own.read_bytes(str(number))

        with concurrent.futures.ThreadPoolExecutor(60) as pool:
            assert list(pool.map(round_trip, range(60))) == [b"%d" % n for n in range(60)]

    def test_no_resident_is_left_after_close_or_idleness(
        self, sb: Sandbox, own: Sandbox, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        with with_own_residents(sb) as closed:
            pid = resident_pid(closed)
        self.assert_ended(sb, pid)
        monkeypatch.setattr(pools, "IDLE_SECONDS", 0.2)
        self.assert_ended(sb, resident_pid(own))
        assert own.ls() == []

    def test_no_resident_outlives_a_killed_client(self, subject: Subject, own: Sandbox) -> None:
        subject.needs("attach")
        argv = [sys.executable, "-c", _CLIENT, subject.shared.uri]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            try:
                assert client.stdout
                pid = client.stdout.readline().decode().strip()
                assert sh(own, f"kill -0 {pid} && echo alive") == "alive\n"
            finally:
                client.kill()
        self.assert_ended(own, pid)
