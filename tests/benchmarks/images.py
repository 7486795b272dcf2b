"""Images on `local`, beside Podman. Run as root: python -m tests.benchmarks.images [--tiny]"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from sandplug import create_sandbox
from tests.benchmarks.measuring import Row, race, table
from tests.local.images import call, copy_image, make_busybox_image, registry
from tests.support.podman import podman_engine

PEER = "localhost/peer:1"


def measure(folder, *, rounds=21, crowd=100):
    folder = Path(folder)
    folder.chmod(0o755)
    image = f"docker-archive:{folder}/image.tar:{PEER}"
    copy_image(f"oci:{make_busybox_image(folder)}:app", image)
    places = {"XDG_CACHE_HOME": f"{folder}/cache", "SANDPLUG_STATE_DIR": f"{folder}/state"}
    with mock.patch.dict(os.environ, places):
        name = _cached(folder, image)
        return [
            _against_podman(name, folder / "image.tar", rounds),
            _fork(name, rounds),
            _crowd(name, folder, crowd),
        ]


def _cached(folder, image):
    """Through a registry, as an archive would be read again for each sandbox."""
    with registry(folder) as address:
        copy_image(image, f"docker://{address}/peer")
        _whole_life(create_sandbox("local", image=f"{address}/peer"))
    return f"{address}/peer"


def _whole_life(context):
    with context as sandbox:
        return sandbox.execute("true").exit_code


def _against_podman(image, archive, rounds):
    with podman_engine() as engine:
        assert engine.api("POST", "/images/load", archive.read_bytes())[0] == 200

        def theirs():
            """The fewest calls that its API allows, with none of sandplug's code."""
            spec = {"Image": PEER, "Cmd": ["true"], "HostConfig": {"NetworkMode": "none"}}
            path = "/containers/" + engine.api("POST", "/containers/create", spec)[1]["Id"]
            engine.api("POST", f"{path}/start")
            code = engine.api("POST", f"{path}/wait")[1]["StatusCode"]
            engine.api("DELETE", path)
            return code

        return race(
            "create, run and destroy, against Podman",
            lambda: _whole_life(create_sandbox("local", image=image)),
            theirs,
            rounds=rounds,
            most=1 / 5,
        )


def _fork(image, rounds):
    with create_sandbox("local", image=image) as parent:
        parent.run("for n in $(seq 100); do head -c 100000 /dev/urandom >$n; done", check=True)
        return race(
            "the same for a fork with 10 MB in 100 files, against a new sandbox",
            lambda: _whole_life(parent.fork()),
            lambda: _whole_life(create_sandbox("local", image=image)),
            rounds=rounds,
            most=2,
        )


def _crowd(image, folder, count):
    def megabytes(*names):
        return int(call("du", "-sck", *(folder / name for name in names)).split()[-2]) / 1000

    one = megabytes("cache")
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(create_sandbox("local", image=image)).run("true", check=True)
        used = megabytes("cache", "state")
    return Row(f"disk for {count} sandboxes, against as many copies", used, one * count, "MB")


if __name__ == "__main__":
    sizes = {"rounds": 1, "crowd": 3} if "--tiny" in sys.argv else {}
    with tempfile.TemporaryDirectory() as scratch:
        print(table("Images on local", ("sandplug", "Other"), measure(scratch, **sizes)))
