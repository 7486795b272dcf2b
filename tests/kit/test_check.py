"""`sandplug check`, run as users run it."""

import json
import re
import signal
import subprocess
import sys

import pytest

from sandplug import list_sandboxes

COMMAND = [sys.executable, "-m", "sandplug", "check"]
WITHOUT = "import sys; sys.modules[sys.argv.pop(1)] = None; from sandplug._cli import main; main()"


def check(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


def test_it_prints_a_table_by_area_and_ends_with_the_totals():
    done = check("local", "-k", "skills or a_gpu_that")
    lines = [line.split() for line in done.stdout.splitlines()]
    assert lines[:3] == [
        ["AREA", "PASSED", "FAILED", "SKIPPED"],
        ["skills", "7", "0", "0"],
        ["options", "0", "0", "1"],
    ]
    assert "Skipped 1: the provider does not declare gpu\n" in done.stdout
    assert done.stdout.endswith("\n7 passed, 0 failed, 1 skipped\n")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_failure_says_what_was_expected_and_where_to_look(broken_providers):
    done = check("drops-exit-codes", "-k", "exit_code or signal_n", "-x")
    assert done.stdout.startswith("FAILED commands: a failure is a result with its exit code\n")
    assert "0 != 3" in done.stdout and "SupportsJobs" in done.stdout
    assert re.search(r"commands\.py:\d+: assert", done.stdout)
    assert done.stdout.endswith("\n0 passed, 1 failed, 0 skipped\n")
    assert done.returncode == 1


def test_the_users_pytest_set_up_is_neither_read_nor_changed(tmp_path, monkeypatch):
    (tmp_path / "conftest.py").write_text("raise SystemExit(9)")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-flag")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--no-such-flag")
    done = check("local", "-k", "exit_124", "--json", cwd=tmp_path)
    [verdict] = json.loads(done.stdout)
    assert (verdict["rule"], verdict["outcome"]) == ("exit 124 is not a timeout", "passed")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["conftest.py", "pytest.ini"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["locall"], "Did you mean 'local'"),
        (["local://0123456789abcdef"], "without an id"),
        (["local", "-k", "no_such_rule"], "No rule matches"),
        (["local", "-k", "a and"], "Wrong expression"),
        (["local", "--patience", "soon"], "Bad patience"),
        (["local", "--reachable-url", "file:///etc"], "must start with http"),
    ],
)
def test_bad_input_gives_one_message(arguments, cause):
    done = check(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize("module", ["pytest", "trio"])
def test_a_missing_extra_is_named(module):
    command = [sys.executable, "-c", WITHOUT, module, "check", "local"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 125
    assert f"needs {module}" in done.stderr and "[testing]" in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_check_leaves_no_sandbox(broken_providers, ending):
    """The second rule waits for a kept sandbox, which only the clean-up can end."""
    command = [*COMMAND, "sound", "-v", "-k", "never_stretched or a_forgotten_sandbox"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as checker:
        assert checker.stderr.readline().startswith("passed")
        assert len(list_sandboxes("sound")) == 2
        checker.send_signal(ending)
        assert checker.wait(60) == 128 + ending
    assert list_sandboxes("sound") == []


def test_an_exit_between_two_rules_keeps_its_code_and_leaves_no_sandbox():
    program = """if 1:
        import sys
        from sandplug.testing._kit.runner import run_rules
        run_rules("local", keyword="runs_once", on_verdict=lambda _: sys.exit(143))
    """
    before = list_sandboxes("local")
    assert subprocess.run([sys.executable, "-c", program]).returncode == 143
    assert list_sandboxes("local") == before
