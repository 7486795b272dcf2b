"""Installs sandplug as its users do, and runs the main job outside the checkout.

Run by `nox -s package`, with a scratch folder as its argument. `nox -s wheels` adds `--all`.
"""

import subprocess
import sys
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
SCRATCH = Path(sys.argv[1])
EVERY_WAY = "--all" in sys.argv
TEST = "import unittest\n\nclass Sums(unittest.TestCase):\n    def test(self):\n        assert {}\n"


def run(*command, code=0):
    done = subprocess.run(command, cwd=SCRATCH, capture_output=True, text=True)
    assert done.returncode == code, f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def install(name, *requirements):
    run("uv", "venv", "-q", "--python", sys.executable, name)
    pins = ("-c", CHECKOUT / "constraints.txt")
    run("uv", "pip", "install", "-q", "--python", SCRATCH / name, *pins, *requirements)
    return SCRATCH / name / "bin/sandplug"


def main_job(sandplug):
    for claim, code, verdict in (("1 + 1 == 2", 0, "OK"), ("1 + 1 == 3", 1, "FAILED")):
        (SCRATCH / "some-project").mkdir(exist_ok=True)
        (SCRATCH / "some-project/test_sums.py").write_text(TEST.format(claim))
        line = "cd some-project && python3 -m unittest"
        assert verdict in run(sandplug, "run", "--copy", "./some-project", "--", line, code=code)


def build():
    """The wheels by package, each checked against the files that git tracks for it."""
    # A wheel is otherwise built from its source archive, which takes twice as long.
    direct = [] if EVERY_WAY else ["--wheel"]
    run("uv", "build", "-q", "--all-packages", *direct, "--project", CHECKOUT, "--out-dir", "dist")
    wheels = {path.name.partition("-")[0]: path for path in SCRATCH.glob("dist/*.whl")}
    assert len({path.name.split("-")[1] for path in wheels.values()}) == 1, "versions differ"
    for source in CHECKOUT.glob("packages/*/src"):
        with zipfile.ZipFile(wheels[source.parent.name.replace("-", "_")]) as wheel:
            packed = set(wheel.namelist())
        missing = set(run("git", "-C", source, "ls-files").splitlines()) - packed
        assert not missing, f"the wheel of {source.parent.name} lacks {missing}"
        assert any(name.endswith("/LICENSE") for name in packed), f"{source} has no licence"
    return wheels


def main():
    wheels = build()
    core = wheels.pop("sandplug")
    main_job(install("wheel", core))
    print(f"the wheel works on Python {sys.version.split()[0]}")
    if not EVERY_WAY:
        return

    run(sys.executable, "-m", "venv", "git")
    run("git/bin/pip", "install", "-q", f"git+{CHECKOUT.as_uri()}")
    main_job(SCRATCH / "git/bin/sandplug")
    print("the last commit works, installed with pip from git")

    for package, wheel in sorted(wheels.items()):
        name = package.removeprefix("sandplug_")
        is_emulated = any(CHECKOUT.glob(f"packages/*/src/{package}/emulator"))
        sandplug = install(name, core, f"{wheel}[emulator]" if is_emulated else wheel)
        assert "timeout" in run(sandplug, "providers", name)
        if is_emulated:
            assert run(sandplug, "emulate", name, "--", sandplug, "run", "--", "echo hi") == "hi\n"
        print(f"{name} works with only the core beside it")


if __name__ == "__main__":
    main()
