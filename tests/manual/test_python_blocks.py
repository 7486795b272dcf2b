"""Runs every Python block of the manual as a program, with its own names and an empty folder."""

import ast
import subprocess
import sys

import pytest

from tests.manual.pages import ROOT, blocks_of, environment_for, name_of, pages_with

# A page's blocks share a process, as most of their time goes into importing an SDK.
IN_TURN = """
import os, runpy, sys
for program in sys.argv[1:]:
    os.chdir(os.path.dirname(program))
    sys.argv[:] = [program]
    runpy.run_path(program, run_name="__main__")
"""


@pytest.mark.parametrize("page", pages_with("python"), ids=name_of)
def test_a_pages_blocks_run_or_at_least_compile(page, tmp_path):
    programs = []
    for number, block in enumerate(blocks_of(page, "python"), start=1):
        compile(block.code, f"block {number}", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if block.runs:
            (folder := tmp_path / f"block-{number}").mkdir()
            programs.append(folder / "block.py")
            programs[-1].write_text(block.code)
    if programs:
        with environment_for(page, "".join(each.read_text() for each in programs)) as env:
            command = [sys.executable, "-c", IN_TURN, *programs]
            done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_the_example_finds_and_fixes_its_bug(tmp_path):
    command = [sys.executable, ROOT / "examples/fix_a_bug.py"]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert (lines[0], lines[-1]) == ("With the bug: 1", "After the fix: 0")
