"""Rules for `execute` and `run`."""

from __future__ import annotations

import contextlib
import os
import random
import re
from collections.abc import Iterator

import pytest

from ... import CommandError, ConfigError, OutputLimitError, Sandbox, SandboxBackendProtocol
from .rules import ODD_NAMES, Rules, assert_same, plant, quoted, sh


@contextlib.contextmanager
def _typed_ahead(data: bytes) -> Iterator[None]:
    """Make `data` this process's standard input."""
    saved = os.dup(0)
    reader, writer = os.pipe()
    os.write(writer, data)
    os.close(writer)
    os.dup2(reader, 0)
    try:
        yield
    finally:
        os.dup2(saved, 0)
        os.close(saved)
        os.close(reader)


class CommandRules(Rules, area="commands"):
    """Look at Connection.run: it must hand Request.command to a POSIX shell unchanged, wait for
    its end and return all that it printed. If you implement SupportsJobs, look there first."""

    def test_a_command_gives_its_output_and_code_0(self, sb: Sandbox) -> None:
        result = sb.execute("echo hello")
        assert (result.output, result.exit_code) == ("hello\n", 0)
        assert not result.truncated and not result.timed_out and result.duration > 0

    def test_a_sandbox_is_a_backend_with_an_id(self, sb: Sandbox) -> None:
        """Set Connection.id to a text that is not empty."""
        assert isinstance(sb, SandboxBackendProtocol)
        assert isinstance(sb.id, str) and sb.id and sb.id in repr(sb)

    def test_an_empty_command_succeeds_in_silence(self, sb: Sandbox) -> None:
        assert sh(sb, "") == ""

    def test_a_failure_is_a_result_with_its_exit_code(self, sb: Sandbox) -> None:
        result = sb.execute("echo before; exit 3")
        assert (result.output, result.exit_code) == ("before\n", 3)
        assert sb.execute("exit 255").exit_code == 255

    def test_exit_124_is_not_a_timeout(self, sb: Sandbox) -> None:
        result = sb.execute("exit 124")
        assert (result.exit_code, result.timed_out) == (124, False)

    def test_signal_n_gives_128_plus_n(self, sb: Sandbox) -> None:
        result = sb.execute("kill -9 $$")
        assert (result.exit_code, result.timed_out, result.output) == (137, False, "")
        assert sb.execute("kill -TERM $$").exit_code == 143

    def test_an_unknown_program_gives_127(self, sb: Sandbox) -> None:
        result = sb.execute("no-such-program")
        assert result.exit_code == 127 and "no-such-program" in result.output
        assert sb.run(["no-such-program"]).exit_code == 127

    def test_a_file_that_is_not_executable_gives_126(self, sb: Sandbox) -> None:
        assert sb.execute("echo : >plain; ./plain").exit_code == 126

    def test_a_syntax_error_is_a_result(self, sb: Sandbox) -> None:
        result = sb.execute("echo 'unclosed; }; fi")
        assert result.exit_code == 2 and result.output

    def test_a_command_may_end_in_a_comment(self, sb: Sandbox) -> None:
        assert sh(sb, "echo one\necho two # it's the end }") == "one\ntwo\n"

    def test_a_command_may_start_with_a_dash(self, sb: Sandbox) -> None:
        assert sh(sb, "-x 2>/dev/null; echo next") == "next\n"

    def test_quotes_and_backslashes_reach_the_shell_unchanged(self, sb: Sandbox) -> None:
        text = 'it\'s "$HOME" `id` \\n \\\\ %s !! é\t{a,b} ${X} \r'
        assert sh(sb, f"printf %s {quoted(text)}") == text

    def test_commands_run_in_bash_where_the_image_has_it(self, sb: Sandbox) -> None:
        output = sh(sb, 'command -v bash >/dev/null && printf has; echo "-${BASH_VERSION:+runs}"')
        assert output in ("has-runs\n", "-\n")

    def test_each_command_has_a_new_shell(self, sb: Sandbox) -> None:
        """Start a shell for each request. One that lives on keeps the last command's state."""
        sh(sb, "export LEFT_OVER=1; cd /; set -e")
        assert sh(sb, 'false; echo "${LEFT_OVER-unset} $PWD"') == f"unset {sb.workdir}\n"

    def test_files_last_from_one_command_to_the_next(self, sb: Sandbox) -> None:
        """Every request must reach the same machine."""
        sh(sb, "echo kept >note")
        assert sh(sb, "cat note") == "kept\n"

    def test_a_command_runs_once(self, sb: Sandbox) -> None:
        """Something sends requests again. With Limits.reliable or SupportsJobs, nothing may."""
        sh(sb, "echo x >>log")
        assert sb.read_bytes("log") == b"x\n"

    def test_a_command_may_replace_its_shell_or_close_its_streams(self, sb: Sandbox) -> None:
        assert sh(sb, "exec echo replaced") == "replaced\n"
        assert sb.execute("exec <&- >&- 2>&-; exit 7").exit_code == 7

    def test_a_pipeline_ends_quietly_when_its_reader_does(self, sb: Sandbox) -> None:
        """SIGPIPE is ignored in the process that starts commands, and they inherit that."""
        assert sh(sb, "yes | head -n 1") == "y\n"

    def test_a_here_document_of_200_kb_runs(self, sb: Sandbox) -> None:
        """Limits.command_bytes may be more than the service takes."""
        body = "a line with 'quotes' and $signs.\n" * 6200
        assert int(sh(sb, f"wc -c <<'END'\n{body}END\n")) == len(body)

    def test_a_here_document_needs_no_final_newline(self, sb: Sandbox) -> None:
        assert sh(sb, "cat <<'END'\nbody\nEND") == "body\n"

    def test_commands_start_in_the_working_directory(self, sb: Sandbox) -> None:
        assert sh(sb, "pwd; ls -A") == f"{sb.workdir}\n"

    def test_cwd_is_absolute_or_starts_at_the_working_directory(self, sb: Sandbox) -> None:
        plant(sb, {"-a b/note": "here"})
        assert sb.execute("cat note", cwd="-a b").output == "here"
        assert sb.execute("pwd", cwd="/").output == "/\n"

    def test_a_bad_cwd_raises_and_runs_nothing(self, sb: Sandbox) -> None:
        plant(sb, {"file": ""})
        command = f"touch {quoted(sb.workdir)}/ran"
        with pytest.raises(FileNotFoundError, match="missing"):
            sb.execute(command, cwd="missing")
        with pytest.raises(NotADirectoryError, match="file"):
            sb.execute(command, cwd="file")
        assert sh(sb, "ls") == "file\n"

    def test_env_values_are_data(self, sb: Sandbox) -> None:
        value = "".join(ODD_NAMES) + "\n"
        result = sb.execute('printf %s "$VALUE${EMPTY-unset}"', env={"VALUE": value, "EMPTY": ""})
        assert result.output == value

    def test_env_lasts_for_one_command(self, sb: Sandbox) -> None:
        assert sb.execute("echo $ONCE", env={"ONCE": "1"}).output == "1\n"
        assert sh(sb, 'echo "${ONCE-unset}"') == "unset\n"

    def test_env_may_replace_path_and_use_any_name(self, sb: Sandbox) -> None:
        env = dict.fromkeys(("PATH", "TMPDIR", "job", "state", "token", "code"), "/nowhere")
        result = sb.execute("echo " + " ".join(f"${name}" for name in env), env=env)
        assert (result.output.split(), result.exit_code) == ([*env.values()], 0)

    def test_stdin_is_at_its_end_unless_given(self, sb: Sandbox) -> None:
        """Give commands /dev/null or an empty pipe, never the caller's standard input."""
        with _typed_ahead(b"for the caller"):
            result = sb.execute("cat", timeout=self.patience)
            unread = os.read(0, 100)
        assert (result.output, result.exit_code, unread) == ("", 0, b"for the caller")

    def test_commands_have_no_terminal(self, sb: Sandbox) -> None:
        """Ask the service for pipes. On a terminal, programs page, colour and prompt."""
        assert sh(sb, "for n in 0 1 2; do [ -t $n ] && echo terminal $n; done; :") == ""

    def test_stdin_takes_text(self, sb: Sandbox) -> None:
        assert sb.execute("cat", stdin="é\r\nno newline").output == "é\r\nno newline"

    def test_stdin_takes_any_bytes(self, sb: Sandbox) -> None:
        """If Limits.stdin_bytes is above 0, Request.stdin must arrive whole and then end."""
        data = random.Random(1).randbytes(150_000)
        assert_same(sb.run(["cat"], stdin=data).stdout, data)

    def test_stdin_need_not_be_read(self, sb: Sandbox) -> None:
        result = sb.execute("echo done", stdin=b"x" * 100_000)
        assert (result.output, result.exit_code) == ("done\n", 0)

    def test_run_keeps_the_streams_apart(self, sb: Sandbox) -> None:
        result = sb.run("echo out; echo err >&2; exit 5")
        assert (result.stdout, result.stderr, result.exit_code) == (b"out\n", b"err\n", 5)

    def test_run_gives_exact_bytes(self, sb: Sandbox) -> None:
        """If the service changes bytes on the way, Limits.exact must be false."""
        every = "".join(f"\\{byte:03o}" for byte in range(256))
        result = sb.run(f"printf '{every}'; printf '{every}' >&2")
        assert result.stdout == result.stderr == bytes(range(256))

    def test_an_argument_list_is_never_shell_code(self, sb: Sandbox) -> None:
        words = [*ODD_NAMES, "", "~", "$HOME"]
        output = sb.run(["printf", "%s\\0", *words]).stdout
        assert output.decode().split("\0")[:-1] == words

    def test_check_raises_with_the_result(self, sb: Sandbox) -> None:
        with pytest.raises(CommandError, match="code 4.*broke") as caught:
            sb.run("echo so far; echo broke >&2; exit 4", check=True)
        assert caught.value.result.stdout == b"so far\n"

    def test_bad_arguments_are_refused_before_anything_runs(self, sb: Sandbox) -> None:
        for attempt in (
            lambda: sb.execute("touch ran\0"),
            lambda: sb.execute("touch ran", timeout=-1),
            lambda: sb.execute("touch ran", env={"A;B": "1"}),
            lambda: sb.execute("touch ran", env={"A": "\0"}),
            lambda: sb.execute("touch ran", max_output=0),
            lambda: sb.run([]),
        ):
            with pytest.raises(ConfigError):
                attempt()
        assert sh(sb, "ls") == ""


class OutputRules(Rules, area="output"):
    """Look at what Connection.run returns, and at Limits: a reply of Limits.reply_bytes must
    arrive whole. If you implement SupportsJobs, pass on each byte as it comes."""

    def test_both_streams_come_in_the_order_written(self, sb: Sandbox) -> None:
        """With SupportsJobs, both streams must share one pipe when Job.on_stderr is None."""
        assert sh(sb, "echo 1; echo 2 >&2; echo 3") == "1\n2\n3\n"

    def test_writing_to_dev_stderr_loses_nothing(self, sb: Sandbox) -> None:
        """The streams must be pipes that the sandbox's user may open, not files or sockets."""
        assert sh(sb, "echo 1; echo 2 >/dev/stderr; echo 3 >/dev/stdout") == "1\n2\n3\n"

    def test_white_space_is_neither_added_nor_stripped(self, sb: Sandbox) -> None:
        assert sh(sb, r"printf '\n  x \n\n '") == "\n  x \n\n "

    def test_line_endings_are_unchanged(self, sb: Sandbox) -> None:
        assert sh(sb, r"printf 'a\r\nb\rc'") == "a\r\nb\rc"

    def test_bad_bytes_become_the_replacement_character(self, sb: Sandbox) -> None:
        assert sh(sb, r"printf 'ok \377'") == "ok \ufffd"

    def test_control_characters_and_any_script_come_back(self, sb: Sandbox) -> None:
        assert sh(sb, r"printf 'a\000b\033[1m\004'; echo é日本😀") == "a\0b\x1b[1m\x04é日本😀\n"

    def test_long_output_arrives_whole(self, sb: Sandbox) -> None:
        result = sb.execute("seq 40000")
        assert_same(result.output, "".join(f"{number}\n" for number in range(1, 40001)))
        assert not result.truncated

    def test_output_of_exactly_the_cap_is_not_truncated(self, sb: Sandbox) -> None:
        result = sb.execute("yes | head -c 1000", max_output=1000)
        assert (result.output, result.truncated) == ("y\n" * 500, False)

    def test_one_byte_over_the_cap_is_truncated(self, sb: Sandbox) -> None:
        result = sb.execute("yes | head -c 1001", max_output=1000)
        assert result.truncated and len(result.output) <= 1000

    def test_a_flood_keeps_its_true_start_end_and_exit_code(self, sb: Sandbox) -> None:
        flood = "head -c 20000000 /dev/zero"
        result = sb.execute(f"echo start; {flood}; echo summary; exit 9", max_output=2000)
        assert result.output.startswith("start\n") and result.output.endswith("summary\n")
        assert result.truncated and result.exit_code == 9 and len(result.output) <= 2000

    def test_the_marker_counts_the_bytes_left_out(self, sb: Sandbox) -> None:
        output = sb.execute("yes | head -c 50000", max_output=500).output
        start, omitted, end = re.split(r"\n\[\.\.\. (\d+) bytes omitted \.\.\.\]\n", output)
        assert len(start) + int(omitted) + len(end) == 50000

    def test_truncation_splits_no_character(self, sb: Sandbox) -> None:
        result = sb.execute(f"printf %s {'日😀' * 500}", max_output=301)
        assert result.truncated and "\ufffd" not in result.output

    def test_run_is_complete_or_raises(self, sb: Sandbox) -> None:
        assert len(sb.run("yes | head -c 1000", max_output=1000).stdout) == 1000
        with pytest.raises(OutputLimitError):
            sb.run("yes | head -c 1000; echo >&2", max_output=1000)

    def test_run_stops_a_command_that_prints_for_ever(self, sb: Sandbox) -> None:
        with pytest.raises(OutputLimitError):
            sb.run("echo $$ >pid; exec yes", max_output=10_000, timeout=self.patience * 2)
        self.assert_ended(sb, sh(sb, "cat pid").strip())

    def test_on_output_gets_text_while_the_command_runs(self, sb: Sandbox) -> None:
        """Output is held back until the command ends, or a second request waits for the first."""
        pieces: list[str] = []

        def answer(text: str) -> None:
            pieces.append(text)
            sb.write("go", "")

        result = sb.execute(f"echo one; {self.until('[ -e go ]')}; echo two", on_output=answer)
        assert "".join(pieces) == result.output == "one\ntwo\n"

    def test_on_output_gets_all_the_text_beyond_the_cap(self, sb: Sandbox) -> None:
        pieces: list[str] = []
        result = sb.execute("yes 日本 | head -n 12000", max_output=100, on_output=pieces.append)
        assert_same("".join(pieces), "日本\n" * 12000)
        assert result.truncated
