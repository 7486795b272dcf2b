"""What the tests change on the cluster's node, which is a guest, from a pod in its network."""

import contextlib
import functools
import http.server
import json
import threading

from sandplug import open_sandbox
from tests.kubernetes.cluster.building import image_archive
from tests.kubernetes.support import PATIENCE, Namespace
from tests.support.roots import make_python_root

OUTSIDE = "10.0.2.2"
"""The tests' own loopback, as pods see it."""
PYTHON_IMAGE = "python:3.12-slim"
"""The default's name, for what `make_python_root` makes."""
_CAPABILITIES = ["NET_ADMIN", "NET_BIND_SERVICE", "SYS_CHROOT"]
_IMAGES = "chroot /node ctr -n k8s.io images"


class Node(contextlib.ExitStack):
    """Stands in for the parts that this cluster lacks.

    As kube-proxy would, it makes the API's service address answer. As a network plugin would,
    within `enforcing` it applies their policies.
    """

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        container = {
            "securityContext": {"capabilities": {"add": _CAPABILITIES}},
            "volumeMounts": [{"name": "node", "mountPath": "/node"}],
        }
        volume = {"name": "node", "hostPath": {"path": "/"}}
        spec = {"hostNetwork": True, "containers": [container], "volumes": [volume]}
        (template := folder / "pod.yaml").write_text(json.dumps({"spec": spec}))
        self._pod = open_sandbox(Namespace("privileged").spec, pod_template=template, ttl="8h")
        self.callback(self._pod.close)
        self._run("ip addr add 10.96.0.1/32 dev lo; echo up >index.html")
        self.callback(self._run, "ip addr del 10.96.0.1/32 dev lo")
        self._run("httpd -p 10.96.0.1:443")

    def import_python_image(self):
        if PYTHON_IMAGE in self._run(f"{_IMAGES} list -q"):
            return
        (root := self._folder / "root").mkdir()
        archive = image_archive(make_python_root(root), {PYTHON_IMAGE: ["python3"]})
        (self._folder / "image.tar").write_bytes(archive)
        files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=self._folder)
        with http.server.HTTPServer(("127.0.0.1", 0), files) as server:
            threading.Thread(target=server.handle_request, daemon=True).start()
            url = f"http://{OUTSIDE}:{server.server_port}/image.tar"
            self._run(f"wget -qO- {url} | {_IMAGES} import -")

    @contextlib.contextmanager
    def enforcing(self, namespace):
        """Only for traffic that leaves a pod, and only by address: the guest has no firewall."""

        def apply(wanted):
            changes = [f"ip rule add {rule}" for rule in sorted(wanted - applied)]
            changes += [f"ip rule del {rule}" for rule in applied - wanted]
            if changes:
                self._run(" && ".join(changes))
            applied.clear()
            applied.update(wanted)

        def enforce():
            while not stop.wait(1):
                apply(set(_routing_rules(namespace.get("pods,networkpolicies"))))
            apply(set())

        applied, stop = set(), threading.Event()
        thread = threading.Thread(target=enforce)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _run(self, command):
        return self._pod.run(command, check=True, timeout=PATIENCE).stdout.decode()


def _routing_rules(resources):
    def addresses(selector):
        for pod in (each for each in resources if each["kind"] == "Pod"):
            is_selected = selector["matchLabels"].items() <= pod["metadata"]["labels"].items()
            if is_selected and "podIP" in pod["status"]:
                yield pod["status"]["podIP"]

    for policy in (each["spec"] for each in resources if each["kind"] == "NetworkPolicy"):
        for source in addresses(policy["podSelector"]) if "Egress" in policy["policyTypes"] else ():
            yield f"from {source} pref 200 type prohibit"
            # What is sent to the node itself passes no rule, so the answer is stopped.
            yield f"from 10.96.0.1 to {source} pref 200 type prohibit"
            for peer in (peer for rule in policy.get("egress", ()) for peer in rule["to"]):
                block = peer.get("ipBlock")
                for target in [block["cidr"]] if block else addresses(peer["podSelector"]):
                    yield f"from {source} to {target} pref 100 table main"
                    if block:
                        yield f"from {target} to {source} pref 100 table main"
