"""`nox` runs all that decides whether a change lands. `nox -l` lists the longer sessions too."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.error_on_missing_interpreters = True
nox.options.parallel = 2  # For the sessions that allow it, which mostly use one core each.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Uncached, some SDKs take 20 s to import.

PROJECT = nox.project.load_toml("pyproject.toml")
PROVIDERS = sorted(path.parent for path in Path("packages").glob("*/pyproject.toml"))
PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
PINNED = ("-c", "constraints.txt")
# Most tests wait for processes, so there are more workers than cores.
PARALLEL = ("-n", str(min((os.cpu_count() or 1) + 2, 8)), "--dist", "loadscope")


def pythons():
    """The interpreters on PATH and under pyenv, by version, from the oldest."""
    folders = [*os.get_exec_path(), *PYENV.glob("versions/3.*/bin")]
    found = {}
    for path in (path for folder in folders for path in Path(folder).glob("python3.1[1-9]")):
        if "shims" not in path.parts:
            release = subprocess.check_output([path, "--version"], text=True)
            found.setdefault(tuple(map(int, re.findall(r"\d+", release)[:3])), str(path))
    return dict(sorted(found.items()))


PYTHONS = pythons()
OLDEST = next(iter(PYTHONS.values()), None)
NEWEST = next(reversed(PYTHONS.values()), None)
MAIN = next((PYTHONS[version] for version in reversed(PYTHONS) if version < (3, 12)), OLDEST)
FROM_3_12 = next((path for version, path in PYTHONS.items() if version >= (3, 12)), NEWEST)


def group(*names):
    return nox.project.dependency_groups(PROJECT, *names)


def everything():
    """Every package with all of its extras, as arguments for an installer."""
    for folder in (Path(), *PROVIDERS, Path("examples/sandplug-example")):
        extras = nox.project.load_toml(folder / "pyproject.toml")["project"]
        yield f"-e./{folder}[{','.join(extras.get('optional-dependencies', ()))}]".removesuffix(
            "[]"
        )


def requirements(folder):
    return "-r", f"tests/{folder}/requirements.txt"


def install_all(session, *groups):
    session.install(*PINNED, *everything(), *group("test", "frameworks", *groups))


@nox.session(allow_parallel=True)
def lint(session):
    """ruff on all code, and shellcheck on the scripts."""
    session.install(*PINNED, "ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("shellcheck", ".ci/run", *Path().glob("packages/*/src/**/*.sh"), external=True)


@nox.session(python=MAIN, allow_parallel=True)
def types(session):
    """mypy, strict, on the source."""
    install_all(session, "lint")
    session.run("mypy", *Path().glob("packages/*/src"), "examples/sandplug-example")


@nox.session(allow_parallel=True)
def docs(session):
    """Build the manual, strictly."""
    session.install(*PINNED, "-e.[testing]", *group("docs"))
    session.run("mkdocs", "build", "--strict")


@nox.session(python=MAIN, allow_parallel=True)
def package(session):
    """Install from wheels and from git into clean environments, and run outside the checkout."""
    session.install(*PINNED, "uv")
    with tempfile.TemporaryDirectory() as scratch:
        session.run("python", "tests/check_packages.py", scratch)


@nox.session(python=OLDEST, allow_parallel=True)
def oldest(session):
    """The contract on the oldest patch release: Debian's 3.11.2 has faults of its own in `re`."""
    session.install(*PINNED, "-e.[testing]", *group("test"))
    session.run("pytest", *(session.posargs or ["tests/kit/test_contract.py::TestLocal"]))


@nox.session(python=NEWEST, allow_parallel=True)
def newest(session):
    """The core on the newest Python that is installed."""
    session.install(*PINNED, "-e.[testing]", *group("test"))
    chosen = ["tests/core", "tests/local", "tests/kit/test_contract.py::TestLocal"]
    session.run("pytest", *PARALLEL, *(session.posargs or ["-m", "not slow and not long", *chosen]))


@nox.session(python=MAIN, allow_parallel=True)
def agentkit_official(session):
    """The AgentKit emulator against the official clients, whose pins conflict with the others."""
    session.install(
        "-e.[testing]",
        "-e./packages/sandplug-agentkit[emulator]",
        *group("test"),
        *requirements("agentkit_official"),
    )
    session.run("pytest", "tests/agentkit_official", *session.posargs)


@nox.session(python=FROM_3_12, allow_parallel=True)
def deepagents_code(session):
    """The deepagents-code entry point, which needs Python 3.12."""
    session.install("-e.", *group("test"), *requirements("deepagents_code"))
    session.run("pytest", "tests/deepagents_code", *session.posargs)


@nox.session(python=MAIN)
def tests(session):
    """Every provider's contract, the frameworks' suites, and the examples in the manual."""
    install_all(session)
    session.run("pytest", *PARALLEL, *session.posargs)


@nox.session(python=MAIN, default=False)
def matrix(session):
    """Every rule of the contract on every target, where `tests` runs a sample on most."""
    install_all(session)
    contracts = sorted(Path().glob("tests/*/test_contract.py"))
    session.run("pytest", *PARALLEL, "--rules=all", *(session.posargs or contracts))


@nox.session(python=MAIN, default=False)
def slow(session):
    """The soak run, the huge files, and the providers' slower contracts."""
    install_all(session)
    session.run("pytest", "-m", "slow", "--rules=all", *session.posargs)


@nox.session(python=MAIN, default=False)
def bench(session):
    """Measure beside the peers. With `-- --write`, update the manual's performance page."""
    install_all(session)
    session.run("python", "-m", "tests.benchmarks", *session.posargs)


@nox.session(python=MAIN, default=False)
def pin(session):
    """Write constraints.txt anew, from the latest releases."""
    session.install("uv")
    wanted = [
        *(each.removeprefix("-e") for each in everything()),
        *group(*PROJECT["dependency-groups"]),
        "nox",
        "uv",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wanted.txt").write_text("\n".join(wanted))
        compiled = session.run(
            *(
                "uv",
                "pip",
                "compile",
                "-q",
                "--no-header",
                "--no-annotate",
                f"{scratch}/wanted.txt",
            ),
            silent=True,
        )
    pins = re.findall(r"^[\w.-]+==\S+$", compiled, re.M)
    Path("constraints.txt").write_text("# Written by `nox -s pin`.\n" + "\n".join(pins) + "\n")
