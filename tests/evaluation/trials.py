"""Runs the real `harbor` program on the tasks beside this file. It needs root."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.local.images import make_busybox_image
from tests.support.backends import tool

ENVIRONMENT = "sandplug.integrations.harbor:SandplugEnvironment"
QUIET = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
# A network that leads nowhere, with one site under two names.
_IN_OWN_NETWORK = """
busybox ip link set lo up && busybox ip address add 10.9.0.1/32 dev lo || exit
echo '10.9.0.1 api.test other.test' >hosts && busybox mount --bind hosts /etc/hosts || exit
echo hello >index.html
busybox httpd -f -p 80 &
"$@"
status=$?
kill $!
exit $status
"""


def save_image(folder):
    """The private Podman engine's BusyBox image, for `local`."""
    return f"oci:{make_busybox_image(folder)}:base"


def copy_tasks(folder, image, *names):
    for name in names:
        shutil.copytree(Path(__file__).with_name("tasks") / name, folder / "tasks" / name)
    for path in (*folder.glob("tasks/*/task.toml"), *folder.glob("tasks/*/*/Dockerfile")):
        path.write_text(path.read_text().replace("BASE_IMAGE", image))
    if "package" in names:
        _build_package(folder / "greet", folder / "tasks/package/environment/greet.deb")


def _build_package(root, target):
    control = (
        "Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: greet\n"
    )
    for name, text in {
        "DEBIAN/control": control,
        "bin/greet": '#!/bin/sh\necho "Hello, $1"',
    }.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    subprocess.run(
        [tool("dpkg-deb"), "-Zgzip", "-b", root, target], check=True, capture_output=True
    )


def run_harbor(folder, spec, *options):
    """The record of each trial. Harbor exits with 0 even when one crashes."""
    harbor = [Path(sys.executable).with_name("harbor"), "run", "-p", "tasks", "-o", "jobs"]
    harbor += ["-e", ENVIRONMENT, "--ek", f"spec={spec}", "--yes", "--quiet", *options]
    done = subprocess.run(
        ["unshare", "--net", "--mount", "sh", "-c", _IN_OWN_NETWORK, "sh", *harbor],
        cwd=folder,
        env=os.environ | QUIET | {"HOME": str(folder), "XDG_CACHE_HOME": f"{folder}/cache"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(path.read_text()) for path in folder.glob("jobs/*/*/result.json")]


def rewards(trials):
    for trial in trials:
        assert not trial["exception_info"], trial["exception_info"]["exception_traceback"]
    return {trial["task_name"]: trial["verifier_result"]["rewards"] for trial in trials}
