"""What the gateway of `local` costs, beside a sandbox that shares the host's loopback.

Run it alone, as root, with `python -m tests.benchmarks.gateway [MEBIBYTES]`.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from sandplug import create_sandbox, open_sandbox
from tests.benchmarks.measuring import Row, race, table
from tests.egress.clients import curl, peak_memory, python
from tests.egress.world import World, gateway_of

SIDES = ("Gateway", "Direct")
AT_ONCE = """
import http.client
clients = [http.client.HTTPConnection("api.test") for _ in range(200)]
for each in clients:
    each.request("GET", "/")
print(sum(each.getresponse().read() == b"hello" for each in clients))
"""


def measure(folder, mebibytes=1024, rounds=5):
    with World(Path(folder)) as world:
        ours = {"SSL_CERT_FILE": str(world.authority), "TOKEN": os.urandom(20).hex()}
        with (
            mock.patch.dict(os.environ, ours | {"no_proxy": "*"}),
            open_sandbox("local?network=api.test") as listed,
            open_sandbox("local?hidden_env.TOKEN=api.test") as hiding,
            world.call(open_sandbox, "local?network=on") as direct,
        ):
            return _compare(listed, hiding, direct, mebibytes, rounds)


def _compare(listed, hiding, direct, mebibytes, rounds):
    def download(sandbox, scheme, size=mebibytes):
        url = f"{scheme}://api.test/zeros/{size}"
        return lambda: curl(sandbox, f"-k -o /dev/null -w '%{{size_download}}' {url}").output

    def at_once(sandbox):
        return lambda: python(sandbox, AT_ONCE)

    def life(spec):
        def run():
            with create_sandbox(spec) as sandbox:
                return sandbox.execute("true").exit_code

        return run

    for scheme in ("http", "https"):
        download(listed, scheme, 1)()
    small = peak_memory(gateway_of(listed)) / 2**20
    rows = [
        race(
            f"Download {mebibytes} MiB, {way}",
            download(sandbox, scheme),
            download(direct, scheme),
            rounds=rounds,
            most=most,
        )
        for way, sandbox, scheme, most in (
            ("HTTP", listed, "http", 2),
            ("HTTPS", listed, "https", 2),
            ("HTTPS with a hidden variable", hiding, "https", None),
        )
    ]
    large = peak_memory(gateway_of(listed)) / 2**20
    return [
        *rows,
        Row("The gateway's memory after that, and after 1 MiB", large, small, "MiB", most=1.2),
        race("200 connections at once", at_once(listed), at_once(direct), rounds=rounds),
        race(
            "Create, run and destroy", life("local?network=api.test"), life("local"), rounds=rounds
        ),
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(table("A list of hosts", SIDES, measure(scratch, *map(int, sys.argv[1:]))))
