"""python -m tests.kubernetes.cluster [--no-node] CMD...: run CMD against a throwaway cluster.

etcd and the control plane are plain unprivileged processes. The node (kubelet, containerd, runc,
CNI) is a QEMU guest under software emulation. NEVER run those four outside the guest, not even in
namespaces: they change machine-wide kernel settings and cgroups.

Everything, CMD included, runs in a new network namespace that has only loopback: install what CMD
needs beforehand. CMD gets KUBECONFIG, kubectl on PATH and WITH_KUBERNETES_DIR (logs, keys). The
node has the image busybox:latest; pods need imagePullPolicy IfNotPresent or Never. SIGUSR1
to the process WITH_KUBERNETES_PID kills the API server and starts it again.

  --no-node                    control plane only
  ENGINES_CACHE                where to build (about 1 GB); `nobody` must be able to read it
  WITH_KUBERNETES_IMAGES       more `docker save` archives for the node, separated by ":"
  WITH_KUBERNETES_API_FLAGS    more flags for kube-apiserver
  WITH_KUBERNETES_KEEP=1       keep the run's folder

Needs Debian 12 on x86-64, micromamba, openssl, e2fsprogs, iproute2 and util-linux. It installs
nothing on the machine. Exits with CMD's status, or 125 if the cluster did not start.
"""

import os
import signal
import socket
import subprocess
import sys

from . import building
from .building import run, say
from .servers import ROOT, Cluster


def main(argv):
    inside = argv[:1] == ["--inside"]
    command = argv[inside:]
    with_node = command[:1] != ["--no-node"]
    command = command[not with_node :]
    if not command or command[0] in ("-h", "--help"):
        sys.exit(__doc__)
    plane, node = building.build(with_node)
    if not inside:
        user = [] if ROOT else ["--map-current-user", "--keep-caps"]
        os.execvp(
            "unshare",
            ["unshare", "--net", *user, sys.executable, "-m", __package__, "--inside", *argv],
        )
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("this network namespace has more than loopback")
    run("ip", "link", "set", "lo", "up")

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    cluster, child = Cluster(plane, node), None
    try:
        cluster.start()
        signal.signal(signal.SIGUSR1, lambda *_: cluster.restart_api_server())
        env = {
            k: v
            for k, v in os.environ.items()
            if k.lower() not in ("http_proxy", "https_proxy", "all_proxy")
        }
        env.update(
            KUBECONFIG=f"{cluster.dir}/kubeconfig",
            KUBECACHEDIR=f"{cluster.dir}/kubectl",
            WITH_KUBERNETES_DIR=str(cluster.dir),
            WITH_KUBERNETES_PID=str(os.getpid()),
            PATH=f"{plane}/client:{env['PATH']}",
        )
        child = subprocess.Popen(
            command if ROOT else ["setpriv", "--inh-caps=-all", *command], env=env
        )
        status = child.wait()
        return status if status >= 0 else 128 - status
    finally:
        if child and child.poll() is None:
            child.terminate()
            try:
                child.wait(10)
            except subprocess.TimeoutExpired:
                child.kill()
        cluster.stop()


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (RuntimeError, OSError) as error:
        say(error)
        sys.exit(125)
