"""Rules for lasting shells, and for running as another user."""

from __future__ import annotations

import string
from concurrent.futures import ThreadPoolExecutor

import pytest

from ... import ConfigError, Sandbox, SandboxBackendProtocol, Shell, UnsupportedError
from .._faulty import FaultySandbox
from .rules import Rules, first_program, plant, sh

_WEDGING = {
    "exit": "exit 3",
    "exec": "exec true",
    "options": "set -euxC; false",
    "no execution": "set -n",
    "traps": "trap 'echo trapped' EXIT INT; trap '' TERM",
    "descriptors": "exec >/dev/null 2>&1 <&-",
    "syntax error": "echo 'open",
    "killed": "kill -9 $$",
    "separator": "IFS=a",
    "builtins": "cd() { :; }; command() { :; }; declare() { :; }; echo() { :; }",
    "no new files": "ulimit -f 0",
}


def _shell(sb: Sandbox, name: str = "") -> Shell:
    """Named after the rule's own folder, since rules share a sandbox."""
    return sb.shell(f"{sb.workdir} {name}")


class ShellRules(Rules, area="shells"):
    """A lasting shell is built from ordinary commands. Check first that those work."""

    def test_a_shell_keeps_its_folder_and_variables(self, sb: Sandbox) -> None:
        shell = _shell(sb)
        assert isinstance(shell, SandboxBackendProtocol)
        odd = "A='it'\\''s\n$(two) \\ lines é'"
        assert shell.execute(f"mkdir 'a b'; cd 'a b'; export {odd}; B=1; unset HOME").output == ""
        with FaultySandbox(sb) as other:
            other.lose_replies()
            show = '''pwd; sh -c 'printf "%s\\n" "$A$B"'; echo "$B ${HOME-unset}"'''
            seen = _shell(other).execute(show).output
        assert seen == f"{sb.workdir}/a b\nit's\n$(two) \\ lines é\n1 unset\n"

    def test_shells_are_apart_and_can_be_reset(self, sb: Sandbox) -> None:
        shell, fresh = _shell(sb, "../$(x)'\n"), f"{sb.workdir} \n"
        shell.execute("cd /; export A=1")
        assert sh(sb, 'echo "$PWD $A"') == _shell(sb).execute('echo "$PWD $A"').output == fresh
        shell.reset()
        assert shell.execute('echo "$PWD $A"').output == fresh

    def test_an_activated_environment_lasts_until_it_is_deactivated(self, sb: Sandbox) -> None:
        first_program(sb, "bash")
        activate = 'OLD=$PATH; export PATH="$PWD/bin:$PATH"; deactivate() { PATH=$OLD; }'
        plant(sb, {"bin/tool": "echo mine", "activate": activate}, "chmod +x bin/tool")
        shell = _shell(sb)
        shell.execute("source ./activate")
        assert shell.execute("tool").output == "".join(shell.spawn("tool").stream()) == "mine\n"
        shell.execute("deactivate")
        assert shell.execute("tool").exit_code == 127

    def test_no_command_wedges_a_shell(self, sb: Sandbox) -> None:
        shell = _shell(sb)
        shell.execute("mkdir in; cd in; export KEPT=1")
        for name, command in _WEDGING.items():
            shell.execute(command)
            after = shell.execute('false; echo "$PWD $KEPT"')
            assert (after.output, after.exit_code) == (f"{sb.workdir}/in 1\n", 0), name
        assert shell.execute("export KEPT=2; exit 4").exit_code == 4
        assert shell.execute(f"KEPT=3; {self.long_sleep}", timeout=0.5).timed_out
        shell.execute('rmdir "$PWD"; GOOD=$PATH; export PATH=/nowhere GOOD')
        after = shell.execute('PATH=$GOOD; echo "$KEPT"')
        assert "is gone" in after.output and after.output.endswith("\n2\n")
        assert shell.execute("ls -A; pwd").output == f"{sb.workdir}\n"

    def test_a_shell_keeps_any_variable_through_many_calls_at_once(self, sb: Sandbox) -> None:
        shell, names = _shell(sb), [f"{first}_" for first in f"{string.ascii_letters}_"]
        shell.execute(" ".join(f"{name}=1" for name in names))
        show = "echo " + "".join(f"${{{name}}}" for name in names)
        with ThreadPoolExecutor(4) as threads:
            seen = {each.output for each in threads.map(shell.execute, [show] * 24)}
        assert seen | {shell.execute(show).output} == {"1" * len(names) + "\n"}

    def test_strict_options_keep_the_exit_code_and_the_state(self, sb: Sandbox) -> None:
        shell = _shell(sb)
        assert shell.execute("set -eu; export A=1").exit_code == 0
        assert shell.execute('set -eu; B="$A 2"; exit 3').exit_code == 3
        assert shell.execute('echo "$B"').output == "1 2\n"

    def test_cwd_and_env_of_a_call_in_a_shell_do_not_last(self, sb: Sandbox) -> None:
        shell = _shell(sb)
        shell.execute("mkdir -p a/b; cd a; export A=1")
        show = 'echo "$PWD $A ${B-unset}"'
        given = shell.execute(show, cwd="b", env={"A": "2", "B": "'"}).output
        assert given == f"{sb.workdir}/a/b 2 '\n"
        assert shell.execute(show).output == f"{sb.workdir}/a 1 unset\n"


class UserRules(Rules, area="users"):
    """With Limits.any_user, Request.user must be honoured. Otherwise the core switches."""

    def test_a_command_runs_as_the_given_user_or_not_at_all(self, sb: Sandbox) -> None:
        me = sh(sb, "chmod 777 .; id -u").strip()
        assert sb.execute("id -u", user=me).output == f"{me}\n"
        other = "65534" if me == "0" else "0"
        try:
            result = sb.run(["sh", "-c", "id -u; cat"], stdin="in", cwd="/", user=other)
        except UnsupportedError as refusal:
            # On a machine that gives a sandbox one id, `local` has no other user to offer.
            assert not sb._state.limits.any_user or "/etc/subuid" in str(refusal), refusal
            return
        assert result.stdout == f"{other}\nin".encode()
        process = sb.spawn(f"id -u; {self.long_sleep}", cwd="/", user=other)
        assert process.read(self.patience, until="\n") == f"{other}\n"
        assert process.id in [each.id for each in sb.processes()]
        sb.process(process.id).kill()
        assert process.wait(self.patience) == 137

    def test_a_malformed_user_is_refused(self, sb: Sandbox) -> None:
        for user in ("", "-r", "a b", "$(touch x)", "a:b:c"):
            with pytest.raises(ConfigError, match="user"):
                sb.execute("touch x", user=user)
        assert not sb.ls()
