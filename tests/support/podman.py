"""A private Podman engine that serves the Docker Engine API. It needs root.

It has its own storage and its own pid, mount and network namespaces. So it reaches no registry,
its bridge and firewall rules never touch this machine's, and all that it started ends with it.
"""

import contextlib
import ctypes
import http.client
import io
import json
import os
import socket
import subprocess
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock
from urllib.parse import urlencode

from tests.support.backends import make_busybox_root, tool

IMAGE = "localhost/busybox:1"
# BusyBox also stands in for the provider's default image, so that a bare `docker` spec works.
_DEFAULT_IMAGE = "repo=docker.io/library/python&tag=3.12-slim"

_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
exit_command_delay = 2
"""
_REGISTRIES_CONF = """
[[registry]]
location = "127.0.0.1:5000"
insecure = true
"""
_BOOT = """
for folder in /run /dev/shm /var/lib; do mount -t tmpfs private "$folder" || exit; done
busybox ip link set lo up && exec catatonit -- "$@"
"""


class Podman:
    """`spec` opens a sandbox on this engine wherever `environment` is set."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.socket = f"{folder}/api.sock"
        self.spec = f"docker://?image={IMAGE}"
        self.environment = {
            "DOCKER_HOST": f"unix://{self.socket}",
            "DOCKER_CONFIG": f"{folder}/client",
            "DOCKER_CONTEXT": "",
            "DOCKER_TLS_VERIFY": "",
            "SANDPLUG_SANDBOX": self.spec,
        }
        self._process = None

    def api(self, method, path, body=None):
        """The status and the reply, through none of the provider's code."""
        with contextlib.closing(http.client.HTTPConnection("engine")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(120)
            connection.sock.connect(self.socket)
            is_json = isinstance(body, dict)
            headers = {"Content-Type": "application/json" if is_json else "application/x-tar"}
            connection.request(method, path, json.dumps(body) if is_json else body, headers)
            response = connection.getresponse()
            data = response.read()
        try:
            return response.status, json.loads(data)
        except ValueError:
            return response.status, data

    def containers(self):
        """The short ids of all containers, stopped ones too."""
        return {each["Id"][:12] for each in self.api("GET", "/containers/json?all=1")[1]}

    def import_image(self, name, root, changes=()):
        """`changes` are Dockerfile lines."""
        query = urlencode({"fromSrc": "-", "repo": name, "changes": changes}, doseq=True)
        status, said = self.api("POST", f"/images/create?{query}", archive_of(root))
        assert status == 200, said

    def in_its_network(self, function):
        """Call `function` on a thread whose loopback is the engine's."""

        def enter():
            with open(f"/proc/{self._process.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter).result()

    def start(self):
        assert os.geteuid() == 0, "the private Podman engine needs root"
        folder = self.folder
        for program in ("runc", "catatonit", "busybox"):
            tool(program)
        (folder / "net").mkdir()
        (folder / "containers.conf").write_text(_CONTAINERS_CONF)
        (folder / "registries.conf").write_text(_REGISTRIES_CONF)
        with open(folder / "log", "wb") as log:
            self._process = subprocess.Popen(
                [
                    *("unshare", "--net", "--pid", "--mount-proc", "--kill-child"),
                    *("sh", "-c", _BOOT, "sh", tool("podman")),
                    *(f"--root={folder}/root", f"--network-config-dir={folder}/net"),
                    *("--storage-driver=overlay", "--cgroup-manager=cgroupfs"),
                    *("--events-backend=file", "--runtime=runc"),
                    # An engine whose tests were killed ends once it has been idle for this long.
                    *("system", "service", "--time=900", f"unix://{self.socket}"),
                ],
                env={
                    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
                    "HOME": str(folder),
                    "CONTAINERS_CONF": f"{folder}/containers.conf",
                    "CONTAINERS_REGISTRIES_CONF": f"{folder}/registries.conf",
                },
                cwd=folder,  # conmon leaves a file there when a container runs out of memory.
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._await_socket()
        self.import_image(IMAGE, make_image_root(folder / "rootfs"))
        assert self.api("POST", f"/images/{IMAGE}/tag?{_DEFAULT_IMAGE}")[0] == 201

    def stop(self):
        if not self._process:
            return
        try:
            # Removal frees each container's cgroups, which would outlive the namespaces.
            with contextlib.suppress(OSError):
                for container in self.containers():
                    self.api("DELETE", f"/containers/{container}?force=1")
        finally:
            self._end_namespaces()
        for parent in Path("/sys/fs/cgroup").glob("*/libpod_parent"):
            for group in (parent / "conmon", parent):
                with contextlib.suppress(OSError):  # Another engine is using it.
                    group.rmdir()

    def _end_namespaces(self):
        """`unshare` exits once its child, the namespace's init, has taken the rest with it."""
        pid = self._process.pid
        if self._process.poll() is None:
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                os.kill(int(child), 9)
        self._process.wait(60)

    def _await_socket(self):
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                self.api("GET", "/_ping")
                return
            time.sleep(0.05)
        raise AssertionError(f"Podman did not start: {(self.folder / 'log').read_text()}")


def make_image_root(root):
    make_busybox_root(root)
    for name, mode in {"etc": 0o755, "root": 0o700, "tmp": 0o1777}.items():
        (root / name).mkdir()
        (root / name).chmod(mode)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/tmp:/bin/sh\n")
    return root


def archive_of(root):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(root, ".")
    return packed.getvalue()


@contextlib.contextmanager
def podman_engine():
    """Start an engine, and put its `environment` into this process's until the block ends."""
    with tempfile.TemporaryDirectory(prefix="podman-") as folder:
        engine = Podman(folder)
        try:
            engine.start()
            with mock.patch.dict(os.environ, engine.environment):
                yield engine
        finally:
            engine.stop()
