"""What the packages import: no circles, and nothing that macOS or Windows lacks."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WITHOUT_LINUX = """
import sys
import anyio, asyncio, click, httpcore, httpx, os, signal, socket, subprocess, tarfile

for module in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"):
    sys.modules[module] = None
for owner, names in {
    os: "fork getuid geteuid getgid killpg O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_PATH pidfd_open "
    "register_at_fork",
    signal: "SIGHUP SIGKILL SIGPIPE SIGWINCH",
    socket: "AF_UNIX",
}.items():
    for name in names.split():
        vars(owner).pop(name, None)

import sandplug, sandplug.provider, sandplug.testing, sandplug.integrations.tools
from sandplug._cli import main
from sandplug._config.plugins import load_provider

for name in sandplug.__all__:
    getattr(sandplug, name)
for name in sys.argv[1:]:
    load_provider(name).options_model()
sys.argv = ["sandplug", "--help"]
main()
"""


def imports_under(folders):
    """Each module's imports of the others, also those inside functions or for typing alone."""
    paths = {
        ".".join(path.relative_to(folder).with_suffix("").parts): path
        for folder in folders
        for path in folder.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    graph = {}
    for name, path in paths.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                written = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(written, name.rpartition(".")[0])
                members = (f"{base}.{alias.name}" for alias in node.names)
                imported.update(each if each in modules else base for each in members)
        graph[name.removesuffix(".__init__")] = imported & modules
    return graph


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_no_import_goes_round_in_a_circle():
    graph = imports_under(ROOT.glob("packages/*/src"))
    assert "sandplug._errors" in graph["sandplug._sandbox"] | graph["sandplug"]
    assert circle_in(graph) is None


@pytest.mark.parametrize(
    "back", ["from . import a", "import pkg.a", "def late():\n from .a import x", "from . import x"]
)
def test_a_circle_is_noticed_however_it_is_written(back, tmp_path):
    (package := tmp_path / "pkg").mkdir()
    for name, source in {"__init__": "from .a import x", "a": "from . import b", "b": back}.items():
        (package / f"{name}.py").write_text(source)
    assert "pkg.a imports pkg.b" in circle_in(imports_under([tmp_path]))


def test_the_core_and_every_packaged_provider_load_without_what_only_linux_has():
    names = [path.name.removeprefix("sandplug-") for path in ROOT.glob("packages/sandplug-*")]
    command = [sys.executable, "-c", WITHOUT_LINUX, *names]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "doctor" in done.stdout
