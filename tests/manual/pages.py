"""The manual's examples, and the environment that a page's examples run in."""

import contextlib
import os
import re
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.podman import podman_engine
from tests.support.services import emulator_of, own_state, sole_use_of_example

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("packages/*/README.md")),
]
PROVIDER_OF_PAGE = {"delegation": "agentkit"}
_BLOCK = re.compile(r"^ *(<!-- not run -->\n+)? *```(\w+)\n(.*?)^ *```", re.M | re.S)
# Python runs this file at its start, so that an example's every Python process stays on loopback.
_GUARD = ROOT / "tests/support/guard.py"


@dataclass
class Block:
    language: str
    code: str
    runs: bool


def blocks_of(page, *languages):
    """A page about Kubernetes needs a cluster, and a package's README repeats its page."""
    page_runs = page.stem != "kubernetes" and "packages" not in page.relative_to(ROOT).parts
    return [
        Block(language, textwrap.dedent(code), page_runs and not not_run)
        for not_run, language, code in _BLOCK.findall(page.read_text())
        if language in languages
    ]


def pages_with(*languages):
    """Vertex AI's page is slow: each of its programs imports Google's large SDK."""
    return [
        pytest.param(page, marks=pytest.mark.slow) if page.stem == "vertex" else page
        for page in PAGES
        if blocks_of(page, *languages)
    ]


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


@contextlib.contextmanager
def environment_for(page, code):
    """A provider's page gets that provider's emulator, and code that names Docker an engine."""
    name = PROVIDER_OF_PAGE.get(page.stem, page.stem)
    with contextlib.ExitStack() as stack:
        uses_example = re.search(r"""["' ]example[?"' ]""", code)
        stack.enter_context(sole_use_of_example() if uses_example else own_state())
        if name == "docker" or re.search(r"""["' =]docker[?:"' ]""", code):
            stack.enter_context(podman_engine())
        env = dict(os.environ)
        if emulator_class := emulator_of(name):
            env = stack.enter_context(emulator_class()).environment()
        elif name != "docker":
            env.pop("SANDPLUG_SANDBOX", None)
        site = stack.enter_context(tempfile.TemporaryDirectory())
        Path(site, "sitecustomize.py").symlink_to(_GUARD)
        path = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
        yield {**env, "PATH": path, "PYTHONPATH": site}
