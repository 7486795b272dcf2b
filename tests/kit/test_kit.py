"""How the kit and the plugin behave inside someone else's pytest run."""

import subprocess
import sys
import textwrap

import pytest

from sandplug import list_sandboxes
from sandplug.testing import ProviderContract

WRAPPED = """
import pytest, subprocess, types
from sandplug.testing import ProviderContract

class Backend:
    id = "mine"
    def execute(self, command):
        done = subprocess.run(["sh", "-c", command], capture_output=True, text=True)
        return types.SimpleNamespace(output=done.stdout, exit_code=done.returncode)

class TestMine(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls):
        return Backend
"""


@pytest.fixture
def run_pytest(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *arguments):
        (tmp_path / "test_mine.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return run


def test_no_rule_hides_another_of_the_same_name():
    rules = [
        name for base in ProviderContract.__mro__ for name in vars(base) if name[:5] == "test_"
    ]
    assert len(rules) == len(set(rules)) >= 150


def test_a_failure_explains_itself_and_leaves_the_backends_folder_clean(run_pytest, tmp_path):
    output = run_pytest(WRAPPED, "-k", "no_variable_of_the_caller or (loop_free and trio)")
    assert "1 failed, 1 passed" in output
    assert "Expected (privacy): no variable of the caller enters the sandbox." in output
    assert "never with os.environ" in output and "CONTRACT_SECRET" in output
    assert [path.name for path in tmp_path.iterdir()] == ["test_mine.py"]


def test_a_spec_of_the_wrong_kind_is_named(run_pytest):
    output = run_pytest(WRAPPED.replace("return Backend", "return Backend()"), "-k", "exit_124")
    assert "a function that makes a backend, not a Backend" in output


def test_a_rule_is_replaced_only_with_a_reasoned_xfail():
    def rule(self):
        pass

    with pytest.raises(TypeError, match="xfail"):
        type("Lax", (ProviderContract,), {"test_a_command_runs_once": rule})
    known_gap = pytest.mark.xfail(reason="The service resends.")(rule)
    type("Frank", (ProviderContract,), {"test_a_command_runs_once": known_gap})


def test_all_but_the_kit_works_without_pytest():
    script = """
        import sys
        sys.modules["pytest"] = None
        import sandplug.testing.emulation
        from sandplug.testing import FaultySandbox
        print("imported")
        from sandplug.testing import ProviderContract
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "imported\n"
    assert "The contract kit needs pytest" in done.stderr


def test_the_plugin_gives_each_test_a_new_sandbox_and_is_light_until_then(run_pytest, tmp_path):
    source = """
        import pytest, sys

        def test_nothing_is_imported():
            assert not {"sandplug", "pydantic", "anyio"} & sys.modules.keys()

        @pytest.mark.parametrize("turn", [1, 2])
        def test_default(sandplug_sandbox, turn):
            print(sandplug_sandbox.id, file=open("ids", "a"))
            assert sandplug_sandbox.execute("ls; touch used").output == ""
            assert sandplug_sandbox.provider == "local"

        @pytest.mark.parametrize("sandplug_spec", ["host"])
        def test_chosen(sandplug_sandbox):
            assert sandplug_sandbox.provider == "host"
    """
    assert "4 passed" in run_pytest(source, "-p", "sandplug_pytest")
    used = set((tmp_path / "ids").read_text().split())
    assert len(used) == 2 and not used & {info.id for info in list_sandboxes("local")}


def test_the_plugin_is_found_by_its_entry_point(request, monkeypatch):
    monkeypatch.setenv("SANDPLUG_SANDBOX", " host ")
    assert request.getfixturevalue("sandplug_sandbox").provider == "host"
