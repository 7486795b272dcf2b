"""The cluster as its administrator sees it, through none of the provider's code."""

import contextlib
import json
import os
import subprocess
import threading
from importlib import resources

from sandplug import open_sandbox
from tests.lifecycle.helpers import eventually

PATIENCE = 300


def admin_kubeconfig():
    return f"{os.environ['WITH_KUBERNETES_DIR']}/kubeconfig"


def kubectl(*arguments, stdin=None):
    done = subprocess.run(
        ["kubectl", f"--kubeconfig={admin_kubeconfig()}", *arguments],
        input=json.dumps(stdin) if stdin else "",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Namespace:
    """A new one, in which the account `worker` has the Role that the package ships."""

    def __init__(self, security="baseline"):
        self.name = f"test-{os.urandom(4).hex()}"
        self.spec = f"kubernetes?namespace={self.name}&image=busybox:latest&network=on"
        labels = {"pod-security.kubernetes.io/enforce": security}
        self.apply("v1", "Namespace", metadata={"name": self.name, "labels": labels})
        self.kubectl("create", f"-f{resources.files('sandplug_kubernetes') / 'role.yaml'}")
        self.kubectl(
            "create", "rolebinding", "w", "--role=sandplug", "--serviceaccount=default:worker"
        )
        eventually(lambda: self.get("serviceaccounts"))

    def kubectl(self, *arguments, **options):
        return kubectl(f"--namespace={self.name}", *arguments, **options)

    def apply(self, api_version, kind, **fields):
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name}}
        self.kubectl("apply", "-f-", stdin=manifest | fields)

    def get(self, kinds):
        return json.loads(self.kubectl("get", kinds, "-ojson"))["items"]

    def assert_emptied(self):
        eventually(lambda: not self.get("pods,jobs,networkpolicies"), PATIENCE)


class NodeNetwork(contextlib.ExitStack):
    """Stands in for the two parts that this cluster lacks, from a pod in the guest's network.

    As kube-proxy would, it makes the API's service address answer. As a network plugin would,
    within `enforcing`, it cuts off each pod that a NetworkPolicy selects.
    """

    def __init__(self, folder):
        super().__init__()
        container = {
            "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_BIND_SERVICE"]}}
        }
        template = folder / "pod.yaml"
        template.write_text(json.dumps({"spec": {"hostNetwork": True, "containers": [container]}}))
        self._pod = open_sandbox(Namespace("privileged").spec, pod_template=template)
        self.callback(self._pod.close)
        self._pod.run("ip addr add 10.96.0.1/32 dev lo; echo up >index.html", check=True)
        self.callback(self._pod.run, "ip addr del 10.96.0.1/32 dev lo", check=True)
        self._pod.run("httpd -p 10.96.0.1:443", check=True)

    @contextlib.contextmanager
    def enforcing(self, namespace):
        def enforce():
            done = set()
            while not stop.wait(2):
                for policy in namespace.get("networkpolicies"):
                    spec = policy["spec"]
                    ((key, value),) = spec["podSelector"]["matchLabels"].items()
                    if (
                        value not in done
                        and "Egress" in spec["policyTypes"]
                        and not spec.get("egress")
                    ):
                        done.add(value)
                        query = "-ojsonpath={.items[*].status.podIP}"
                        address = namespace.kubectl("get", "pods", f"-l{key}={value}", query)
                        self._pod.run(["ip", "route", "del", address])

        stop = threading.Event()
        thread = threading.Thread(target=enforce)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
