"""The interpreters that the core keeps. The contract has the rules that hold for any."""

import os
import subprocess
import sys
import threading

import anyio
import pytest

from sandplug import ConfigError, ProviderError, UnsupportedError, create_sandbox
from tests.support.backends import tool

# Other builds to try, such as the oldest that is supported and one from conda.
PYTHONS = [sys.executable, *filter(None, os.environ.get("SANDPLUG_TEST_PYTHONS", "").split(":"))]
PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(scope="module")
def sb():
    with create_sandbox("local", timeout=120) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """It can reach this machine's other Pythons, and the packages that the tests run with."""
    env = {"MPLCONFIGDIR": str(tmp_path_factory.mktemp("matplotlib")), "MPLBACKEND": "agg"}
    with create_sandbox("host", env=env, timeout=200) as sandbox:
        yield sandbox


@pytest.fixture
def js(sb):
    return lambda code, **keywords: sb.run_code(code, language="javascript", **keywords)


@pytest.fixture
def plot(host):
    def run(code):
        result = host.run_code(
            f"import matplotlib.pyplot as plt\n{code}", interpreter=sys.executable
        )
        assert result.error is None
        return result

    return run


def mimes(result):
    return [output.mime for output in result.outputs]


@pytest.mark.parametrize("python", PYTHONS)
def test_the_kernel_runs_on_each_python(host, python):
    def run(code, **keywords):
        return host.run_code(code, interpreter=python, **keywords)

    result = run("import os, m; print('é'); display(m.n); 6 * 7", files={"m.py": "n = 1"})
    assert (result.stdout, result.stderr, result.error, result.value) == ("é\n", "", None, "42")
    assert result.outputs[0].data == b"1"
    result = run("os.system('sleep 100'); m = None", timeout=1, files={"m.py": "n = 22"})
    assert (result.timed_out, result.state_lost, result.stale_modules) == (True, False, ("m",))
    assert run("m.n / 0").error.count('File "') == 1


def test_a_program_that_is_no_python_is_refused_with_its_complaint(sb):
    sb.execute(r"printf '#!/bin/sh\necho too old >&2' >old; chmod +x old")
    with pytest.raises(UnsupportedError, match="Python 3.6 or later. too old"):
        sb.run_code("1", interpreter="./old")
    with pytest.raises(UnsupportedError, match="no program '/usr'"):
        sb.run_code("1", interpreter="/usr")
    with pytest.raises(ConfigError):
        sb.run_code("1", interpreter="")


def test_a_virtual_environment_is_used_by_child_processes_too(sb):
    sb.run("python3 -m venv --without-pip .venv", check=True)
    code = "import os, sys; os.system('command -v python'); sys.prefix"
    result = sb.run_code(code, interpreter=".venv/bin/python")
    assert (result.value, result.stdout) == ("'/workspace/.venv'", "/workspace/.venv/bin/python\n")


def test_figures_come_back_once_each(plot):
    result = plot("plt.plot([1, 2]); plt.show(); plt.bar([1], [2]); plt.figure(); plt.gcf()")
    assert len({output.data for output in result.outputs}) >= 2
    assert all(output.data.startswith(PNG) for output in result.outputs)
    assert result.stderr == "" and plot("plt.get_fignums()").value == "[]"
    assert mimes(plot("figure, axes = plt.subplots(); display(figure)")) == ["image/png"]
    assert mimes(plot("figure")) == ["image/png"]
    assert mimes(plot("plt.figure(); None")) == []


def test_a_figure_of_an_earlier_call_can_still_be_saved(plot):
    drawn = plot("plt.plot([3, 1, 2]); plt.savefig('first.png')").files["first.png"]
    result = plot("plt.savefig('second.png')")
    assert (result.files["second.png"], result.outputs) == (drawn, ())


def test_a_data_frame_is_text_and_a_table(plot):
    result = plot("import pandas; frame = pandas.DataFrame({'sales': [3, 4]}); frame")
    assert result.value.split() == ["sales", "0", "3", "1", "4"]
    assert mimes(result) == ["text/html"] and b"<th>sales</th>" in result.outputs[0].data
    assert mimes(plot("display(frame); frame.plot();")) == ["text/html", "text/plain", "image/png"]


def test_a_broken_repr_is_no_failure_of_the_code(sb):
    result = sb.run_code(
        "class Odd:\n"
        "    def __repr__(self): raise OSError\n"
        "    def _repr_html_(self): raise KeyError('why')\n"
        "    def _repr_json_(self): return {'a': 1}, {'metadata': 1}\n"
        "Odd()"
    )
    assert result.error is None and "OSError" in result.value and "why" in result.stderr
    assert [output.data for output in result.outputs] == [b'{"a": 1}']


def test_values_and_outputs_are_bounded(sb):
    result = sb.run_code("for n in range(103): display(n)\n'x' * 10**6")
    assert len(result.outputs) == 100 and "3 outputs are left out" in result.stderr
    assert len(result.value) < 270_000 and "characters omitted" in result.value


def test_opening_the_streams_by_name_loses_nothing(sb, js):
    code = "print('head')\nwith open('/dev/stdout', 'w') as f: f.write('tail')"
    assert sb.run_code(code).stdout == "head\ntail"
    code = "console.error('head'); require('fs').writeFileSync('/dev/stderr', 'tail')"
    assert js(code).stderr == "head\ntail"


def test_long_output_keeps_its_ends_and_leaves_nothing_for_the_next_call(sb, js):
    for result in (
        sb.run_code("print('a' * 3000000 + 'z')"),
        js("console.log('a'.repeat(3e6) + 'z')"),
    ):
        assert "bytes omitted" in result.stdout and result.stdout.endswith("az\n")
    assert (sb.run_code("print(1)").stdout, js("console.log(1)").stdout) == ("1\n", "1\n")


def test_a_flood_is_interrupted(sb):
    result = sb.run_code("import time\nwhile True: print('x' * 2**20); time.sleep(0.005)")
    assert "64 MiB" in result.error and not result.state_lost
    assert sb.run_code("print(1)").stdout == "1\n"


@pytest.mark.parametrize(
    "harm",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
        "with open('log', 'w') as sys.stdout: pass",
        "sys.stdout = None",
        "os.close(1)",
    ],
)
def test_later_code_prints_whatever_was_done_to_stdout(sb, harm):
    for _ in range(2):
        assert sb.run_code(f"import io, os, sys\n{harm}").error is None
    assert sb.run_code("print('still')").stdout == "still\n"


def test_a_package_installed_for_the_user_meanwhile_is_found(local):
    local.run_code("pass")
    site = local.execute("python3 -m site --user-site").output.strip()
    local.write(f"{site}/late.py", "n = 1")
    assert local.run_code("import late; late.n").value == "1"
    # As `pip install -e` does it, and within one call.
    local.write("project/editable.py", "n = 2")
    code = (
        f"print('/workspace/project', file=open('{site}/e.pth', 'w'))\nimport editable; editable.n"
    )
    assert local.run_code(code).value == "2"


def test_a_reload_ends_staleness_and_sees_an_edit_of_the_same_second(sb):
    code = (
        "import importlib, pathlib\n"
        "pathlib.Path('quick.py').write_text('n = 1'); import quick\n"
        "pathlib.Path('quick.py').write_text('n = 2'); importlib.reload(quick).n"
    )
    result = sb.run_code(code)
    assert (result.value, result.stale_modules) == ("2", ())


def test_clearing_the_temporary_folder_is_flagged(local):
    local.run_code("kept = 1")
    local.execute("find /tmp -mindepth 1 -delete")
    assert local.run_code("kept = 2").state_lost
    assert not local.run_code("kept").state_lost
    result = local.run_code("import os; os.system('find /tmp -mindepth 1 -delete')")
    assert result.state_lost and result.error
    assert local.run_code("3").value == "3"


def test_a_missing_tmpdir_is_no_obstacle_and_may_be_made_later():
    with create_sandbox("local", env={"TMPDIR": "/tmp/later"}) as sandbox:
        sandbox.run_code("kept = 1")
        sandbox.mkdir("/tmp/later")
        assert sandbox.run_code("kept").value == "1"


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_cancelling_in_os_system_stops_the_next_line(sb, anyio_backend):
    code = "import os; os.system('touch begun; sleep 100'); os.remove('begun')"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(sb.arun_code, code)
        await sb.aexecute("until [ -e begun ]; do sleep 0.05; done")
        tasks.cancel_scope.cancel()
    assert sb.run_code("os.path.exists('begun')").value == "True"


def test_a_reset_stops_code_that_hangs_and_spares_another_language(sb, js):
    js("var spared = 1")
    results = []
    code = "import time; open('hanging', 'w').close(); time.sleep(100)"
    thread = threading.Thread(target=lambda: results.append(sb.run_code(code)))
    thread.start()
    sb.execute("until [ -e hanging ]; do sleep 0.05; done")
    sb.reset_code(language="python")
    thread.join()
    assert results[0].state_lost and js("spared").value == "1"
    sb.reset_code()
    assert "ReferenceError" in js("spared").error


def test_javascript_imports_modules_and_keeps_what_it_awaits(js):
    code = "const { EOL } = await import('node:os'); const said = { import: (x) => x }"
    assert js(code).error is None
    assert js("[EOL, said.import('import(1)')]").value == r"[ '\n', 'import(1)' ]"
    assert js("(await import('./own.mjs')).n", files={"own.mjs": "export const n = 5"}).value == "5"
    assert js("await null; return 6").value == "6"


def test_javascript_output_of_a_timer_is_in_the_next_result(sb, js):
    later = "() => { console.log('done'); require('fs').writeFileSync('fired', '') }"
    first = js(f"setTimeout({later}, 300)")
    sb.execute("until [ -e fired ]; do sleep 0.05; done")
    assert first.stdout + js("0").stdout + js("0").stdout == "done\n"


def test_javascript_can_repeat_a_declaration_that_failed(js):
    assert "<code-" in js("const fs = require('fss')").error
    assert js("const fs = require('fs'); fs.existsSync('/')").value == "true"
    assert "let = = ;" in js("let = = ;").error


def test_javascript_does_not_go_on_after_a_timeout(js):
    result = js("var on = 0; while (true);", timeout=1)
    assert result.timed_out and not result.state_lost
    wait = "await new Promise((done) => globalThis.timer = setTimeout(done, 100000)); on = 1"
    assert js(wait, timeout=1).timed_out
    assert js("[on, timer._destroyed]").value == "[ 0, true ]"


def test_javascript_names_a_stale_module(js):
    js("require('./m.js')", files={"m.js": "exports.n = 1"})
    result = js("require('./m.js').n", files={"m.js": "exports.n = 22"})
    assert (result.value, result.stale_modules) == ("1", ("/workspace/m.js",))


def test_code_stops_when_the_command_that_waits_for_it_is_killed(sb):
    """As when a dead worker's lease is taken over. The lock names that command's process."""
    code = "import time\ntry: time.sleep(100)\nfinally: kept = 1; open('stopped', 'w').close()"
    thread = threading.Thread(target=pytest.raises, args=(ProviderError, sb.run_code, code))
    sb.run("rm -f /tmp/.sandplug-code.*/caller", check=True)
    thread.start()
    sb.run(
        "cd /tmp; until ls -l /proc/[0-9]*/fd/0 | grep -q /caller; do sleep 0.05; done\n"
        "holder=$(readlink .sandplug-code.*/.sandplug-lock.code); holder=${holder#*-}\n"
        "kill -9 ${holder%%.*}; until [ -e /workspace/stopped ]; do sleep 0.05; done",
        timeout=60,
        check=True,
    )
    thread.join()
    assert sb.run_code("kept").value == "1"


def test_code_keeps_its_variables_with_busyboxs_utilities(tmp_path):
    subprocess.run([tool("busybox"), "--install", "-s", tmp_path], check=True)
    (tmp_path / "python3").symlink_to("/usr/bin/python3")
    with create_sandbox("local", mounts=[f"{tmp_path}:/opt"], env={"PATH": "/opt"}) as sandbox:
        assert sandbox.run_code("import os; print(end='a\\0b')").stdout == "a\0b"
        result = sandbox.run_code("os.system('sleep 100'); print('on')", timeout=1)
        assert (result.timed_out, result.state_lost, result.stdout) == (True, False, "")
        assert sandbox.run_code("open('f', 'w').write(os.sep)").files == {"f": b"/"}
        sandbox.reset_code()
        assert "NameError" in sandbox.run_code("os").error
