"""Rules for timeouts, background jobs and `spawn`."""

from __future__ import annotations

import dataclasses

import pytest

from ... import Sandbox
from .._faulty import FaultySandbox
from .rules import Rules, first_program, plant, running, sh


def pids_in(output: str) -> list[str]:
    return [word for word in output.split() if word.isdigit()]


class TimeoutRules(Rules, area="timeouts"):
    """The core finds a command's processes through /proc and kills them from inside the sandbox,
    so all requests must run as one user and see the same processes. If you implement
    SupportsJobs, killing them is your task."""

    def test_a_timeout_keeps_the_output_so_far(self, sb: Sandbox) -> None:
        result = self.time_out(sb, f"echo progress >&2; printf ready; {self.long_sleep}")
        assert result.output == "progress\nready"

    def test_a_timeout_kills_the_command_and_its_children(self, sb: Sandbox) -> None:
        result = self.time_out(sb, f"{self.long_sleep} & echo ready $$ $!; wait")
        self.assert_ended(sb, *pids_in(result.output))

    def test_a_timeout_kills_a_command_that_ignores_term(self, sb: Sandbox) -> None:
        command = f"trap '' TERM INT HUP; {self.long_sleep} & echo ready $$ $!; wait"
        self.assert_ended(sb, *pids_in(self.time_out(sb, command).output))

    def test_a_timeout_kills_an_orphan_in_a_session_of_its_own(self, sb: Sandbox) -> None:
        first_program(sb, "setsid")
        orphan = f"(setsid sh -c 'echo ready $$; exec {self.long_sleep}' &)"
        self.assert_ended(sb, *pids_in(self.time_out(sb, f"{orphan}; {self.long_sleep}").output))

    def test_a_timeout_kills_a_child_that_cleared_its_variables(self, sb: Sandbox) -> None:
        child = f"env -i PATH=\"$PATH\" sh -c 'echo ready $$; exec {self.long_sleep}' & wait"
        self.assert_ended(sb, *pids_in(self.time_out(sb, child).output))

    def test_a_timeout_spares_the_jobs_of_other_commands(self, sb: Sandbox) -> None:
        """A timeout must end one command's processes, not the shell or sandbox round them."""
        bystander = sh(sb, f"{self.long_sleep} & echo $!").strip()
        self.time_out(sb, f"echo ready; {self.long_sleep}")
        assert running(sb, bystander) == [bystander]
        sh(sb, f"kill {bystander}")

    def test_a_timeout_ends_a_command_that_never_stops_printing(self, sb: Sandbox) -> None:
        assert len(self.time_out(sb, "while :; do echo ready; done").output) <= 2**20

    def test_run_reports_a_timeout(self, sb: Sandbox) -> None:
        with self.promptly():
            result = sb.run(self.long_sleep.split(), timeout=0.2)
        assert (result.timed_out, result.exit_code) == (True, 124)

    def test_a_timeout_of_0_means_no_limit(self, sb: Sandbox) -> None:
        result = sb.execute("sleep 0.3; echo done", timeout=0)
        assert (result.output, result.timed_out) == ("done\n", False) and result.duration >= 0.3

    def test_a_quick_command_does_not_wait_for_its_timeout(self, sb: Sandbox) -> None:
        with self.promptly():
            assert not sb.execute("true", timeout=self.patience * 2).timed_out

    def test_a_command_outlasts_the_limit_for_one_call(self, sb: Sandbox) -> None:
        """The service ends a request's processes with the request. They must live on."""
        with FaultySandbox(sb) as hurried:
            state = hurried._state
            state.limits = dataclasses.replace(state.limits, call_seconds=0.5)
            assert sh(hurried, "echo early; sleep 1; echo late") == "early\nlate\n"

    def test_an_error_in_on_output_kills_the_command(self, sb: Sandbox) -> None:
        self._interrupt(sb, LookupError)

    def test_ctrl_c_kills_the_command(self, sb: Sandbox) -> None:
        self._interrupt(sb, KeyboardInterrupt)

    def _interrupt(self, sb: Sandbox, error: type[BaseException]) -> None:
        def stop(text: str) -> None:
            raise error

        with self.promptly(), pytest.raises(error):
            sb.execute(f"{self.long_sleep} & echo $$ $! >pids; echo go; wait", on_output=stop)
        self.assert_ended(sb, *sh(sb, "cat pids").split())


class ProcessRules(Rules, area="processes"):
    """Processes that a request leaves behind must outlive it, and Connection.run must return
    when its shell exits. Check that the service neither kills nor waits for them."""

    def test_a_background_job_returns_at_once_and_lives_on(self, sb: Sandbox) -> None:
        with self.promptly():
            pid = sh(sb, f"{self.long_sleep} & echo $!").strip()
        assert running(sb, pid) == [pid]
        sh(sb, f"kill {pid}")

    def test_output_that_passes_through_a_filter_is_waited_for(self, sb: Sandbox) -> None:
        first_program(sb, "bash")
        assert sh(sb, "exec > >(tee build.log) 2>&1; echo hello") == "hello\n"
        assert sh(sb, "exec > >(sleep 0.2; cat); echo slow") == "slow\n"
        with self.promptly():
            pid = sh(sb, f"exec > >(tee build.log) 2>&1; {self.long_sleep} & echo $!").strip()
        sh(sb, f"kill {int(pid)}")

    def test_a_search_of_the_processes_does_not_find_its_own_command(self, sb: Sandbox) -> None:
        search = "for p in /proc/[0-9]*; do tr '\\0' ' ' <$p/cmdline; done 2>/dev/null"
        assert "no-such-server" not in sh(sb, f"{search}; : no-such-server")

    def test_commands_go_on_after_the_working_directory_is_removed(self, sb: Sandbox) -> None:
        sh(sb, 'rm -rf "$PWD"')
        assert sh(sb, "pwd") == f"{sb.workdir}\n"

    def test_what_python_prints_is_not_held_back(self, sb: Sandbox) -> None:
        python = first_program(sb, "python3")
        process = sb.spawn([python, "-c", "print('step 1'); input()"], stdin=True)
        assert process.read(self.patience, until="\n") == "step 1\n"
        process.kill()
        assert sb.execute('echo "$PYTHONUNBUFFERED"', env={"PYTHONUNBUFFERED": ""}).output == "\n"

    def test_a_background_server_may_go_on_logging(self, sb: Sandbox) -> None:
        """Keep reading a finished command's pipes: a job that writes to a closed one dies."""
        logs = "yes | head -c 300000 && echo more >&2"
        with self.promptly():
            sh(sb, f"({self.until('[ -e go ]')}; {logs} && touch survived) &")
        sh(sb, f"touch go; {self.until('[ -e survived ]')}")

    def test_a_background_job_prints_into_no_later_command(self, sb: Sandbox) -> None:
        sh(sb, f"({self.until('[ -e go ]')}; echo stray; touch printed) &")
        assert sh(sb, f"touch go; {self.until('[ -e printed ]')}; echo mine") == "mine\n"

    def test_spawn_returns_while_the_process_runs(self, sb: Sandbox) -> None:
        process = sb.spawn(f"{self.until('[ -e go ]')}; exit 7")
        assert process.poll() is None
        sb.write("go", "")
        assert process.wait(self.patience) == process.poll() == 7

    def test_spawn_takes_an_argument_list_cwd_and_env(self, sb: Sandbox) -> None:
        plant(sb, {"dir/file": "here "})
        argv = ["sh", "-c", 'cat file; echo "$1 $NAME"', "sh", "$(x)"]
        process = sb.spawn(argv, cwd="dir", env={"NAME": "it's"})
        assert "".join(process.stream()) == "here $(x) it's\n"

    def test_spawn_raises_for_a_missing_cwd(self, sb: Sandbox) -> None:
        with pytest.raises(FileNotFoundError, match="absent"):
            sb.spawn("true", cwd="absent")

    def test_a_wait_that_times_out_leaves_the_process_running(self, sb: Sandbox) -> None:
        process = sb.spawn(self.long_sleep)
        with pytest.raises(TimeoutError):
            process.wait(0.1)
        assert process.poll() is None
        process.kill()

    def test_stream_gives_output_while_the_process_runs(self, sb: Sandbox) -> None:
        stream = sb.spawn(f"echo one; {self.until('[ -e go ]')}; echo two >&2").stream()
        first = next(stream)
        sb.write("go", "")
        assert first + "".join(stream) == "one\ntwo\n"

    def test_stream_starts_at_the_beginning_after_the_end(self, sb: Sandbox) -> None:
        process = sb.spawn("echo é; exit 1")
        assert process.wait(self.patience) == 1
        assert "".join(process.stream()) == "é\n"

    def test_kill_ends_the_process_and_its_children(self, sb: Sandbox) -> None:
        process = sb.spawn(f"trap '' TERM; {self.long_sleep} & echo $$ $!; wait")
        pids = next(process.stream()).split()
        process.kill()
        assert process.wait(self.patience) == 137
        self.assert_ended(sb, *pids)

    def test_kill_after_the_end_keeps_the_exit_code(self, sb: Sandbox) -> None:
        process = sb.spawn("exit 5")
        process.wait(self.patience)
        process.kill()
        assert process.poll() == 5

    def test_another_client_finds_a_process_by_its_id(self, sb: Sandbox) -> None:
        """The core keeps processes in $TMPDIR, which must be the same for every request."""
        process = sb.spawn(self.long_sleep)
        with FaultySandbox(sb) as other:
            other.process(process.id).kill()
        assert process.wait(self.patience) == 137

    def test_an_unknown_process_id_raises(self, sb: Sandbox) -> None:
        for unknown in ("0" * 16, "../x"):
            with pytest.raises(ProcessLookupError):
                sb.process(unknown)
