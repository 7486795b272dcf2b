"""Pythons that lack system calls, and keepers that fail."""

import os
import signal
from pathlib import Path

import pytest

from sandplug import ProviderError, SandboxGoneError, create_sandbox
from sandplug._config.spec import resolve
from sandplug._local import launching

OLD_C_LIBRARY = """
import os
real_spawn = os.posix_spawn
def posix_spawn(*arguments, setsid=False, **options):
    if setsid:
        raise NotImplementedError("posix_spawn: setsid unavailable on this platform")
    return real_spawn(*arguments, **options)
os.posix_spawn = posix_spawn
for name in ("pidfd_open", "memfd_create"):
    vars(os).pop(name, None)
"""
BROKEN_SPAWN = "import os; os.posix_spawn = lambda *_, **__: 1 / 0\n"


@pytest.fixture
def before_keeper(monkeypatch):
    return lambda source: monkeypatch.setattr(launching, "_BOOT", source + launching._BOOT)


@pytest.fixture(params=["local", "host"])
def spec(request):
    return request.param


def test_a_python_built_for_an_old_c_library_runs_commands(spec, before_keeper):
    before_keeper(OLD_C_LIBRARY)
    with create_sandbox(spec) as sandbox:
        pid, session = sandbox.execute("cut -d' ' -f1,6 /proc/$$/stat; true").output.split()
        assert pid == session
        assert sandbox.execute("yes | head -1; exit ${PIPESTATUS[0]}").exit_code == 141
        assert sandbox.execute("sleep 60", timeout=0.2).timed_out
        with pytest.raises((ProviderError, ValueError), match="too large"):
            sandbox.run("true", env={f"V{n}": "x" * 100_000 for n in range(80)})


def test_a_spawner_that_crashes_says_why(spec, before_keeper):
    before_keeper(BROKEN_SPAWN)
    reason = "spawner crashed.*ZeroDivisionError.* at "
    with create_sandbox(spec) as sandbox, pytest.raises(SandboxGoneError, match=reason):
        sandbox.execute("true")


def test_a_spawner_that_is_killed_is_named():
    with create_sandbox("host") as sandbox:
        spawner = int(sandbox.execute("echo $PPID").output)
        assert "keeper" in Path(f"/proc/{spawner}/cmdline").read_text()
        os.kill(spawner, signal.SIGKILL)
        with pytest.raises(SandboxGoneError, match="spawner was killed"):
            sandbox.execute("true")


def test_a_keeper_that_crashes_says_why(spec, before_keeper):
    before_keeper("import os; os.getppid = lambda: 1 / 0\n")
    reason = "keeper crashed.*ZeroDivisionError"
    with pytest.raises(SandboxGoneError, match=reason), create_sandbox(spec) as sandbox:
        sandbox.execute("sleep 60")


def test_the_diagnosis_runs_a_command(spec, before_keeper):
    assert all(works for works, _ in resolve(spec, {}).provider.diagnose())
    before_keeper(BROKEN_SPAWN)
    findings = list(resolve(spec, {}).provider.diagnose())
    assert any(not works and "ZeroDivisionError" in text for works, text in findings)


def test_a_start_that_meets_the_end_of_the_sandbox_says_that_it_is_gone(before_keeper):
    before_keeper(
        "import os, signal\n"
        "def start(*_, **__):\n"
        "    os.kill(keeper, signal.SIGTERM)\n"
        "    raise OSError(12, 'as in a pid namespace whose init has ended')\n"
        "os.register_at_fork(before=lambda: globals().update(keeper=os.getpid()))\n"
        "os.posix_spawn = start\n"
    )
    with create_sandbox("host") as sandbox, pytest.raises(SandboxGoneError):
        sandbox.execute("true")
