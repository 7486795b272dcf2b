"""The scripts as they are sent, and the shell that they are sent to."""

import re
import subprocess
from pathlib import Path

import pytest

from sandplug import Sandbox
from sandplug._wire import library
from tests.support.backends import Shell, reply

FOLDER = Path(library.__file__).with_name("sh")
STATE = "set | grep -v ^_=; export -p; trap; umask; pwd; command -V sandplug_run answer 2>&1"


@pytest.mark.parametrize("script", sorted(path.name for path in FOLDER.glob("*.sh")))
def test_every_function_is_found_whole(script):
    functions = library.functions(script)
    assert set(re.findall(r"^(\w+)\(\)", (FOLDER / script).read_text(), re.M)) <= set(functions)
    for name, text in functions.items():
        defined = subprocess.check_output(["sh", "-c", f"{text}command -V {name}"], text=True)
        assert "function" in defined


def test_a_request_leaves_out_the_functions_that_it_cannot_reach():
    sent = library.needed_for("list.sh", frozenset({"stat_path"}))
    assert "check_parents()" in sent and "list_entries()" not in sent


def use_files(sandbox):
    sandbox.write("folder/a", "one\n")
    sandbox.edit("folder/a", "one", "two")
    assert len(sandbox.ls("folder")) == len(sandbox.grep("two", "folder")) == 1
    assert sandbox.read("folder/a").text == sandbox.execute("cat folder/a").output == "two\n"
    with pytest.raises(FileNotFoundError):
        sandbox.read("missing")


class Session:
    """One shell for all commands, which reads each from a file."""

    id = "session"

    def __init__(self, process, folder):
        self._process, self._file = process, folder / "command"

    def execute(self, command):
        self._file.write_text(command)
        print(self._file, file=self._process.stdin, flush=True)
        return reply("".join(iter(self._process.stdout.readline, "over\n")))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_that_lives_on_stays_as_it_was(tmp_path, shell):
    backend = Shell(tmp_path)
    loop = 'while read -r file; do . "$file" </dev/null 2>&1; echo; echo over; done'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([shell, "-c", loop], cwd=backend.workdir, env=backend.env, **pipes) as it:
        session = Session(it, tmp_path)
        session.execute(STATE)
        before = session.execute(STATE).output
        use_files(Sandbox.wrap(session))
        assert session.execute(STATE).output == before


def test_what_a_transport_appends_to_a_command_still_runs(tmp_path):
    class Appending(Shell):
        def execute(self, command):
            done = super().execute(f"{command}; echo after")
            assert done.output.endswith("after\n")
            return done

    use_files(Sandbox.wrap(Appending(tmp_path)))


def test_a_command_that_is_cut_short_does_nothing(tmp_path):
    class Noting(Shell):
        def execute(self, command):
            self.command = command
            return super().execute(command)

    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    noting, other = Noting(tmp_path / "first"), Shell(tmp_path / "second")
    Sandbox.wrap(noting).write("a", "text")
    whole = noting.command
    for end in (*range(1, len(whole), 211), *range(len(whole) - 25, len(whole))):
        other.execute(whole[:end])
        assert not list(other.workdir.iterdir())
    other.execute(whole)
    assert (other.workdir / "a").read_text() == "text"
