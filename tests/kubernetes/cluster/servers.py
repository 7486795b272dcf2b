"""The processes of a running cluster."""

import json
import os
import secrets
import shlex
import shutil
import ssl
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from .building import put, run, say, tar_of

API = "https://127.0.0.1:6443"
NOBODY = 65534
ROOT = os.geteuid() == 0


class Cluster:
    def __init__(self, plane, node):
        self.plane, self.node = plane, node
        self.dir = Path(tempfile.mkdtemp(prefix="with-kubernetes-"))
        self.servers = {}
        self.began = time.monotonic()

    def spawn(self, name, *argv, **env):
        """Start a server unprivileged. The kernel kills it if this script dies."""
        drop = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if ROOT else []
        with open(self.dir / f"{name}.log", "wb") as log:
            self.servers[name] = subprocess.Popen(
                [
                    "setpriv",
                    *drop,
                    "--inh-caps=-all",
                    "--no-new-privs",
                    "--pdeathsig=KILL",
                    *map(str, argv),
                ],
                cwd=self.dir,
                env={"PATH": "/usr/bin:/bin", "TMPDIR": str(self.dir), **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def get(self, path):
        with self.http.open(API + path, timeout=10) as reply:
            return reply.read()

    def wait(self, what, seconds, check):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for name, server in self.servers.items():
                if (
                    server.poll() is not None
                    or b"guest: FAILED" in (self.dir / f"{name}.log").read_bytes()
                ):
                    raise RuntimeError(f"{name} stopped:\n{self.tail(name)}")
            try:
                if check():
                    return say(f"{what} ready after {time.monotonic() - self.began:.1f} s")
            except OSError:
                pass
            time.sleep(0.25)
        raise RuntimeError(
            f"{what} not ready in {seconds} s:\n" + "\n".join(map(self.tail, self.servers))
        )

    def tail(self, name):
        return f"--- {name}\n" + (self.dir / f"{name}.log").read_text(errors="replace")[-1500:]

    def make_credentials(self):
        def certificate(name, subject, *extensions):
            signer = [] if name == "ca" else ["-CA", "ca.crt", "-CAkey", "ca.key"]
            run(
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "ec",
                "-pkeyopt",
                "ec_paramgen_curve:P-256",
                "-nodes",
                "-days",
                "7",
                "-subj",
                subject,
                "-keyout",
                f"{name}.key",
                "-out",
                f"{name}.crt",
                *signer,
                *(x for e in extensions for x in ("-addext", e)),
                cwd=self.dir,
            )

        def kubeconfig(server, ca, user):
            return {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "test",
                "clusters": [
                    {"name": "test", "cluster": {"server": server, "certificate-authority": ca}}
                ],
                "users": [{"name": "test", "user": user}],
                "contexts": [
                    {
                        "name": "test",
                        "context": {"cluster": "test", "user": "test", "namespace": "default"},
                    }
                ],
            }

        d, leaf, token = self.dir, "basicConstraints=critical,CA:FALSE", secrets.token_hex(16)
        certificate("ca", "/CN=test-ca", "keyUsage=critical,keyCertSign")
        certificate(
            "server", "/CN=server", leaf, "subjectAltName=DNS:localhost,IP:127.0.0.1,IP:10.0.2.2"
        )
        certificate("admin", "/O=system:masters/CN=admin", leaf)
        certificate("accounts", "/CN=accounts", leaf)
        put(d / "tokens.csv", f"{token},system:node:localhost,node,system:nodes\n", 0o600)
        admin = {"client-certificate": f"{d}/admin.crt", "client-key": f"{d}/admin.key"}
        put(d / "kubeconfig", kubeconfig(API, f"{d}/ca.crt", admin), 0o600)
        seed = {name: (d / name).read_bytes() for name in ("ca.crt", "server.crt", "server.key")}
        # QEMU shows this namespace's loopback to the guest as 10.0.2.2.
        node = kubeconfig("https://10.0.2.2:6443", "ca.crt", {"token": token})
        seed["kubeconfig"] = json.dumps(node).encode()
        for number, path in enumerate(
            filter(None, os.environ.get("WITH_KUBERNETES_IMAGES", "").split(":"))
        ):
            seed[f"{number}.tar"] = Path(path).read_bytes()
        (d / "seed.img").write_bytes(tar_of(seed))
        if ROOT:
            for path in (d, *d.iterdir()):
                os.chown(path, NOBODY, NOBODY)
        tls = ssl.create_default_context(cafile=d / "ca.crt")
        tls.load_cert_chain(d / "admin.crt", d / "admin.key")
        self.http = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def start_node(self):
        qemu = self.node / "qemu"
        self.spawn(
            "node",
            qemu / "usr/bin/qemu-system-x86_64",
            "-L",
            qemu / "usr/share/qemu",
            "-L",
            qemu / "usr/share/seabios",
            "-accel",
            "tcg,tb-size=1024",
            # The guest's clock counts instructions while it is busy. So on a loaded machine it is
            # only slow, and does not drown in its own timeouts and periodic work.
            "-icount",
            "shift=1",
            "-cpu",
            "qemu64",
            "-smp",
            "1",
            "-m",
            "3072",
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
            "-serial",
            "stdio",
            "-kernel",
            self.node / "vmlinuz",
            "-initrd",
            self.node / "initrd",
            "-append",
            "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable init_on_alloc=0 "
            "cryptomgr.notests norandmaps",  # Fixed addresses let QEMU reuse translated code.
            "-drive",
            f"file={self.node}/root.img,format=raw,if=virtio,snapshot=on",
            "-drive",
            "file=seed.img,format=raw,if=virtio,readonly=on",
            "-netdev",
            "user,id=net,ipv6=off,hostfwd=tcp:127.0.0.1:10250-:10250",
            "-device",
            "virtio-net-pci,netdev=net,romfile=",
            "-device",
            "virtio-rng-pci",
            LD_LIBRARY_PATH=f"{qemu}/usr/lib/x86_64-linux-gnu:{qemu}/lib/x86_64-linux-gnu",
            QEMU_MODULE_DIR=f"{qemu}/usr/lib/x86_64-linux-gnu/qemu",
        )

    def node_is_ready(self):
        node = json.loads(self.get("/api/v1/nodes/localhost"))
        conditions = {c["type"]: c["status"] for c in node["status"].get("conditions", [])}
        return conditions.get("Ready") == "True" and not node["spec"].get("taints")

    def start_api_server(self):
        self.spawn(
            "apiserver",
            self.plane / "bin" / "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--secure-port=6443",
            "--advertise-address=10.0.2.2",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.crt",
            "--service-account-signing-key-file=accounts.key",
            "--kubelet-client-certificate=admin.crt",
            "--kubelet-client-key=admin.key",
            "--kubelet-certificate-authority=ca.crt",
            "--kubelet-preferred-address-types=Hostname",
            *shlex.split(os.environ.get("WITH_KUBERNETES_API_FLAGS", "")),
        )

    def restart_api_server(self):
        self.servers["apiserver"].kill()
        self.servers["apiserver"].wait()
        self.start_api_server()

    def start(self):
        self.make_credentials()
        if self.node:
            self.start_node()
        tools = self.plane / "bin"
        self.spawn(
            "etcd",
            tools / "etcd",
            "--data-dir=etcd",
            "--listen-client-urls=http://127.0.0.1:2379",
            "--advertise-client-urls=http://127.0.0.1:2379",
            "--listen-peer-urls=http://127.0.0.1:2380",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--unsafe-no-fsync",
        )
        self.wait(
            "etcd", 60, lambda: "ready to serve client" in (self.dir / "etcd.log").read_text()
        )
        self.start_api_server()
        self.wait("API server", 120, lambda: self.get("/readyz"))
        common = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
        self.spawn(
            "controllers",
            tools / "kube-controller-manager",
            *common,
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=accounts.key",
            "--node-monitor-grace-period=1h",
            "--flex-volume-plugin-dir=flex",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        )
        self.spawn("scheduler", tools / "kube-scheduler", *common)
        self.wait(
            "controllers",
            120,
            lambda: self.get("/api/v1/namespaces/default/serviceaccounts/default"),
        )
        if self.node:
            self.wait("node", 1200, self.node_is_ready)

    def stop(self):
        for server in self.servers.values():
            server.kill()
        for server in self.servers.values():
            server.wait()
        if os.environ.get("WITH_KUBERNETES_KEEP"):
            say(f"kept {self.dir}")
        else:
            shutil.rmtree(self.dir, ignore_errors=True)
