"""The cluster as its administrator sees it, through none of the provider's code."""

import json
import os
import subprocess
from importlib import resources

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

    def offer_volumes(self, count):
        """The cluster has no provisioner. These are folders of the guest."""
        storage = {"capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"]}
        for name in (f"{self.name}-{number}" for number in range(count)):
            spec = storage | {"hostPath": {"path": f"/var/{name}", "type": "DirectoryOrCreate"}}
            self.apply("v1", "PersistentVolume", metadata={"name": name}, spec=spec)

    def assert_emptied(self):
        eventually(lambda: not self.get("pods,jobs,networkpolicies"), PATIENCE)
