"""A private network with servers, names and an authority of its own. It needs root.

It is a network namespace with no link to anything, so every address in it is the test's own,
those that look public too. While it exists, each gateway of this process starts and dials in it.
"""

import contextlib
import ctypes
import functools
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from sandplug._local import state
from sandplug._local.egress import launching
from tests.egress.site import Site
from tests.support.backends import tool

PUBLIC, PRIVATE, LINK_LOCAL, OWN = "11.0.0.7", "10.1.2.3", "169.254.77.7", "12.0.0.1"
NAMES = {
    PUBLIC: "api.test git.test other.test notapi.test api.test.other.test untrusted.test "
    "wild.test a.wild.test b.a.wild.test moving.wild.test",
    PRIVATE: "db.test private.wild.test proxy.test",
    LINK_LOCAL: "near.test near.wild.test",
    OWN: "own.wild.test",
    "127.0.0.1": "localhost loop.test loop.wild.test",
    "::1": "six.test",
}
_NEW_MOUNTS_AND_NETWORK = 0x20000 | 0x40000000
_BOOT = f"""
busybox mount --make-rprivate / && busybox ip link set lo up &&
busybox ip address add {OWN}/32 dev lo &&
for address in {PUBLIC} {PRIVATE} {LINK_LOCAL}; do
  busybox ip route add local $address dev lo src 127.0.0.1 table local || exit
done &&
busybox mount --bind hosts /etc/hosts && busybox mount --bind resolv.conf /etc/resolv.conf
"""


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def finish_request(self, request, address):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self.tls:
                request = stack.enter_context(self.tls.wrap_socket(request, server_side=True))
            self.RequestHandlerClass(request, address, self)


class World:
    """Serves `Site` on ports 80 and 8080, and with TLS on 443 and 8443, at `address`.

    Attributes:
        seen: Each request that the site got: its address, path and headers.
        asked_of_proxy: The target and the login of each request that a `Proxy` got.
    """

    def __init__(self, folder, address="0.0.0.0"):
        assert os.geteuid() == 0, "the private network needs root"
        self.folder = folder
        self._address = address
        self.authority = folder / "ca.pem"
        self.seen = []
        self.asked_of_proxy = []
        self._stack = contextlib.ExitStack()
        self._thread = self._stack.enter_context(ThreadPoolExecutor(1))

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.rename({})
            (self.folder / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:1\n")
            (self.folder / "files").mkdir()
            self.call(self._leave_the_machines_network)
            start = functools.partial(self.call, launching._start)
            self._stack.enter_context(mock.patch.object(launching, "_start", start))
            self.tls = make_certificates(self.folder)
            for port in (80, 8080, 443, 8443):
                self.serve(port, Site, tls=self.tls if port % 1000 == 443 else None)
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def call(self, function, *arguments, **options):
        """Run it inside the world. Threads and processes that it starts are inside too."""
        return self._thread.submit(function, *arguments, **options).result()

    def serve(self, port, handler, *, tls=None, family=None, address=None):
        def start():
            kind = type("Server", (Server,), {"address_family": family} if family else {})
            server = self._stack.enter_context(kind((address or self._address, port), handler))
            server.tls, server.world = tls, self
            threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
            self._stack.callback(server.shutdown)

        self.call(start)

    def rename(self, moved):
        """Give some names other addresses than the usual ones."""
        usual = {name: address for address, names in NAMES.items() for name in names.split()}
        lines = [f"{address} {name}\n" for name, address in (usual | moved).items()]
        (self.folder / "hosts").write_text("".join(lines))

    def _leave_the_machines_network(self):
        tool("busybox")
        assert ctypes.CDLL(None).unshare(_NEW_MOUNTS_AND_NETWORK) == 0
        subprocess.run(["sh", "-c", _BOOT], cwd=self.folder, check=True)


def make_certificates(folder):
    """Writes the authority to `ca.pem`, and gives the servers' context."""
    names = " ".join(NAMES.values()).replace("untrusted.test", "").split()
    subjects = ",".join([*(f"DNS:{name}" for name in names), f"IP:{PRIVATE}", "IP:127.0.0.1"])
    new = f"{tool('openssl')} req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for line in (
        f"{new} -subj /CN=tests -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"{new} -subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key "
        f"-addext basicConstraints=CA:FALSE -addext subjectAltName={subjects}",
    ):
        subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem", folder / "site.key")
    return context


def gateway_of(sandbox):
    """The pid of the process that listens on the control socket in this sandbox's folder."""
    with state.connect(f"{state.state_folder('local')}/{sandbox.id}", "gateway") as peer:
        return struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
