"""`sandplug emulate`, as users type it."""

import os
import signal
import subprocess
import sys

import pytest

import sandplug
from tests.support.cloud_faults import wait_until

SANDPLUG = [sys.executable, "-m", "sandplug"]


def emulate(*arguments, **options):
    return subprocess.run([*SANDPLUG, "emulate", *arguments], capture_output=True, **options)


@pytest.mark.parametrize("provider", ["modal", "daytona"])
def test_a_command_runs_with_no_account(provider):
    done = emulate(provider, "--", *SANDPLUG, "run", "--", "echo hi; exit 3")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"hi\n", b"")


def test_real_credentials_and_proxies_are_hidden():
    secrets = {"MODAL_ACCESS_TOKEN": "real", "MODAL_PROFILE": "real", "https_proxy": "real"}
    done = emulate("Modal", "--", "env", env={**os.environ, **secrets, "KEPT": "yes"}, text=True)
    variables = done.stdout.splitlines()
    assert {"KEPT=yes", "SANDPLUG_SANDBOX=modal"} <= set(variables)
    assert not [line for line in variables if line.endswith("=real")]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["local", "--", "true"], 125, b"no emulator"),
        (["modl", "--", "true"], 125, b"modal"),
        (["modal", "--", "no-such-program", "x"], 127, b"no-such-program"),
        (["modal", "--", os.devnull, "x"], 126, b"Permission denied"),
    ],
)
def test_mistakes_get_one_line(arguments, code, words):
    done = emulate(*arguments)
    assert (done.returncode, done.stderr.count(b"\n")) == (code, 1)
    assert words in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_and_kept_sandboxes(ending):
    line = f"{sys.executable} -m sandplug create >/dev/null && echo $$ && exec sleep 600"
    before = {info.id for info in sandplug.list_sandboxes("local")}
    command = [*SANDPLUG, "emulate", "modal", "--", line]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as emulating:
        pid = int(emulating.stdout.readline())
        (made,) = {info.id for info in sandplug.list_sandboxes("local")} - before
        emulating.send_signal(ending)
        assert emulating.wait(60) == 128 + ending
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    assert made not in {info.id for info in sandplug.list_sandboxes("local")}
