"""Builds the control plane from conda-forge, and the disk of the node from Debian's packages."""

import fcntl
import hashlib
import inspect
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

CONDA = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"]
GUEST_DEBS = [
    "busybox-static",
    "containerd",
    "runc",
    "containernetworking-plugins",
    "libc6",
    "libseccomp2",
    "mount",
    "libmount1",
    "libblkid1",
    "libselinux1",
    "libpcre2-8-0",
]
MODULES = ["virtio_pci", "virtio_blk", "virtio_net", "virtio-rng", "overlay", "veth"]
PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"

# Runs in the guest only: first from the initramfs, then from the disk.
EARLY_INIT = """#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for m in /modules/*; do /busybox insmod $m; done
/busybox mount -t ext4 -o noatime,nobarrier /dev/vda /new
exec /busybox switch_root /new /bin/busybox init
"""
GUEST_BOOT = """#!/bin/sh -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
/bin/mount -t proc proc /proc
/bin/mount -t sysfs sys /sys
/bin/mount -t cgroup2 cgroup /sys/fs/cgroup
/bin/mount -t devtmpfs dev /dev
/bin/mount -t tmpfs run /run
mkdir /dev/pts /dev/shm /run/seed
/bin/mount -t devpts pts /dev/pts
/bin/mount --make-rshared /
hostname localhost
ip link set lo up
ip link set eth0 up
ip addr add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2
echo 1 >/proc/sys/net/ipv4/conf/eth0/proxy_arp  # QEMU then finds the way back to a pod.
tar xf /dev/vdb -C /run/seed
echo "guest: booted at $(cut -d' ' -f1 /proc/uptime)"
export GOGC=400
containerd &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
for image in /images/*.tar /run/seed/*.tar; do
    [ ! -f "$image" ] || ctr -n k8s.io images import "$image" || echo "guest: FAILED $image"
done
echo "guest: images imported at $(cut -d' ' -f1 /proc/uptime)"
kubelet --config /etc/kubelet.json --kubeconfig /run/seed/kubeconfig \\
    --hostname-override localhost --node-ip 10.0.2.15 || echo "guest: FAILED kubelet"
"""
CONTAINERD = """version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]
[debug]
level = "warn"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "sandplug.test/pause:1"
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
"""
CNI = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24",
                                         "routes": [{"dst": "0.0.0.0/0"}]}}],
}  # fmt: skip
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "authentication": {"x509": {"clientCAFile": "/run/seed/ca.crt"}},
    "authorization": {"mode": "AlwaysAllow"},
    "tlsCertFile": "/run/seed/server.crt",
    "tlsPrivateKeyFile": "/run/seed/server.key",
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "evictionHard": {"memory.available": "50Mi"},
    "imageGCHighThresholdPercent": 100,  # nothing could pull an image again
}


def say(text):
    print(f"with-kubernetes: {text}", file=sys.stderr, flush=True)


def run(*argv, **options):
    done = subprocess.run([str(a) for a in argv], capture_output=True,
                          env={**os.environ, "PATH": PATH, "LC_ALL": "C"}, **options)  # fmt: skip
    if done.returncode:
        raise RuntimeError(f"{argv[0]} failed:\n{(done.stdout + done.stderr).decode()[-2000:]}")
    return done.stdout


def put(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    path.chmod(mode)


def tar_of(files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


def image_archive(root, commands):
    """As `docker save` writes it: one image of that folder for each tag in `commands`."""
    files = {"layer.tar": run("tar", "c", "--owner=0", "--group=0", "-C", root, ".")}
    digest = hashlib.sha256(files["layer.tar"]).hexdigest()
    layers = {"type": "layers", "diff_ids": [f"sha256:{digest}"]}
    manifest = []
    for tag, command in commands.items():
        config = {"Cmd": command, "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]}
        name = f"{len(manifest)}.json"
        files[name] = json.dumps(
            {"architecture": "amd64", "os": "linux", "config": config, "rootfs": layers}
        ).encode()
        manifest.append({"Config": name, "RepoTags": [tag], "Layers": ["layer.tar"]})
    return tar_of(files | {"manifest.json": json.dumps(manifest).encode()})


def build_control_plane(out):
    run("micromamba", "create", "-q", "-y", "-p", out, "-c", "conda-forge", *CONDA)
    (out / "client").mkdir()  # only this goes on CMD's PATH: bin/ also holds kubelet
    (out / "client/kubectl").symlink_to("../bin/kubectl")


def build_node(out, kubelet):
    work = out / "work"
    (work / "lists/partial").mkdir(parents=True)
    apt = ["-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}/cache"]
    run("apt-get", *apt, "update")

    def unpack(packages, into):
        debs = Path(tempfile.mkdtemp(dir=work))
        run("apt-get", *apt, "download", *packages, cwd=debs)
        for deb in debs.iterdir():
            run("dpkg", "-x", deb, into)

    plan = run("apt-get", *apt, "install", "-s", "--no-install-recommends", "qemu-system-x86")
    missing = re.findall(r"^Inst (\S+)", plan.decode(), re.M)
    unpack({*missing, "qemu-system-x86", "qemu-system-data", "seabios"}, out / "qemu")
    depends = run("apt-cache", *apt, "depends", "linux-image-cloud-amd64").decode()
    unpack(re.findall(r"Depends: (linux-image-\S+)", depends), work / "kernel")
    shutil.copy(next(work.glob("kernel/boot/vmlinuz-*")), out / "vmlinuz")
    root = work / "root"
    unpack(GUEST_DEBS, root)
    busybox = root / "bin/busybox"
    applets = [a for a in run(busybox, "--list").decode().split() if a != "busybox"]

    early = work / "early"
    for name in ("dev", "new", "modules"):
        (early / name).mkdir(parents=True)
    shutil.copy(busybox, early)
    put(early / "init", EARLY_INIT, 0o755)
    found = {p.stem.replace("-", "_"): p for p in work.glob("kernel/**/*.ko")}
    order = []

    def need(name):
        path = found[name.replace("-", "_")]
        for dependency in re.search(rb"\0depends=([^\0]*)", path.read_bytes())[1].split(b","):
            if dependency:
                need(dependency.decode())
        if path not in order:
            order.append(path)

    for name in MODULES:
        need(name)
    for number, path in enumerate(order):
        shutil.copy(path, early / f"modules/{number:02}-{path.name}")
    names = "\n".join(str(p.relative_to(early)) for p in sorted(early.rglob("*")))
    initrd = run(busybox, "cpio", "-o", "-H", "newc", cwd=early, input=names.encode())
    (out / "initrd").write_bytes(initrd)

    image = work / "image"
    for name in ("bin", "usr/bin", "root", "tmp", "var", "home"):
        (image / name).mkdir(parents=True)
    (image / "tmp").chmod(0o1777)
    shutil.copy(busybox, image / "bin")
    (image / "usr/bin/env").symlink_to("/bin/busybox")
    for tree in (image, root):
        for name in applets:
            if not (tree / "bin" / name).exists():
                (tree / "bin" / name).symlink_to("busybox")
        put(tree / "etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
        put(tree / "etc/group", "root:x:0:\nnobody:x:65534:\n")
    pause = ["sh", "-c", "trap exit TERM INT; while :; do sleep 2147483647 & wait; done"]
    images = image_archive(image, {"busybox:latest": ["sh"], "sandplug.test/pause:1": pause})

    for name in ("proc", "sys", "dev", "run", "tmp", "var/log", "var/lib", "images"):
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "var/run").symlink_to("/run")
    (root / "images/busybox.tar").write_bytes(images)
    shutil.copy(kubelet, root / "usr/bin")
    put(root / "etc/inittab", "::once:/etc/boot\n")
    put(root / "etc/boot", GUEST_BOOT, 0o755)
    put(root / "etc/hosts", "127.0.0.1 localhost\n")
    put(root / "etc/resolv.conf", "")
    put(root / "etc/machine-id", "0" * 31 + "1\n")
    put(root / "etc/os-release", 'PRETTY_NAME="test node"\n')
    put(root / "etc/containerd/config.toml", CONTAINERD)
    put(root / "etc/cni/net.d/10-pods.conflist", CNI)
    put(root / "etc/kubelet.json", KUBELET)
    run(
        "mke2fs",
        "-q",
        "-t",
        "ext4",
        "-O",
        "^has_journal,^metadata_csum",
        "-d",
        root,
        out / "root.img",
        "4G",
    )
    shutil.rmtree(work)


def cached(name, inputs, build, *args):
    cache = Path(
        os.environ.get("ENGINES_CACHE") or f"/var/tmp/sandplug-engines-{os.geteuid()}"
    ).absolute()
    cache.mkdir(parents=True, exist_ok=True)
    if cache.stat().st_uid != os.geteuid():
        raise RuntimeError(f"{cache} belongs to another user")
    key = hashlib.sha256(repr((inputs, inspect.getsource(build))).encode()).hexdigest()[:10]
    out = cache / f"{name}-{key}"
    with open(cache / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (out / "done").exists():
            began = time.monotonic()
            shutil.rmtree(out, ignore_errors=True)
            build(out, *args)
            (out / "done").touch()
            say(f"built {name} in {time.monotonic() - began:.0f} s")
    return out


def build(with_node):
    """The folders of the control plane and of the node, which are built once."""
    umask = os.umask(0o022)
    plane = cached("control-plane", CONDA, build_control_plane)
    inputs = (CONDA, GUEST_DEBS, MODULES, EARLY_INIT, GUEST_BOOT, CONTAINERD, CNI, KUBELET)
    node = cached("node", inputs, build_node, plane / "bin/kubelet") if with_node else None
    os.umask(umask)
    return plane, node
