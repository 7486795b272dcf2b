"""A real Debian, in which apt installs from a mirror on loopback. Making it needs apt's sources."""

import functools
import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.local import images
from tests.local.callers import USERS
from tests.local.conftest import LINES, run_as

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

CONTROL = "Package: daemon\nVersion: 1\nArchitecture: all\nMaintainer: x <x@x>\nDescription: x\n"
POSTINST = """#!/bin/sh -e
useradd --system --uid 321 --user-group served
install -d -o served -g served -m 700 /var/lib/served
"""


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debian")
    root, layout = folder / "root.tar", folder / "oci"
    make = ("mmdebstrap", "--mode=root", "--variant=apt", "--include=passwd", "bookworm", root)
    images.call("unshare", "--mount", "--pid", "--fork", "--mount-proc", *make)
    images.call("umoci", "init", f"--layout={layout}")
    images.call("umoci", "new", f"--image={layout}:1")
    images.call("umoci", "raw", "add-layer", f"--image={layout}:1", root)
    with images.registry(folder) as address:
        images.copy_image(f"oci:{layout}:1", f"docker://{address}/debian")
        yield f"{address}/debian"


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    package, served = tmp_path_factory.mktemp("package"), tmp_path_factory.mktemp("mirror")
    (package / "DEBIAN").mkdir()
    (package / "DEBIAN/control").write_text(CONTROL)
    (package / "DEBIAN/postinst").write_text(POSTINST)
    (package / "DEBIAN/postinst").chmod(0o755)
    package.chmod(0o755)
    deb = served / "daemon.deb"
    images.call("dpkg-deb", "--build", package, deb)
    digest = images.call("sha256sum", deb).split()[0]
    details = f"Filename: ./daemon.deb\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
    (served / "Packages").write_text(CONTROL + details)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("caller", ["root", *USERS])
def test_apt_installs_a_package_that_has_a_user_of_its_own(debian, mirror, caller):
    lines = [
        f"echo 'deb [trusted=yes] {mirror} ./' >/etc/apt/sources.list"
        " && rm -f /etc/apt/sources.list.d/* && apt-get update && apt-get install -y daemon",
        "stat -c %U /var/lib/served",
        "su served -s /bin/sh -c 'touch /var/lib/served/pid && id -u'",
    ]
    options = {"image": debian, "network": True}
    said = run_as(USERS.get(caller), LINES, options=options, lines=lines)
    installed, owner, dropped = json.loads(said)
    assert installed["exit_code"] == 0, installed["output"]
    if caller == "ordinary user":
        assert (owner["output"], dropped["exit_code"]) == ("root\n", 1)
    else:
        assert (owner["output"], dropped["output"]) == ("served\n", "321\n")
