"""Rules for a process's input, its terminal and signals."""

from __future__ import annotations

import hashlib
import random
import signal

import pytest

from ... import ConfigError, Process, Sandbox, UnsupportedError
from .._faulty import FaultySandbox
from .rules import Rules, on_each_loop, sh


class InputRules(Rules, area="input"):
    """Input goes through named pipes in the sandbox, and what a request starts must outlive it."""

    def test_input_arrives_exactly_and_once(self, sb: Sandbox) -> None:
        data = random.Random(0).randbytes(100_000)
        process = sb.spawn("md5sum", stdin=True)
        process.write("é\n")
        with FaultySandbox(sb) as other:
            same = other.process(process.id)
            other.lose_replies()
            same.write(b"\0\x03\x04\r")
        process.write(data)
        process.close_stdin()
        digest = hashlib.md5("é\n".encode() + b"\0\x03\x04\r" + data).hexdigest()
        assert process.read(self.patience, until="\n") == f"{digest}  -\n"
        assert process.wait(self.patience) == 0
        with pytest.raises(BrokenPipeError):
            process.write("late")

    def test_read_gives_each_text_once_and_waits_for_a_prompt(self, sb: Sandbox) -> None:
        process = sb.spawn(
            "printf na; sleep 0.1; printf 'me? '; read x; echo \"hi $x\"", stdin=True
        )
        assert process.read(self.patience, until="name? ") == "name? "
        assert process.read() == process.read(0.1) == ""
        process.write("you\n")
        assert process.read(self.patience, until="never") == "hi you\n"
        assert process.read(None) == ""
        assert sb.process(process.id).read() == "name? hi you\n"

    def test_a_process_without_input_or_terminal_says_so(self, sb: Sandbox) -> None:
        process = sb.spawn("cat; echo end")
        assert process.read(self.patience, until="\n") == "end\n"
        with pytest.raises(ConfigError, match="stdin"):
            process.write("x")
        with pytest.raises(ConfigError, match="pty"):
            process.resize(10, 10)

    def test_a_process_can_trap_signals(self, sb: Sandbox) -> None:
        traps = "trap 'echo int' INT; trap 'exit 5' TERM"
        process = sb.spawn(f"{traps}; echo ready; while :; do sleep 1; done 2>/dev/null")
        assert process.read(self.patience, until="\n") == "ready\n"
        process.send_signal(signal.SIGINT)
        assert process.read(self.patience, until="int\n") == "int\n"
        process.send_signal(15)
        assert process.wait(self.patience) == 5
        process.send_signal(15)

    def test_spawned_processes_are_listed(self, sb: Sandbox) -> None:
        first, second = sb.spawn("echo 'é\n'"), sb.spawn(["echo", "a b"])
        ours = [each for each in sb.processes() if each.id in (first.id, second.id)]
        assert [each.command for each in ours] == ["echo 'é\n'", "echo 'a b'"]

    def test_a_terminal_has_a_size_echoes_and_takes_ctrl_c(self, sb: Sandbox) -> None:
        script = f"[ -t 0 ] && [ -t 2 ] && stty size; read x; stty size; {self.long_sleep}"
        process = self._on_terminal(sb, script, (30, 100))
        assert process.read(self.patience, until="\n") == "30 100\r\n"
        same = sb.process(process.id)
        same.resize(40, 120)
        same.write("typed\r")
        assert process.read(self.patience, until="120\r\n") == "typed\r\n40 120\r\n"

        def interrupt() -> bool:
            """A shell drops the signal if it comes just as a program ends by itself."""
            try:
                same.write("\x03")
            except BrokenPipeError:
                return True
            return False

        self.eventually(interrupt, "Ctrl-C ends the command")
        assert process.wait(self.patience) == 130

    def test_a_terminal_gives_all_output_and_the_exit_code(self, sb: Sandbox) -> None:
        process = self._on_terminal(sb, "cat >got; seq 3000; exit 7", True)
        process.write("line\n")
        process.close_stdin()
        assert "".join(process.stream()).split() == ["line", *map(str, range(1, 3001))]
        assert (process.wait(), sh(sb, "cat got")) == (7, "line\n")

    def test_closing_a_terminal_ends_an_unfinished_line_too(self, sb: Sandbox) -> None:
        process = self._on_terminal(sb, "cat >got", True)
        process.write("half")
        process.close_stdin()
        assert (process.wait(self.patience), sh(sb, "cat got")) == (0, "half")

    @on_each_loop
    async def test_async_input_gives_the_same_results(
        self, sb: Sandbox, event_loop_name: str
    ) -> None:
        process = await sb.aspawn("cat", stdin=True)
        await process.awrite("back\n")
        assert await process.aread(self.patience) == "back\n"
        await process.aclose_stdin()
        assert await process.await_(self.patience) == 0

    def _on_terminal(self, sb: Sandbox, script: str, size: bool | tuple[int, int]) -> Process:
        try:
            return sb.spawn(script, pty=size)
        except UnsupportedError:
            assert not sh(sb, "command -v script; command -v python3; :")
            pytest.skip("neither the provider nor the image can make a terminal")
