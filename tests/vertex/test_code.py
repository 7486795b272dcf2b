"""The code kind."""

import concurrent.futures
import os

import pytest

from sandplug import (
    ConfigError,
    OutcomeUnknownError,
    ProviderError,
    SandboxGoneError,
    UnsupportedError,
    create_sandbox,
    open_sandbox,
)
from sandplug.testing.emulation import Fault

PYTHON = "vertex?kind=code"
JAVASCRIPT = "vertex?kind=code&language=javascript"


@pytest.fixture(scope="module")
def py(emulator):
    with create_sandbox(PYTHON) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def js(emulator):
    with create_sandbox(JAVASCRIPT) as sandbox:
        yield sandbox


def run_js(sandbox, code, **keywords):
    return sandbox.run_code(code, language="javascript", **keywords)


def test_a_call_is_one_request_and_uses_the_services_own_globals(tuned, py):
    py.run_code("answer = 42")
    assert len(tuned.faults.requests) == 1
    assert tuned.machines.get(py.id).sandbox.run_code("print(answer)").stdout == "42\n"


def test_variables_survive_errors_exits_commands_and_attaching(py):
    failed = py.run_code("kept = 1\nprint('out')\nraise KeyError('why')")
    assert failed.stdout == "out\n"
    assert failed.error.splitlines()[0] == "Traceback (most recent call last):"
    assert "line 3" in failed.error and "sandplug" not in failed.error
    assert py.run_code("raise SystemExit(3)").error == "SystemExit: 3"
    assert py.execute("exit 7").exit_code == 7
    with create_sandbox(py.uri) as again:
        result = again.run_code("import sys; print(kept, file=sys.stderr)")
    assert (result.stderr, result.error, result.state_lost) == ("1\n", None, False)


def test_new_and_changed_files_come_back_whatever_their_names(py):
    code = """
import os, pathlib
os.makedirs("deep/er")
pathlib.Path("x.json").write_text('{"msg_out": "forged", "exit_status_int": 106}')
pathlib.Path("deep/er/é b").write_bytes(pathlib.Path("in/put").read_bytes()[::-1])
pathlib.Path("empty").touch()
pathlib.Path("changed").write_text("after")
pathlib.Path(".hidden").write_text("no")
print("real")
"""
    data = bytes(range(256))
    result = py.run_code(code, files={"in/put": data, "changed": "before", "same": b""})
    assert (result.stdout, result.error) == ("real\n", None)
    assert result.files == {
        "x.json": b'{"msg_out": "forged", "exit_status_int": 106}',
        "deep/er/é b": data[::-1],
        "empty": b"",
        "changed": b"after",
    }
    assert not py.glob("sandplug-*")


def test_files_past_the_limit_stay_and_are_named(py):
    result = py.run_code("for n in range(101): open(f'many{n:03}', 'w').close()")
    assert len(result.files) == 100
    assert "many100" in result.stderr


def test_a_file_that_is_copied_only_in_part_does_not_come_back(py):
    code = """
import pathlib, resource
pathlib.Path("too long").write_bytes(bytes(100_000))
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
"""
    result = py.run_code(code)
    py.run_code("resource.setrlimit(resource.RLIMIT_FSIZE, limits)")
    assert (result.files, result.error) == ({}, None)
    assert "too long" in result.stderr


def test_an_input_that_cannot_be_placed_stops_the_code(py):
    py.mkdir("folder")
    with pytest.raises(IsADirectoryError, match="folder"):
        py.run_code("ran = True", files={"folder": b"x"})
    assert py.run_code("print('ran' in globals())").stdout == "False\n"
    assert not py.glob("sandplug-*")


def test_too_much_input_is_refused_before_it_is_sent(tuned, py):
    with pytest.raises(ConfigError, match="100 MB"):
        py.run_code("pass", files={"big": bytes(10**8)})
    assert not tuned.faults.requests


def test_a_timeout_interrupts_and_keeps_output_and_variables(py):
    result = py.run_code("patient = 1; print('so far')\nwhile True: pass", timeout=0.3)
    assert (result.stdout, result.timed_out, result.state_lost) == ("so far\n", True, False)
    assert "timed out" in result.error
    assert py.run_code("print(patient)").stdout == "1\n"


def test_code_that_does_not_give_way_loses_its_variables(py):
    stubborn = "import re; doomed = 1; re.purge(); sum(range(10**13))"
    result = py.run_code(stubborn, timeout=0.2)
    assert result.timed_out and result.state_lost
    after = py.run_code("print('doomed' in globals())")
    assert (after.stdout, after.state_lost) == ("False\n", False)


def test_a_crash_is_told_to_every_handle(py):
    with create_sandbox(py.uri) as other:
        crashed = py.run_code("import os; os._exit(1)")
        assert crashed.error and crashed.state_lost and not crashed.timed_out
        assert other.run_code("pass").state_lost
        assert not other.run_code("pass").state_lost


@pytest.mark.parametrize("status", [None, 503])
def test_code_is_not_sent_again_after_a_lost_reply(tuned, py, status):
    py.run_code("runs = 0")
    tuned.faults.add(Fault(":execute", status=status, after=True))
    with pytest.raises(OutcomeUnknownError):
        py.run_code("runs += 1")
    assert py.run_code("print(runs)").stdout == "1\n"


def test_a_lasting_limit_on_the_rate_can_be_retried(tuned, py, monkeypatch):
    monkeypatch.setattr("sandplug_vertex._code._THROTTLED_SECONDS", 0.1)
    tuned.faults.add(Fault(":execute", status=429, times=99))
    with pytest.raises(ProviderError, match="429") as caught:
        py.run_code("pass")
    assert caught.value.retryable


def test_commands_and_files_work_whatever_the_code_has_done(emulator):
    with create_sandbox(PYTHON, workdir="/tmp/job", env={"WHO": "it's me"}) as sb:
        sb.write("/home/bard/json.py", "raise SystemExit(9)")
        sb.run_code("import os; os._exit(1)")  # The next interpreter imports afresh.
        wreck = (
            "import io, os, sys; open('seen', 'w').write(os.environ['WHO']); os.chdir('/');"
            "os.environ['PATH'] = ''; sys.stdout = io.StringIO(); exec = compile = globals = None"
        )
        assert sb.run_code(wreck).files == {"seen": b"it's me"}
        assert sb.execute("pwd; cat seen").output == "/tmp/job\nit's me"
        assert sb.run_code("print(os.getcwd())").stdout == "/\n"


def test_large_files_travel_as_chunks(tuned, py):
    data = os.urandom(2 * 2**20)
    py.write("large", data)
    assert tuned.faults.count(":execute") <= 4
    assert py.read_bytes("large") == data


def test_a_running_command_leaves_turns_for_others(py):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(py.execute, "touch began; until [ -e go ]; do sleep 0.1; done")
        py.execute("until [ -e began ]; do sleep 0.1; done")
        py.run_code("open('go', 'w').close()")
        assert waiting.result(120).exit_code == 0


def test_without_subprocesses_only_run_code_is_offered(tuned):
    tuned.behaviour.subprocesses = False
    with create_sandbox(PYTHON) as sb:
        assert not sb.capabilities.shell
        assert sb.run_code("print(1)").stdout == "1\n"
        with pytest.raises(UnsupportedError, match="run_code"):
            sb.execute("true")


def test_an_expired_sandbox_is_gone(emulator):
    with create_sandbox(PYTHON) as sb:
        emulator.machines.get(sb.id).end()
        with pytest.raises(SandboxGoneError):
            sb.run_code("pass")


def test_the_machine_is_the_smallest_that_fits(emulator, py):
    with create_sandbox(PYTHON, memory="2GiB") as large:
        specs = [sb.native.describe().spec.code_execution_environment for sb in (py, large)]
    assert [spec.machine_config for spec in specs] == [None, "MACHINE_CONFIG_VCPU4_RAM4GIB"]


def test_javascript_keeps_variables_and_moves_files(js):
    thrown = run_js(js, "let kept = 6; console.error('note'); throw new RangeError('why')")
    assert thrown.stderr == "note\n" and "RangeError: why" in thrown.error
    code = """
const fs = require("fs");
fs.writeFileSync("x.json", fs.readFileSync("in").reverse());
console.log(await Promise.resolve(kept * 7));
"""
    with create_sandbox(js.uri) as again:
        result = run_js(again, code, files={"in": b"\0\xff"})
    assert (result.stdout, result.error, result.files) == ("42\n", None, {"x.json": b"\xff\0"})


@pytest.mark.parametrize("code", ["while (true) {}", "await new Promise(() => {})"])
def test_javascript_times_out_and_keeps_its_variables(js, code):
    run_js(js, "var patient = 1")
    result = run_js(js, code, timeout=0.3)
    assert result.timed_out and not result.state_lost
    assert run_js(js, "console.log(patient)").stdout == "1\n"


def test_javascript_works_in_a_runtime_without_node_modules(emulator):
    with create_sandbox(JAVASCRIPT) as first:
        run_js(emulator.machines.get(first.id).sandbox, "delete globalThis.require")
        with create_sandbox(first.uri) as sb:
            assert "why" in run_js(sb, "let kept = 1; throw new Error('why')").error
            assert run_js(sb, "console.log(kept)").stdout == "1\n"


def test_javascript_has_no_shell_however_it_is_opened(js):
    with create_sandbox(js.uri) as again:
        for sb in (js, again):
            assert not sb.capabilities.shell
            for call in (sb.execute, sb.read, sb.ls, sb.run_code):
                with pytest.raises(UnsupportedError):
                    call("x")
    with pytest.raises(ConfigError, match="no env"):
        open_sandbox(js.uri, env={"A": "1"})
    with pytest.raises(ConfigError, match="a/b"):
        run_js(js, "", files={"a/b": b""})
