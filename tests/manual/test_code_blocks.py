"""Runs every Python block of the manual as a program of its own."""

import ast
import contextlib
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sandplug._config.plugins import load_provider, provider_names

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```python\n(.*?)^```", re.M | re.S)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PROVIDER_OF_PAGE = {"delegation": "agentkit"}


def blocks():
    for page in PAGES:
        for number, (not_run, code) in enumerate(BLOCK.findall(page.read_text()), start=1):
            yield pytest.param(page.stem, code, bool(not_run), id=f"{page.stem}-{number}")


@contextlib.contextmanager
def environment_for(page):
    name = PROVIDER_OF_PAGE.get(page, page)
    if name == "docker":
        from tests.support.podman import podman_engine

        with podman_engine():
            yield dict(os.environ)
    elif name in provider_names() and load_provider(name).emulator:
        with pkgutil.resolve_name(load_provider(name).emulator)() as emulator:
            yield emulator.environment()
    else:
        yield dict(os.environ)


def run(program, page, folder):
    guarded = f"import runpy, sys; sys.path.append({str(ROOT)!r}); import tests.support.guard; "
    guarded += "runpy.run_path(sys.argv.pop(), run_name='__main__')"
    with environment_for(page) as env:
        command = [sys.executable, "-c", guarded, program]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("page", "code", "not_run"), [*blocks()])
def test_a_block_runs_or_at_least_compiles(page, code, not_run, tmp_path):
    compile(code, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if not not_run:
        (tmp_path / "block.py").write_text(code)
        run(tmp_path / "block.py", page, tmp_path)


def test_the_example_finds_and_fixes_its_bug(tmp_path):
    lines = run(ROOT / "examples/fix_a_bug.py", "index", tmp_path).splitlines()
    assert (lines[0], lines[-1]) == ("With the bug: 1", "After the fix: 0")
