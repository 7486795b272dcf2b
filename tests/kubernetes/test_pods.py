"""Running pods. The guest is slow, so the tests share one where they can."""

import json
import os
import signal
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandplug import (
    ConfigError,
    ProviderError,
    SandboxGoneError,
    create_sandbox,
    list_sandboxes,
    open_sandbox,
)
from sandplug._config.spec import resolve
from sandplug._lifecycle import marks
from sandplug_kubernetes import _network
from tests.everywhere import agent
from tests.everywhere.test_same_results import EXPECTED
from tests.kubernetes.support import PATIENCE, Namespace
from tests.lifecycle.helpers import eventually

FETCH = "timeout 5 wget -qO- http://10.96.0.1:443/"


def ending_of(sandbox):
    def attempt():
        try:
            sandbox.execute("true")
        except SandboxGoneError as error:
            return error

    return eventually(attempt, PATIENCE)


def test_a_pod_is_safe_by_default(sandbox, shared_namespace):
    command = "env; ls /var/run/secrets; grep -E 'NoNewPrivs|Seccomp:' /proc/self/status"
    output = sandbox.execute(f"kill 1; kill -9 1; {command}").output
    assert "TOKEN=s3cret" in output and "KUBERNETES" not in output and "No such file" in output
    assert "NoNewPrivs:\t1" in output and "Seccomp:\t2" in output
    assert "s3cret" not in json.dumps(shared_namespace.get("pods,jobs,events"))


def test_a_stream_carries_bytes_and_a_terminals_size(sandbox):
    def read(stream, count):
        data = b""
        while len(data) < count:
            data += stream.read(PATIENCE) or pytest.fail(f"it ended after {data[-99:]}")
        return data

    connection, data = sandbox._state.connection, os.urandom(300_000)
    stream = connection.open_stream(["cat"])
    with pytest.raises(TimeoutError):
        stream.read(0.05)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(stream.write, data)
        assert read(stream, len(data)) == data
        waiting = thread.submit(stream.read, None)
        stream.close()
        assert waiting.result(PATIENCE) == b""
    script = 'until [ "$(stty size)" = "31 97" ]; do sleep 0.1; done 2>&-; echo sized'
    assert read(connection.open_stream(["sh", "-c", script], pty=(31, 97)), 5).startswith(b"sized")


def test_an_endpoint_outlasts_its_handle(sandbox):
    def fetch():
        try:
            return urllib.request.urlopen(f"{url}/page", timeout=PATIENCE).read()
        except OSError:
            return None

    with open_sandbox(sandbox.uri) as handle:
        handle.run("seq 20000 >page; httpd -p 127.0.0.1:8000", check=True)
        url = handle.endpoint(8000).url
    assert eventually(fetch, PATIENCE).split() == [b"%d" % n for n in range(1, 20001)]


def test_network_off_is_refused_where_nothing_can_prove_it(namespace):
    """This comes before the tests that give the node its service address."""
    with pytest.raises(ConfigError, match="nothing can show.*network=on"):
        open_sandbox(namespace.spec.removesuffix("&network=on"))


@pytest.mark.slow
def test_a_command_runs_once_across_a_restart_of_the_api_server(sandbox):
    command = "echo ran >>runs; until [ -e go ]; do sleep 0.5; done; cat runs"
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(sandbox.execute, command)
        sandbox.run("until [ -s runs ]; do sleep 0.2; done", check=True)
        os.kill(int(os.environ["WITH_KUBERNETES_PID"]), signal.SIGUSR1)
        eventually(lambda: subprocess.call(["kubectl", "get", "--raw=/readyz"]), PATIENCE)
        sandbox.run("touch go", check=True)
        assert result.result().output == "ran\n"


@pytest.mark.slow
def test_a_user_passes_restricted_and_the_cluster_ends_it_at_its_ttl(node):
    namespace = Namespace("restricted")
    with pytest.raises(ConfigError, match="PodSecurity"):
        open_sandbox(namespace.spec)
    with node.enforcing(namespace):
        sandbox = open_sandbox(namespace.spec, user="1000:2000", network=False, keep=True)
        result = sandbox.execute(f"echo $(id -u):$(id -g) >mine; cat $PWD/mine; {FETCH}")
    assert result.output.startswith("1000:2000\n") and result.exit_code
    sandbox.extend(1)
    assert ending_of(sandbox).reason == "expired"
    assert list_sandboxes(namespace.spec) == []
    eventually(lambda: not namespace.get("pods"), PATIENCE)
    # The policy has outlasted the pod. Its own timer need not be waited for.
    (policy,) = namespace.get("networkpolicies")
    patch = json.dumps({"spec": {"activeDeadlineSeconds": 1}})
    namespace.kubectl("patch", "job", policy["metadata"]["ownerReferences"][0]["name"], "-p", patch)
    namespace.assert_emptied()
    sandbox.close()


@pytest.mark.slow
def test_network_off_is_refused_where_policies_are_ignored(node, namespace, sandbox, monkeypatch):
    assert sandbox.execute(FETCH).output == "up\n"
    monkeypatch.setattr(_network, "_ENFORCEMENT_SECONDS", 0)
    with pytest.raises(ConfigError, match="does not enforce it.*network=on"):
        open_sandbox(namespace.spec.removesuffix("&network=on"))
    namespace.assert_emptied()


@pytest.mark.slow
def test_a_missing_image_is_named_and_leaves_nothing(namespace):
    # The registry is a closed port of the guest's own.
    with pytest.raises(ProviderError, match="localhost:1/none.*(ErrImagePull|ImagePullBackOff)"):
        open_sandbox(namespace.spec, image="localhost:1/none")
    namespace.assert_emptied()


@pytest.mark.slow
def test_network_off_is_refused_beside_a_policy_that_lets_traffic_out(namespace):
    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}
    namespace.apply("networking.k8s.io/v1", "NetworkPolicy", spec=spec)
    with pytest.raises(ConfigError, match=f"{namespace.name} lets the pod's traffic out"):
        open_sandbox(namespace.spec, network=False)


@pytest.mark.slow
def test_a_pod_whose_network_was_never_checked_is_never_handed_out(namespace):
    provider = resolve(namespace.spec, {"network": False}).provider
    connection = provider.create(marks.new_launch({}, keep=True))
    (info,) = list_sandboxes(namespace.spec)
    namespace.kubectl("wait", "pod", info.id, "--for=condition=Ready", f"--timeout={PATIENCE}s")
    with ThreadPoolExecutor(1) as thread:
        attaching = thread.submit(open_sandbox, info.uri)
        with pytest.raises(TimeoutError):
            attaching.result(5)
        connection.destroy()
    assert info.state == "starting" and isinstance(attaching.exception(), SandboxGoneError)
    namespace.assert_emptied()


@pytest.mark.slow
def test_a_user_may_be_named(namespace):
    with create_sandbox(namespace.spec, user="nobody", workdir="/etc") as sandbox:
        assert sandbox.execute("id -un; touch mine; ls").output.split()[:3] == [
            "nobody",
            "group",
            "hostname",
        ]
    with pytest.raises(ConfigError, match="no user ada"):
        open_sandbox(namespace.spec, user="ada")
    namespace.assert_emptied()


@pytest.mark.slow
def test_a_volume_outlives_its_sandboxes(namespace):
    namespace.offer_volumes(1)
    options = {"volumes": {"/data": "My_Cache"}}
    for expected in ("1\n", "2\n"):
        with create_sandbox(namespace.spec, **options) as sandbox:
            assert sandbox.execute("echo >>/data/n; wc -l </data/n").output == expected
    namespace.assert_emptied()


@pytest.mark.slow
def test_running_out_of_memory_is_told(namespace):
    with create_sandbox(namespace.spec, memory="48MiB") as sandbox:
        with pytest.raises(SandboxGoneError) as caught:
            sandbox.execute("dd if=/dev/zero of=/dev/null bs=200M count=1")
        assert caught.value.reason == "out-of-memory"
        with pytest.raises(SandboxGoneError, match="memory"):
            open_sandbox(sandbox.uri)
    namespace.assert_emptied()


@pytest.mark.slow
def test_an_evicted_pod_is_told_and_never_replaced(namespace):
    with create_sandbox(namespace.spec) as sandbox:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": sandbox.id}}
        path = f"/api/v1/namespaces/{namespace.name}/pods/{sandbox.id}/eviction"
        namespace.kubectl("create", f"--raw={path}", "-f-", stdin=eviction)
        eventually(lambda: not namespace.get("pods"), PATIENCE)
        assert ending_of(sandbox).reason == "evicted"
        assert namespace.get("pods") == [] == list_sandboxes(namespace.spec)
    namespace.assert_emptied()


@pytest.mark.slow
def test_the_agent_sees_the_same_results_as_everywhere(namespace, tmp_path):
    assert json.loads(json.dumps(dict(agent.work(namespace.spec, tmp_path)))) == EXPECTED
    namespace.assert_emptied()
