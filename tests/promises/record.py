"""`python -m tests.promises.record` writes `recorded/` anew, by running the release."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from sandplug import create_sandbox
from tests.promises import programs, release, surface


def describe(checkout):
    assert programs.sandplug.__file__.startswith(checkout)
    # This one needs an environment of its own, and its class is called by its framework alone.
    modules = set(surface.public_modules(Path(checkout))) - {
        "sandplug.integrations.deepagents_code"
    }
    return surface.describe(Path(checkout), sorted(modules))


def save_snapshot():
    with create_sandbox("local") as sb:
        sb.write("deep/é note", programs.NOTE)
        sb.run("chmod 751 deep/*; ln -s deep link; mkdir empty; echo rc >~/.rc", check=True)
        return sb.snapshot()


def main():
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o1777)
        os.environ["SANDPLUG_STATE_DIR"] = scratch
        checkout = release.check_out(f"{scratch}/release")
        folders = release.sources(checkout, core=True)
        described = release.call(folders, "tests.promises.record:describe", checkout)
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in described.items())
        shutil.rmtree(release.RECORDED, ignore_errors=True)
        release.RECORDED.mkdir()
        (release.RECORDED / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        snapshot = release.call(folders, "tests.promises.record:save_snapshot")
        shutil.copy(*Path(scratch).glob(f"*/{snapshot}.v1.tar"), release.RECORDED)


if __name__ == "__main__":
    main()
