"""Times `execute` and `read` beside the official client's exec, on the cluster of KUBECONFIG.

The one argument is the number of rounds.
"""

import sys

from kubernetes import client, config, stream

from sandplug import create_sandbox
from tests.benchmarks.measuring import race, table


def measure(rounds=15):
    config.load_kube_config()
    exec_in_pod = client.CoreV1Api().connect_get_namespaced_pod_exec

    def official(*argv):
        return stream.stream(exec_in_pod, sb.id, sb.native.namespace, command=[*argv], stdout=True)

    with create_sandbox("kubernetes?image=busybox:latest&network=on") as sb:
        sb.write("notes.txt", "a line of some source file\n" * 200)
        pairs = {
            "execute": (
                lambda: sb.execute("echo hello").output,
                lambda: official("sh", "-c", "echo hello"),
            ),
            "read": (
                lambda: sb.read("notes.txt").text,
                lambda: official("cat", f"{sb.workdir}/notes.txt"),
            ),
        }
        return [race(work, *sides, rounds=rounds, most=0.2) for work, sides in pairs.items()]


if __name__ == "__main__":
    print(table("Kubernetes", ("sandplug", "Official client"), measure(*map(int, sys.argv[1:]))))
