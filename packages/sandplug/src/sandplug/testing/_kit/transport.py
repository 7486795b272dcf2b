"""Rules for the line to the sandbox: its declared limits, and messages that get lost."""

from __future__ import annotations

import random
from collections.abc import Iterator
from pathlib import Path

import pytest

from ... import OutcomeUnknownError, ProviderError, Sandbox, SandboxGoneError
from ...provider import Request
from .._faulty import FaultySandbox
from .rules import Rules, assert_same, names, on_each_loop, plant, sh

_MOST_BYTES = 4 * 2**20


def _first_request_errors(sb: Sandbox) -> tuple[type[Exception], ...]:
    """With little room a command is sent ahead in pieces, and is then known not to have run."""
    is_tight = sb._state.command_bytes < 32 * 1024
    return (OutcomeUnknownError, ProviderError) if is_tight else (OutcomeUnknownError,)


class TransportRules(Rules, area="transport"):
    """These call Connection.run directly. It must carry all that Connection.limits declares."""

    def send(self, sb: Sandbox, command: str, stdin: bytes = b"") -> bytes:
        request = Request(command=command, timeout=self.patience, stdin=stdin)
        output = sb._state.connection.run(request).output
        return output.encode(errors="replace") if isinstance(output, str) else output

    def test_a_request_that_fails_still_gives_its_output(self, sb: Sandbox) -> None:
        """An exit code above 0 is no error of the provider's. Return the output all the same."""
        assert b"42" in self.send(sb, "echo $((6 * 7)); exit 1")

    def test_the_longest_declared_command_runs(self, sb: Sandbox) -> None:
        """Lower Limits.command_bytes, leaving room for whatever you put round the command."""
        command = "; echo $((6 * 7))".rjust(sb._state.command_bytes - 2, "x")
        assert b"42" in self.send(sb, f": {command}")

    def test_the_longest_declared_reply_arrives_whole(self, sb: Sandbox) -> None:
        """Lower Limits.reply_bytes to what the service returns without clipping."""
        lines = min(sb._state.window, _MOST_BYTES) // 77
        output = self.send(sb, f"yes {'x' * 76} | head -n {lines}")
        arrived = output.count(b"x" * 76)
        assert arrived == lines

    def test_declared_stdin_and_exact_bytes_hold(self, sb: Sandbox) -> None:
        """Declare Limits.stdin_bytes and Limits.exact only if each byte passes unchanged."""
        limits = sb._state.limits
        data = random.Random(4).randbytes(min(limits.stdin_bytes, _MOST_BYTES))
        if not (data or limits.exact):
            pytest.skip("the provider declares neither stdin nor exact bytes")
        if data:
            assert b"%d" % len(data) in self.send(sb, "wc -c", data).split()
        if limits.exact:
            assert self.send(sb, r"printf ' \000\377\r\n\n'") == b" \0\xff\r\n\n"


class LossRules(Rules, area="losses"):
    """The core sends a request again and finds the first one's claim in $TMPDIR. That folder must
    be writable and the same for every request, and Connection.run must never cache a reply."""

    @pytest.fixture
    def flaky(self, sb: Sandbox) -> Iterator[FaultySandbox]:
        with FaultySandbox(sb) as flaky:
            yield flaky

    def assert_runs_once(self, flaky: FaultySandbox) -> None:
        result = flaky.execute("echo x >>log; cat log; exit 3")
        assert (result.output, result.exit_code) == ("x\n", 3)
        assert flaky.faults and flaky.read_bytes("log") == b"x\n"

    def test_a_command_whose_request_is_lost_runs_once(self, flaky: FaultySandbox) -> None:
        flaky.lose_requests(2)
        self.assert_runs_once(flaky)

    def test_a_command_whose_reply_is_lost_runs_once(self, flaky: FaultySandbox) -> None:
        flaky.lose_replies(2)
        self.assert_runs_once(flaky)

    def test_a_command_whose_request_arrives_twice_runs_once(self, flaky: FaultySandbox) -> None:
        flaky.repeat_requests()
        self.assert_runs_once(flaky)

    def test_a_clipped_reply_never_passes_as_a_result(self, flaky: FaultySandbox) -> None:
        flaky.clip_replies()
        self.assert_runs_once(flaky)
        flaky.clip_replies()
        assert names(flaky, flaky.ls()) == ["log"]

    def test_the_same_command_given_twice_runs_twice(self, flaky: FaultySandbox) -> None:
        flaky.lose_replies()
        assert [sh(flaky, "echo x >>log; cat log") for _ in range(2)] == ["x\n", "x\nx\n"]

    @on_each_loop
    async def test_an_async_command_whose_reply_is_lost_runs_once(
        self, flaky: FaultySandbox, event_loop_name: str
    ) -> None:
        flaky.lose_replies()
        assert (await flaky.aexecute("echo x >>log; cat log")).output == "x\n"
        assert flaky.faults == 1 and await flaky.aread_bytes("log") == b"x\n"

    def test_an_edit_whose_reply_is_lost_lands_once(self, flaky: FaultySandbox) -> None:
        flaky.write("f", "x")
        flaky.lose_replies()
        assert flaky.edit("f", "x", "xx") == 1
        assert flaky.read_bytes("f") == b"xx"

    def test_mkdir_and_remove_succeed_after_a_lost_reply(self, flaky: FaultySandbox) -> None:
        for change, expected in ((flaky.mkdir, ["dir"]), (flaky.remove, [])):
            flaky.lose_replies()
            change("dir")
            assert names(flaky, flaky.ls()) == expected

    def test_an_error_survives_a_lost_reply(self, flaky: FaultySandbox) -> None:
        flaky.lose_replies()
        with pytest.raises(FileNotFoundError, match="absent"):
            flaky.remove("absent")

    def test_a_process_whose_reply_is_lost_starts_once(self, flaky: FaultySandbox) -> None:
        flaky.lose_replies()
        assert flaky.spawn("echo x >>log").wait(self.patience) == 0
        assert flaky.read_bytes("log") == b"x\n"

    def test_a_transfer_survives_random_losses(self, sb: Sandbox, tmp_path: Path) -> None:
        data = random.Random(5).randbytes(200_000)
        (tmp_path / "up").write_bytes(data)
        with FaultySandbox(sb, loss=0.3, seed=1) as flaky:
            flaky.upload(tmp_path / "up", "f")
            flaky.download("f", tmp_path / "down")
        assert flaky.faults
        assert_same((tmp_path / "down").read_bytes(), data)

    def test_commands_run_once_each_under_random_losses(self, sb: Sandbox) -> None:
        with FaultySandbox(sb, loss=0.3, seed=3) as flaky:
            counts = [int(sh(flaky, "echo >>log; wc -l <log")) for _ in range(6)]
        assert flaky.faults and counts == [1, 2, 3, 4, 5, 6]

    def test_a_result_that_cannot_be_had_is_an_unknown_outcome(
        self, sb: Sandbox, flaky: FaultySandbox
    ) -> None:
        flaky.lose_replies()
        flaky.fail(ProviderError("The service is down."))
        with pytest.raises(_first_request_errors(sb)) as caught:
            flaky.execute("echo x >>log")
        ran = "x\n" if caught.type is OutcomeUnknownError else ""
        assert sh(sb, "touch log; cat log") == ran

    def test_a_line_that_never_answers_gives_a_typed_error(self, sb: Sandbox) -> None:
        with FaultySandbox(sb, latency=0.1) as silent, self.promptly():
            silent.stall(1000)
            with pytest.raises(_first_request_errors(sb)):
                silent.execute("touch ran", timeout=0.1)

    def test_a_failed_search_is_never_an_empty_result(self, flaky: FaultySandbox) -> None:
        plant(flaky, {"f": "x"})
        flaky.fail(SandboxGoneError("It has expired."), 3)
        for attempt in (flaky.ls, flaky.glob, flaky.grep):
            with pytest.raises(SandboxGoneError):
                attempt(".")

    def test_claims_stay_out_of_the_working_directory(self, flaky: FaultySandbox) -> None:
        flaky.lose_replies()
        assert sh(flaky, "ls -A") == ""
