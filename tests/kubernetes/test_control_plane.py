"""What needs the API server, the scheduler and the controllers, but no running pod."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandplug import (
    AuthError,
    ConfigError,
    ProviderError,
    QuotaExceededError,
    SandboxGoneError,
    list_sandboxes,
    open_sandbox,
    reap,
)
from sandplug._config.spec import resolve
from sandplug._lifecycle import marks
from sandplug_kubernetes import _api
from tests.kubernetes.support import PATIENCE, Namespace, kubectl
from tests.lifecycle.helpers import eventually, output_of

READY = {"type": "Ready", "status": "True"}
NOWHERE = {"node_selector": {"pool": "none"}}


@pytest.fixture(scope="module")
def namespace():
    namespace = Namespace()
    yield namespace
    namespace.assert_emptied()


@contextlib.contextmanager
def pending(namespace, **options):
    """The connection to a sandbox whose pod was asked for, and is not waited for."""
    provider = resolve(namespace.spec, options).provider
    connection = provider.create(marks.new_launch(provider.options.labels, keep=False))
    with contextlib.closing(connection):
        try:
            yield connection
        finally:
            connection.destroy()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"cpu": 64, "schedule_timeout": 0}, ProviderError, "Insufficient cpu.*schedule_timeout"),
        ({"runtime_class": "gvisor"}, ConfigError, 'RuntimeClass "gvisor" not found'),
        ({"service_account": "nobody"}, ConfigError, '"nobody" not found'),
        ({"node_selector": {"a b": "c"}}, ConfigError, "nodeSelector"),
        ({"namespace": "kube-system"}, AuthError, 'cannot create resource "jobs".*role.yaml'),
        ({"context": "other"}, ConfigError, r"no context 'other'.*\['test'\]"),
        ({"network": "localhost:80"}, ConfigError, "cannot reach your localhost"),
    ],
)
def test_a_failed_start_says_why(namespace, options, error, cause):
    with pytest.raises(error, match=cause):
        open_sandbox(namespace.spec, **options)
    assert not namespace.get("jobs")


def test_a_full_quota_has_its_own_error():
    namespace = Namespace()
    namespace.apply("v1", "ResourceQuota", spec={"hard": {"pods": "0"}})
    eventually(lambda: namespace.get("resourcequotas")[0]["status"].get("used"))
    with pytest.raises(QuotaExceededError, match="pods=0"):
        open_sandbox(namespace.spec)
    namespace.assert_emptied()


def test_only_a_user_passes_restricted_and_the_cluster_removes_it_at_its_ttl():
    namespace = Namespace("restricted")
    with pytest.raises(ConfigError, match="PodSecurity"):
        open_sandbox(namespace.spec)
    with pending(namespace, user="1000", **NOWHERE) as connection:
        assert len(namespace.get("pods")) == 1
        connection.extend(1)
        namespace.assert_emptied()
        with pytest.raises(SandboxGoneError) as caught:
            connection.extend(60)
        assert caught.value.reason == "expired"


def test_a_gateways_pod_passes_restricted_and_goes_with_a_failed_start():
    namespace = Namespace("restricted")
    with pytest.raises(ProviderError, match="No node can take"):
        open_sandbox(namespace.spec, user="1000", network="api.test", schedule_timeout=0, **NOWHERE)
    namespace.assert_emptied()


def test_options_lie_over_a_template_however_it_was_saved(namespace, tmp_path):
    text = """\ufeff---
kind: Pod
metadata: {labels: {cost: research}}
spec:
  restartPolicy: Always
  nodeSelector: {pool: none}
  containers:
    - name: main
      env: [{name: SINCE, value: 2026-01-01}]
      resources: {limits: {ephemeral-storage: 1Gi, cpu: 9}}
"""
    (template := tmp_path / "pod.yaml").write_bytes(text.replace("\n", "\r\n").encode())
    labels = {"any name": "any välue, $(at) all"}
    options = {"cpu": 0.5, "memory": "1GiB", "gpu": "Tesla-T4:2", "labels": labels}
    with pending(namespace, pod_template=template, **options):
        (pod,) = namespace.get("pods")
        assert [info.labels for info in list_sandboxes(namespace.spec, labels=labels)] == [labels]
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    sizes = {"cpu": "500m", "memory": "1073741824", "nvidia.com/gpu": "2"}
    assert container["resources"]["limits"] == sizes | {"ephemeral-storage": "1Gi"}
    assert container["env"] == [{"name": "SINCE", "value": "2026-01-01"}]
    assert container["imagePullPolicy"] == "IfNotPresent" and spec["restartPolicy"] == "Never"
    assert spec["nodeSelector"] == {"pool": "none", "nvidia.com/gpu.product": "Tesla-T4"}
    assert pod["metadata"]["labels"]["cost"] == "research"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "one Pod"),
        ("kind: Deployment", "one Pod"),
        ("tolerations: []", "under spec"),
        ("spec: [", "Cannot read"),
        ("spec: {tolerashuns: []}", "tolerashuns"),
        ("spec: {containers: [{name: a}, {name: b}]}", "named sandbox"),
        ("spec: {volumes: 3}", "volumes"),
    ],
)
def test_a_bad_template_is_refused(namespace, tmp_path, text, cause):
    (tmp_path / "pod.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        open_sandbox(namespace.spec, pod_template=tmp_path / "pod.yaml")


def test_a_credential_plugin_is_run_again_after_a_refusal(
    namespace, worker_account, tmp_path, monkeypatch
):
    token = worker_account["users"][0]["user"]["token"]
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps(
        {"apiVersion": version, "kind": "ExecCredential", "status": {"token": "%s"}}
    )
    script = f"t=stale; [ -e runs ] && t={token}; echo >>runs; printf '{answer}' $t"
    plugin = {"apiVersion": version, "command": "sh", "args": ["-c", script]}
    config = worker_account | {"users": [{"name": "test", "user": {"exec": plugin}}]}
    (tmp_path / "first").write_text(json.dumps(config))
    (tmp_path / "second").write_text("current-context: not-this-one")
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/first:{tmp_path}/missing:{tmp_path}/second")
    for _ in range(2):
        assert list_sandboxes(namespace.spec) == []
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_a_pods_own_account_is_used_without_a_kubeconfig(
    namespace, worker_account, tmp_path, monkeypatch
):
    from kubernetes.config import incluster_config

    (tmp_path / "token").write_text(worker_account["users"][0]["user"]["token"])
    (tmp_path / "namespace").write_text(namespace.name)
    authority = worker_account["clusters"][0]["cluster"]["certificate-authority"]
    with pending(namespace, **NOWHERE) as connection:
        monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", f"{tmp_path}/token")
        monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", authority)
        monkeypatch.setattr(_api._credentials, "_OWN_NAMESPACE", tmp_path / "namespace")
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))
        with pytest.raises(AuthError, match="No kubeconfig"):
            list_sandboxes("kubernetes")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
        (info,) = list_sandboxes("kubernetes")
    assert info.uri == f"kubernetes://{connection.id}?namespace={namespace.name}"


def try_a_stream(connection):
    with contextlib.suppress(ProviderError):
        connection.open_stream(["true"])


def test_the_loss_of_a_node_is_told(namespace):
    room = {"pods": "9", "cpu": "1", "memory": "1Gi"}
    node = {"name": "lost", "labels": {"pool": "lost"}}
    taints = [{"key": "only-this-test", "effect": "PreferNoSchedule"}]
    status = {"allocatable": room, "capacity": room, "conditions": [READY]}
    manifest = {"apiVersion": "v1", "kind": "Node", "metadata": node, "status": status}
    kubectl("create", "-f-", stdin=manifest | {"spec": {"taints": taints}})
    try:
        with pending(namespace, node_selector={"pool": "lost"}) as connection:
            eventually(lambda: namespace.get("pods")[0]["spec"].get("nodeName"), PATIENCE)
            kubectl("taint", "node", "lost", "node.kubernetes.io/out-of-service:NoExecute")
            eventually(lambda: not list_sandboxes(namespace.spec), PATIENCE)
            with pytest.raises(SandboxGoneError, match="lost its node") as caught:
                eventually(lambda: try_a_stream(connection), PATIENCE)  # The watch has to learn it.
            assert caught.value.reason == "evicted"
            namespace.kubectl("delete", "pods", "--all", "--force", "--grace-period=0")
    finally:
        kubectl("delete", "node", "lost")


@pytest.mark.slow
def test_200_creates_at_once_leave_nothing_though_the_server_throttles(monkeypatch):
    def create(_):
        provider = resolve(namespace.spec, NOWHERE).provider
        return provider.create(marks.new_launch({}, keep=False))

    def counting(*arguments):
        statuses.append((response := send(*arguments)).status_code)
        return response

    namespace, statuses, send = Namespace(), [], _api.Api._send_once
    monkeypatch.setattr(_api.Api, "_send_once", counting)
    monkeypatch.setattr(_api, "_PAGE_SIZE", 90)
    with throttled(namespace), ThreadPoolExecutor(200) as threads:
        connections = list(threads.map(create, range(200)))
        assert len(list_sandboxes(namespace.spec)) == 200
        list(threads.map(lambda connection: connection.destroy(), connections))
    assert 429 in statuses
    namespace.assert_emptied()


@contextlib.contextmanager
def throttled(namespace):
    """The real server turns away all but a few of the worker's requests at a time."""
    version = "flowcontrol.apiserver.k8s.io/v1"
    limited = {"nominalConcurrencyShares": 2, "borrowingLimitPercent": 0}
    limited["limitResponse"] = {"type": "Reject"}
    namespace.apply(
        version, "PriorityLevelConfiguration", spec={"type": "Limited", "limited": limited}
    )
    rule = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": [namespace.name]}
    worker = {
        "kind": "ServiceAccount",
        "serviceAccount": {"namespace": "default", "name": "worker"},
    }
    schema = {
        "matchingPrecedence": 100,
        "priorityLevelConfiguration": {"name": namespace.name},
        "rules": [{"subjects": [worker], "resourceRules": [rule]}],
    }
    namespace.apply(version, "FlowSchema", spec=schema)
    try:
        yield
    finally:
        kubectl("delete", "flowschema,prioritylevelconfiguration", namespace.name)


@pytest.mark.slow
def test_200_failing_starts_at_once_leave_nothing(namespace):
    def start(_):
        with pytest.raises(ProviderError, match="No node can take"):
            open_sandbox(namespace.spec, schedule_timeout=0, **NOWHERE)

    with ThreadPoolExecutor(200) as threads:
        list(threads.map(start, range(200)))
    namespace.assert_emptied()


@pytest.mark.slow
def test_reap_removes_the_timer_of_a_dead_owners_deleted_pod(namespace):
    source = """
        from sandplug._config.spec import resolve
        from sandplug._lifecycle import marks
        provider = resolve(sys.argv[1], {"node_selector": {"pool": "none"}}).provider
        print(provider.create(marks.new_launch({}, keep=False)).id)
    """
    namespace.kubectl("delete", "pod", output_of(source, namespace.spec))
    assert reap(namespace.spec) == [] == namespace.get("jobs")
