"""Makes images and serves them: with real tools, and by hand where those refuse the content."""

import contextlib
import gzip
import hashlib
import io
import json
import platform
import socket
import subprocess
import tarfile
from pathlib import Path

from tests.lifecycle.helpers import eventually
from tests.support.backends import tool
from tests.support.podman import make_image_root

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
_OCI = "application/vnd.oci.image"


def call(program, *arguments):
    done = subprocess.run([tool(program), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def make_busybox_image(folder):
    """An OCI layout with the tags `base`, and `app`, whose further layers delete and replace."""
    root, layout = make_image_root(folder / "root"), folder / "busybox"
    (root / "etc/group").write_text("root:x:0:\nagent:x:1000:\nstaff:x:50:agent\n")
    for name in ("old/gone", "old/kept", "emptied/gone", "usr/lib/real"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    (root / "lib").symlink_to("/usr/lib")
    (root / "old/twin").hardlink_to(root / "old/kept")
    (folder / "new").mkdir()
    (folder / "new/fresh").write_text("fresh")
    base, app = f"--image={layout}:base", f"--image={layout}:app"
    call("umoci", "init", f"--layout={layout}")
    call("umoci", "new", base)
    call("umoci", "insert", "--rootless", base, root, "/")
    call("umoci", "config", base, "--tag=app", "--config.env=STAGE=a b", "--config.workingdir=/srv")
    call("umoci", "insert", "--rootless", app, "--whiteout", "/old/gone")
    call("umoci", "insert", "--rootless", app, "--opaque", folder / "new", "/emptied")
    call("chmod", "-R", "a+rX", layout)
    return layout


def copy_image(source, target, *flags):
    call("skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", *flags, source, target)


@contextlib.contextmanager
def registry(folder, settings=""):
    """Debian's docker-registry on loopback. Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = folder / f"registry-{port}.yml"
    config.write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}/storage}}}}\n"
        f"http: {{addr: '127.0.0.1:{port}'}}\n{settings}"
    )

    def listens():
        assert server.poll() is None
        with socket.socket() as peer:
            return peer.connect_ex(("127.0.0.1", port)) == 0

    command = [tool("docker-registry"), "serve", config]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(listens)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def member(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def layer(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for info, content in members:
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


class Layout:
    """Adds images to an OCI layout that `make_busybox_image` made."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def path(self, descriptor):
        return self.folder / "blobs" / descriptor["digest"].replace(":", "/")

    def read(self, descriptor):
        return json.loads(self.path(descriptor).read_bytes())

    def put(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {"mediaType": f"{_OCI}.{kind}", "digest": _digest(data), "size": len(data)}
        self.path(descriptor).write_bytes(data)
        return descriptor

    def find(self, tag):
        entries = json.loads((self.folder / "index.json").read_text())["manifests"]
        return next(each for each in entries if tag in each["annotations"].values())

    def extend(self, *layers, settings=None, diff_ids=None, **fields):
        """The manifest of `base` with these archives on top."""
        manifest = self.read(self.find("base"))
        config = self.read(manifest["config"]) | {"config": settings or {}, "history": []} | fields
        config["rootfs"]["diff_ids"] += diff_ids or map(_digest, layers)
        manifest["layers"] += [
            self.put("layer.v1.tar+gzip", gzip.compress(each)) for each in layers
        ]
        manifest["config"] = self.put("config.v1+json", config)
        return self.put("manifest.v1+json", manifest)

    def index(self, by_platform):
        entries = [
            each | {"platform": dict(zip(("os", "architecture"), name.split("/"), strict=True))}
            for name, each in by_platform.items()
        ]
        return self.put("index.v1+json", {"schemaVersion": 2, "manifests": entries})

    def tag(self, descriptor):
        """Gives the value for `image`."""
        index, name = (
            json.loads((self.folder / "index.json").read_text()),
            descriptor["digest"][-12:],
        )
        label = {"annotations": {"org.opencontainers.image.ref.name": name}}
        index["manifests"].append(descriptor | label)
        (self.folder / "index.json").write_text(json.dumps(index))
        return f"oci:{self.folder}:{name}"


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
