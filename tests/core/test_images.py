"""What differs between images must not show in results."""

import pytest

from sandplug import Sandbox
from tests.support.backends import Shell

NAMES = ["name", "token", "path", "source", "job", "timeout", "folder", "state", "count", "marker"]


@pytest.mark.parametrize("locale", [{}, {"LC_ALL": "C.UTF-8"}])
def test_commands_and_code_see_the_images_variables_and_none_of_ours(tmp_path, locale):
    backend = Shell(tmp_path)
    backend.env |= dict.fromkeys(NAMES, "it's\nmine") | locale
    sandbox = Sandbox.wrap(backend)
    seen = dict(
        entry.split("=", 1) for entry in sandbox.run(["env", "-0"]).stdout.decode().split("\0")[:-1]
    )
    assert seen.pop("SANDPLUG_JOB")
    assert seen == backend.env | {"PWD": str(backend.workdir), "PYTHONUNBUFFERED": "1"}
    result = sandbox.run_code(
        f"import os; print({{os.environ[name] for name in {NAMES}}}); os._exit(0)"
    )
    assert result.stdout == '{"it\'s\\nmine"}\n'


@pytest.mark.parametrize("path", ["stray", "stray/log"])
def test_a_stray_nul_far_into_a_file_hides_no_match(anywhere, path):
    anywhere.write("stray/log", b"hit\n" + b"x\n" * 100_000 + b"\0\nhit\n")
    anywhere.write("stray/program", b"\x7fELF\0hit\n")
    found = anywhere.grep("hit", path)
    assert ([match.line for match in found], found.truncated) == ([1, 100_003], False)
