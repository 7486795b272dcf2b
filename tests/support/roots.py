"""The files of an image, taken from this machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.backends import tool

PACKAGES = ("bash", "coreutils", "dash", "findutils", "grep", "mawk", "sed", "tar")


def make_python_root(root):
    """This machine's shells, utilities and Python, as a slim Debian image has them."""
    owned = subprocess.check_output(["dpkg", "-L", *PACKAGES], text=True).split()
    programs = [path for path in owned if "/bin/" in path and os.path.isfile(path)]
    programs += [tool("setsid"), tool("curl"), "/usr/bin/awk", "/usr/bin/python3"]
    python = Path(os.path.realpath("/usr/bin/python3").replace("/bin/", "/lib/"))
    shutil.copytree(
        python, root / python.relative_to("/"), ignore=shutil.ignore_patterns("config-*", "test")
    )
    extensions = map(str, python.glob("lib-dynload/*.so"))
    linked = subprocess.run(["ldd", *programs, *extensions], capture_output=True, text=True).stdout
    for folder in ("usr/bin", "tmp", "etc"):
        (root / folder).mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "bin").symlink_to("usr/bin")
    for path in {*programs, *re.findall(r"(/\S+) \(0x", linked)}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    return root
