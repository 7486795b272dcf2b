"""Runs the manual's shell examples in bash, in a folder that holds only `examples`.

Left out are the commands that install something, need an account or run a whole test suite. What
`pip install` names must exist in the checkout. A `console` block must print what it shows.
"""

import re
import shlex
import shutil
import subprocess
import tomllib

import pytest

from tests.manual.pages import ROOT, Block, blocks_of, environment_for, name_of, pages_with

LANGUAGES = ("sh", "bash", "console")
# Any other program is a vendor's or a framework's, and could reach an account.
KNOWN_PROGRAM = re.compile(r"(\w+=\S+ +)*(\w+=|(sandplug|python3?|printf|echo|cat|cd|eval) )")
LEFT_OUT = re.compile(r"-m venv|pytest|sandplug mcp|sandplug check(?!.* -k )|=\.\.\.")
INSTALL = re.compile(r"pip install ([^&#\n]*)(?:&& )?(?:#.*)?")


def commands_of(block):
    lines = block.code.replace("\\\n", " ").splitlines()
    if block.language == "console":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return lines


def script_of(block):
    commands = (INSTALL.sub("", command) for command in commands_of(block))
    return "\n".join(
        command
        for command in commands
        if KNOWN_PROGRAM.match(command) and not LEFT_OUT.search(command.partition(" #")[0])
    )


def assert_installable(arguments):
    for word in shlex.split(arguments):
        assert not word.startswith("sandplug"), "the packages are not on PyPI"
        if word.startswith("."):
            folder, _, extras = word.removesuffix("]").partition("[")
            project = tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
            offered = project.get("optional-dependencies", {})
            assert set(filter(None, extras.split(","))) <= offered.keys(), word


def run(block, page, folder):
    script = script_of(block)
    shutil.copytree(ROOT / "examples", folder / "examples")
    with environment_for(page, script) as env:
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    if block.language == "console":
        shown = [line for line in block.code.splitlines() if not line.startswith("$ ")]
        assert done.stdout.split() == " ".join(shown).split()


@pytest.mark.parametrize("page", pages_with(*LANGUAGES), ids=name_of)
def test_a_pages_commands_work(page, tmp_path):
    for number, block in enumerate(blocks_of(page, *LANGUAGES)):
        commands = "\n".join(commands_of(block))
        subprocess.run(["bash", "-n", "-c", commands], check=True)
        for arguments in INSTALL.findall(commands):
            assert_installable(arguments)
        if block.runs and script_of(block):
            run(block, page, tmp_path / str(number))


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("sh", "pip install . && sandplug run --no-such-flag -- true\necho next"),
        ("sh", "A=b python -c 'import socket; socket.gethostbyname(\"example.invalid\")' | cat"),
        ("console", "$ echo one\ntwo"),
    ],
)
def test_a_wrong_example_fails(language, code, tmp_path):
    with pytest.raises(AssertionError, match=r"No such option|may not leave loopback|'two'"):
        run(Block(language, code, runs=True), ROOT / "README.md", tmp_path)
