"""`nox` runs all that decides whether a change lands. `nox -l` lists the longer sessions too.

Most sessions share one environment. Each folder of tests is a session of its own, so that a
process imports only the SDK or the frameworks that its tests need.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = True
nox.options.parallel = min((os.cpu_count() or 1) + 2, 8)  # Most tests also wait for processes.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Uncached, some SDKs take 20 s to import.

PROJECT = nox.project.load_toml("pyproject.toml")
PROVIDERS = sorted(path.parent for path in Path("packages").glob("*/pyproject.toml"))
PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
SHARED = Path(".nox/environment").resolve()
PINNED = ("-c", "constraints.txt")
LOCAL_CONTRACT = "tests/kit/test_contract.py::TestLocal"
ON_A_CLUSTER = ("python", "-m", "tests.kubernetes.cluster", "pytest", "-q", "tests/kubernetes")
WORKERS = ("-n", str(nox.options.parallel), "--dist", "loadscope")

# Started first, so that the run does not end with one of them alone on the machine.
LONGEST_FIRST = (
    "kit",
    "core",
    "manual",
    "promises",
    "everywhere",
    "integrations",
    "local",
    "vertex",
)
# These are too long for one process, and import nothing large.
IN_TWO_PROCESSES = ("kit",)
FOLDERS = sorted(
    {path.parts[1] for path in Path("tests").glob("*/**/test_*.py")},
    key=lambda name: ([*LONGEST_FIRST, name].index(name), name),
)
APART = [name for name in FOLDERS if Path("tests", name, "requirements.txt").exists()]
CONFLICTING_EXTRAS = {"harbor", "mini-swe-agent", "smolagents"}  # tests/evaluation installs them.
TOGETHER = [name for name in FOLDERS if name not in (*APART, "kubernetes")]


def find_pythons():
    """The interpreters on PATH and under pyenv, by version, from the oldest."""
    folders = [*os.get_exec_path(), *PYENV.glob("versions/3.*/bin")]
    found = {}
    for path in (path for folder in folders for path in Path(folder).glob("python3.1[1-9]")):
        if "shims" not in path.parts:
            release = subprocess.check_output([path, "--version"], text=True)
            found.setdefault(tuple(map(int, re.findall(r"\d+", release)[:3])), str(path))
    return dict(sorted(found.items()))


PYTHONS = find_pythons()


def python_from(*version):
    """The oldest interpreter of this version or later, or else a name that nox reports missing."""
    missing = ".".join(map(str, version[:2]))
    return next((path for found, path in PYTHONS.items() if found >= version), missing)


OLDEST = python_from(3, 11)
MAIN = python_from(3, 11, 5)  # Some of the frameworks need that much.
NEWEST = python_from(*max(PYTHONS, default=(3, 11)))
# The interpreter of `run_code` runs on whatever Python an image has.
GUEST_PYTHONS = [*PYENV.glob("versions/3.[68].*/bin/python3"), OLDEST, NEWEST]
os.environ.setdefault("SANDPLUG_TEST_PYTHONS", os.pathsep.join(map(str, GUEST_PYTHONS)))


def group(*names):
    return nox.project.dependency_groups(PROJECT, *names)


def everything():
    """Every package with all of its extras, but for those that conflict."""
    for folder in (Path(), *PROVIDERS, Path("examples/sandplug-example")):
        project = nox.project.load_toml(folder / "pyproject.toml")["project"]
        extras = sorted(project.get("optional-dependencies", {}).keys() - CONFLICTING_EXTRAS)
        yield f"./{folder}[{','.join(extras)}]".removesuffix("[]")


def sharing(**options):
    """Declares a session that calls `run`."""
    return nox.session(python=False, requires=["environment"], allow_parallel=True, **options)


def run(session, program, *arguments):
    """Run a program of the shared environment, as if that were activated."""
    path = os.pathsep.join([str(SHARED / "bin"), *os.get_exec_path()])
    env = {"PATH": path, "VIRTUAL_ENV": str(SHARED)}
    session.run(SHARED / "bin" / program, *arguments, env=env, external=True)


@nox.session(python=False, allow_parallel=True)
def environment(session):
    """Install every package, extra and tool into .nox/environment."""
    session.run("uv", "venv", "-q", "--allow-existing", "--python", MAIN, SHARED)
    wanted = [*(f"-e{each}" for each in everything()), *group(*PROJECT["dependency-groups"])]
    session.run("uv", "pip", "install", "-q", "--python", SHARED, *PINNED, *wanted)


@sharing()
def kubernetes(session):
    """The provider on a real cluster, whose node is a QEMU guest."""
    run(session, *ON_A_CLUSTER, "--durations=5", *session.posargs)


@sharing()
def types(session):
    """mypy, strict, on the source; mypy and pyright on a user's program."""
    program = "tests/typed/program.py"
    run(session, "mypy", *Path().glob("packages/*/src"), "examples/sandplug-example", program)
    run(session, "pyright", "--warnings", "--pythonpath", SHARED / "bin/python", program)


@sharing()
@nox.parametrize("folder", [nox.param(name, id=name) for name in TOGETHER])
def tests(session, folder):
    """One folder of tests."""
    workers = ("-n", "2", "--dist", "loadscope") if folder in IN_TWO_PROCESSES else ()
    run(session, "pytest", "-q", "--durations=5", *workers, f"tests/{folder}", *session.posargs)


@nox.session(python=False, allow_parallel=True)
@nox.parametrize("folder", [nox.param(name, id=name) for name in APART])
def apart(session, folder):
    """One folder of tests whose requirements conflict with the others'."""
    requirements = Path("tests", folder, "requirements.txt")
    wanted = re.search(r"^# python: 3\.(\d+)", requirements.read_text(), re.M)
    python = python_from(3, int(wanted[1])) if wanted else MAIN
    venv = SHARED.with_name(folder)
    session.run("uv", "venv", "-q", "--clear", "--python", python, venv)
    session.run("uv", "pip", "install", "-q", "--python", venv, "-r", requirements, *group("test"))
    path = os.pathsep.join([str(venv / "bin"), *os.get_exec_path()])
    session.run(venv / "bin/pytest", "-q", f"tests/{folder}", *session.posargs, env={"PATH": path})


@nox.session(python=NEWEST, allow_parallel=True)
def newest(session):
    """The core on the newest Python. `.ci/run` brings conda-forge's, which lacks parts of `os`."""
    session.install(*PINNED, "-e.[testing]", *group("test"))
    chosen = ["--rules=sample", LOCAL_CONTRACT, "tests/local/test_crashes.py"]
    session.run("pytest", "-q", *(session.posargs or chosen))


@nox.session(python=OLDEST, allow_parallel=True)
def oldest(session):
    """The core on the oldest Python, with the lowest versions that it declares.

    Debian's 3.11.2 has faults of its own in `re`, so every rule of searching runs.
    """
    project = PROJECT["project"]
    declared = [*project["dependencies"], *project["optional-dependencies"]["testing"]]
    lowest = [each.partition(",")[0].replace(">=", "==") for each in declared]
    session.install("-e.", *lowest, *group("test"))
    chosen = ["--rules=sample", "--whole-area=search", LOCAL_CONTRACT, "tests/core/test_spec.py"]
    session.run("python", "-m", "pytest", "-q", *(session.posargs or chosen))
    session.run("sandplug", "run", "--", "true")


@nox.session(python=False, allow_parallel=True)
def package(session):
    """Build every wheel, and run the README's command from the core's, on the newest Python."""
    with tempfile.TemporaryDirectory() as scratch:
        session.run(NEWEST, "tests/check_packages.py", scratch)


@sharing()
def docs(session):
    """Build the manual, strictly, and look for every public name in its reference."""
    run(session, "mkdocs", "build", "-q", "--strict")
    run(session, "python", "tests/check_reference.py", "site/api/index.html")


@sharing()
def lint(session):
    """ruff on all code, and shellcheck on the scripts."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    session.run("shellcheck", ".ci/run", *Path().glob("packages/*/src/**/*.sh"))


@sharing(default=False)
def matrix(session):
    """Every rule of the contract on every target, where `tests` runs a sample on most."""
    contracts = [path for name in TOGETHER for path in Path("tests", name).glob("test_contract.py")]
    contracts.append("tests/local/test_images.py::TestImage")
    run(session, "pytest", *WORKERS, "--rules=all", *(session.posargs or contracts))


@sharing(default=False)
def kubernetes_kit(session):
    """Every rule of the contract, and the slow tests, on a real cluster."""
    run(session, *ON_A_CLUSTER, "-m", "slow or not slow", "--rules=all", *session.posargs)


@sharing(default=False)
def slow(session):
    """The soak run, the huge files, and the providers' slower contracts."""
    run(session, "pytest", "-m", "slow", "--rules=all", *session.posargs)


@sharing(default=False)
def rust_coreutils(session):
    """The whole contract with rust-coreutils in place of GNU's. It needs mmdebstrap."""
    root = SHARED.with_name("debian-13")
    if not (root / "usr/bin/coreutils").exists():
        packages = "base-files,bash,busybox,dash,findutils,grep,gzip,mawk,procps,python3,"
        packages += "rust-coreutils,sed,tar,util-linux"
        session.run("mmdebstrap", "--variant=extract", f"--include={packages}", "trixie", root)
    session.env["RUST_COREUTILS_ROOT"] = str(root)
    run(session, "pytest", "--rules=all", "tests/kit/on_rust_coreutils.py", *session.posargs)


@nox.session(python=[OLDEST, NEWEST], default=False)
def pythons(session):
    """All of the core's tests on the oldest and the newest Python."""
    session.install(*PINNED, "-e.[testing,images,hidden-env]", *group("test"))
    session.install(*PINNED, "-e./packages/sandplug-docker", "matplotlib", "pandas")
    chosen = ["tests/core", "tests/local", LOCAL_CONTRACT]
    session.run("pytest", *WORKERS, *(session.posargs or chosen))


@nox.session(python=False, default=False)
def wheels(session):
    """As `package`; then install from git with pip, and run each provider's wheel on its own."""
    with tempfile.TemporaryDirectory() as scratch:
        session.run(MAIN, "tests/check_packages.py", scratch, "--all")


@sharing(default=False)
def bench(session):
    """Measure beside the peers. With `-- --write`, update the manual's performance page."""
    run(session, "python", "-m", "tests.benchmarks", *session.posargs)


@nox.session(python=False, default=False)
def pin(session):
    """Add to constraints.txt what it lacks. With `-- --upgrade`, take the latest releases."""
    constraints = Path("constraints.txt")
    with tempfile.TemporaryDirectory() as scratch:
        wanted, compiled = Path(scratch, "wanted.txt"), Path(scratch, "compiled.txt")
        tools = [*group(*PROJECT["dependency-groups"]), "nox", "uv"]
        wanted.write_text("\n".join([*everything(), *tools]))
        compiled.write_text(constraints.read_text())  # uv keeps the versions that it finds here.
        options = ("-q", "--no-annotate", "--python", MAIN, *session.posargs)
        session.run("uv", "pip", "compile", *options, "-o", compiled, wanted)
        pins = re.findall(r"^[\w.-]+==\S+$", compiled.read_text(), re.M)
    constraints.write_text("# Written by `nox -s pin`.\n" + "\n".join(pins) + "\n")
