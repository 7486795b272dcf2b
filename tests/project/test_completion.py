"""The command line's completion, in a real bash."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
eval "$(_SANDPLUG_COMPLETE=bash_source sandplug)"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
_sandplug_completion sandplug
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("doc", "doctor"), ("check --rep", "--report"), ("run -s loc", "local")],
)
def test_commands_flags_and_providers_are_completed(typed, offered):
    env = {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    command = ["bash", "-c", SCRIPT, "bash", "sandplug", *typed.split()]
    assert subprocess.check_output(command, env=env, text=True).split() == [offered]
