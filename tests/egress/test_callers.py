"""The gateway links itself to each kind of `local` sandbox, whoever starts it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from hashlib import sha256
from pathlib import Path

import pytest

from tests.docker.test_containers import add_program
from tests.egress.site import TOKEN
from tests.local.callers import USERS
from tests.support.podman import archive_of, make_image_root

PROGRAM = """
import json, sys, sandplug
from tests.local import callers

user, options = json.loads(sys.argv[1])
if user:
    callers.become(user)
with sandplug.create_sandbox("local", hidden_env={"API_TOKEN": "api.test"}, **options) as sandbox:
    print(sandbox.execute('curl -s -H "X-Key: $API_TOKEN" https://api.test other.test').output)
    print(*sandbox.denied_hosts())
"""


@pytest.fixture
def folder(world):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        shutil.copy(world.authority, folder)
        yield Path(folder)


def image_with_curl(folder):
    add_program(make_image_root(folder / "root"), "curl")
    layer = archive_of(folder / "root")
    config = {"os": "linux", "rootfs": {"diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]}}
    (saved := folder / "saved").mkdir()
    (saved / "layer.tar").write_bytes(layer)
    (saved / "config.json").write_text(json.dumps(config))
    (saved / "manifest.json").write_text('[{"Config": "config.json", "Layers": ["layer.tar"]}]')
    (folder / "image.tar").write_bytes(archive_of(saved))
    return f"docker-archive:{folder}/image.tar"


@pytest.mark.parametrize(
    ("user", "kind"),
    [
        ("ordinary user", "bwrap"),
        pytest.param("ordinary user", "image", marks=pytest.mark.slow),
        pytest.param("ordinary user", "unshare", marks=pytest.mark.slow),
        pytest.param("user with a range", "image", marks=pytest.mark.slow),
        pytest.param("root", "unshare", marks=pytest.mark.slow),
        pytest.param("root", "image", marks=pytest.mark.slow),
    ],
)
def test_hosts_and_hidden_variables_hold(world, seen, folder, user, kind):
    options = {"image": image_with_curl(folder)} if kind == "image" else {"engine": kind}
    done = world.call(
        subprocess.run,
        [sys.executable, "-c", PROGRAM, json.dumps([USERS.get(user), options])],
        env=os.environ | {"SSL_CERT_FILE": f"{folder}/ca.pem", "XDG_CACHE_HOME": f"{folder}/cache"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "hello\nother.test\n", done.stderr
    assert [each.headers["X-Key"] for each in seen] == [TOKEN]
