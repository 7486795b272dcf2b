import hashlib
import json
import random
import signal
import subprocess
import sys

import pytest

from sandplug import list_sandboxes

SANDPLUG = [sys.executable, "-m", "sandplug"]


def cli(*arguments, **options):
    return subprocess.run([*SANDPLUG, *arguments], capture_output=True, text=True, **options)


def test_a_projects_tests_run_in_the_sandbox_and_give_their_code(tmp_path):
    (tmp_path / "project").mkdir()
    test = "import unittest\nclass T(unittest.TestCase):\n def test(self): self.assertEqual(1, 2)"
    (tmp_path / "project/test_it.py").write_text(test)
    done = cli(
        "run", "--copy", "./project/", "--", "cd project && python3 -m unittest", cwd=tmp_path
    )
    assert done.returncode == 1
    assert "/workspace/project/test_it.py" in done.stdout


def test_several_arguments_are_not_a_shell_line():
    assert cli("run", "--", "printf", "%s|", "a b", "$HOME").stdout == "a b|$HOME|"


def test_json_gives_the_whole_result_and_stdin_is_passed_when_asked():
    done = cli("run", "--json", "-i", "--timeout", "2s", "--", "cat; sleep 600", input="in")
    result = json.loads(done.stdout)
    assert (done.returncode, result["output"], result["timed_out"]) == (124, "in", True)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_output_streams_and_a_signal_leaves_nothing(ending):
    before = list_sandboxes("local")
    with subprocess.Popen(
        [*SANDPLUG, "run", "--", "echo started; sleep 600"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        assert child.stdout.readline() == b"started\n"
        child.send_signal(ending)
        assert (child.wait(60), child.stdout.read()) == (128 + ending, b"")
    assert list_sandboxes("local") == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-s", "locl"], "Did you mean 'local'"),
        (["--timeout", "-1"], "negative"),
        (["--copy", "missing"], "missing: No such file"),
        (["--setup", "missing.sh"], "setup script missing.sh"),
    ],
)
def test_bad_input_gives_one_line_and_125(arguments, message):
    done = cli("run", *arguments, "--", "true")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert message in done.stderr


def test_providers_lists_them_and_the_options_of_one():
    listed = {entry["name"]: entry for entry in json.loads(cli("providers", "--json").stdout)}
    assert "isolated" in set(listed["local"]["abilities"]) - set(listed["host"]["abilities"])
    options = cli("providers", "local").stdout
    assert "engine" in options
    assert "gpu" not in options


def test_doctor_says_what_works_and_what_to_fix(private_state):
    bare = {
        "SANDPLUG_STATE_DIR": private_state,
        "HOME": private_state,
        "DOCKER_HOST": "unix:///missing",
    }
    working = cli("doctor", env={**bare, "PATH": "/usr/bin"})
    broken = cli("doctor", env={**bare, "PATH": "/missing"})
    assert (working.returncode, broken.returncode) == (0, 1)
    assert "engine=unshare starts a sandbox" in working.stdout
    assert "Install bubblewrap" in broken.stdout


def test_importing_loads_no_vendor_or_framework():
    listing = "import sys; from sandplug import *; print(*{n.split('.')[0] for n in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())
    heavy = {"modal", "daytona", "httpx", "deepagents", "mcp", "pytest", "opentelemetry", "trio"}
    assert not loaded & heavy
    assert not any(name.startswith("sandplug_") for name in loaded)


def test_piped_input_is_passed_on_unless_it_is_declined():
    assert cli("run", "--", "tr a b", input="a\n").stdout == "b\n"
    assert cli("run", "-n", "--", "wc -c", input="a\n").stdout == "0\n"


def test_long_input_arrives_whole():
    data = random.Random(0).randbytes(10 * 2**20)
    done = subprocess.run([*SANDPLUG, "run", "md5sum"], input=data, capture_output=True)
    assert done.stdout.split()[0].decode() == hashlib.md5(data).hexdigest()


def test_input_streams_and_a_pipe_that_stays_open_holds_nothing_up():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*SANDPLUG, "run", "echo ask; head -1; exit 3"], **pipes) as child:
        assert child.stdout.readline() == b"ask\n"
        child.stdin.write(b"answer\n")
        assert (child.wait(60), child.stdout.read()) == (3, b"answer\n")


def test_refused_hosts_are_named_with_the_spec_that_allows_them():
    spec = "local?network=allowed.invalid&env.TOKEN=secret&ttl=5m"
    done = cli("run", "-s", spec, "curl -s http://refused.invalid/ >/dev/null; exit 3")
    wider = "local?network=allowed.invalid,refused.invalid&env.TOKEN=...&ttl=5m"
    assert (done.returncode, done.stderr.splitlines()) == (
        3,
        [
            "sandplug: the network rules refused refused.invalid",
            f"sandplug: to allow them: -s '{wider}'",
        ],
    )
