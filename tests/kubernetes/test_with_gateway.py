"""One spec with an image, allowed hosts and a hidden token, on real pods."""

import contextlib
import json
import re
import ssl
import threading
from types import SimpleNamespace

import pytest

from sandplug import ProviderError, create_sandbox, open_sandbox
from sandplug._local.egress.gateway.authority import Authority
from sandplug._local.egress.gateway.streams import server_context
from tests.egress.clients import curl
from tests.egress.site import TOKEN, Greeter, Site
from tests.egress.world import Server
from tests.kubernetes.node import OUTSIDE, PYTHON_IMAGE
from tests.kubernetes.support import Namespace

BEARER = '-H "Authorization: Bearer $API_TOKEN"'

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """Servers on our loopback, and a template that gives them names."""
    folder = tmp_path_factory.mktemp("outside")
    world = SimpleNamespace(seen=[], folder=folder, template=folder / "pod.yaml")
    aliases = [{"ip": OUTSIDE, "hostnames": ["api.test", "other.test", "db.test", "notapi.test"]}]
    world.template.write_text(json.dumps({"spec": {"hostAliases": aliases}}))
    # These certificates are backdated, and the guest's clock lags.
    authority, tls = Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (folder / "ca.pem").write_text(authority.certificate)
    tls.sni_callback = lambda peer, name, _: setattr(
        peer, "context", server_context(authority.issue(name))
    )
    with contextlib.ExitStack() as stack:
        for port, handler in ((80, Site), (443, Site), (5432, Greeter)):
            server = stack.enter_context(Server(("127.0.0.1", port), handler))
            server.tls, server.world = tls if port == 443 else None, world
            threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
            stack.callback(server.shutdown)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SSL_CERT_FILE", str(folder / "ca.pem"))
        patch.setenv("API_TOKEN", TOKEN)
        yield world


@pytest.fixture
def seen(outside):
    outside.seen.clear()
    return outside.seen


def test_listed_hosts_and_a_hidden_token_hold_under_restricted(node, python_image, outside, seen):
    namespace = Namespace("restricted")
    spec = (
        f"kubernetes?namespace={namespace.name}&image={PYTHON_IMAGE}&user=1000"
        "&network=other.test,db.test:5432&hidden_env.API_TOKEN=api.test"
    )
    with node.enforcing(namespace), create_sandbox(spec, pod_template=outside.template) as sb:
        echoed = curl(sb, f"{BEARER} https://api.test/echo/gzip https://other.test")
        assert echoed.output == f"<Bearer {'*' * len(TOKEN)}>hello"
        raw = sb.run(["bash", "-c", "head -1 </dev/tcp/db.test/5432"])
        assert raw.stdout == b"ready\n"
        refused = curl(sb, f"-m 5 http://notapi.test http://{OUTSIDE} http://10.96.0.1:443").output
        assert re.findall(r"curl: \((\d+)\)", refused) == ["6", "7", "28"]  # No name, no way.
        stand_in = sb.execute('printf %s "$API_TOKEN"').output
        assert [each.headers["Authorization"] for each in seen] == [
            f"Bearer {TOKEN}",
            f"Bearer {stand_in}",
        ]
        stored = json.dumps(namespace.get("pods,jobs,networkpolicies,events"))
        assert TOKEN not in stored + sb.execute("env; cat /etc/sandplug/*").output

        namespace.kubectl("delete", "pod", f"{sb.id}-gateway")
        assert sb.execute("curl -sSm 3 https://other.test").exit_code and len(seen) == 2
    namespace.assert_emptied()


def test_addresses_need_no_gateway(node, namespace, outside):
    with node.enforcing(namespace), create_sandbox(namespace.spec, network=OUTSIDE) as sb:
        fetched = sb.execute(
            f"wget -qO- http://{OUTSIDE}; timeout 5 wget -qO- http://10.96.0.1:443"
        )
        assert fetched.output.startswith("hello") and fetched.exit_code
        assert len(namespace.get("pods")) == 1
        (rule,) = next(
            each["spec"]["egress"]
            for each in namespace.get("networkpolicies")
            if "egress" in each["spec"]
        )
        assert [each["port"] for each in rule["ports"]] == [80, 443]
    namespace.assert_emptied()


def test_with_the_network_on_other_hosts_are_dialled_directly(
    node, python_image, namespace, outside, seen
):
    options = {"hidden_env": {"API_TOKEN": "api.test"}, "pod_template": outside.template}
    with (
        node.enforcing(namespace),
        create_sandbox(namespace.spec, image=PYTHON_IMAGE, **options) as sb,
    ):
        urls = "https://api.test https://notapi.test http://10.96.0.1:443"
        assert curl(sb, f"{BEARER} {urls}").output == "hellohelloup\n"
    assert [TOKEN in each.headers["Authorization"] for each in seen] == [True, False]


def test_a_gateway_image_without_python_is_named_and_leaves_nothing(node, namespace):
    with node.enforcing(namespace), pytest.raises(ProviderError, match="gateway_image needs"):
        open_sandbox(namespace.spec, network="api.test", gateway_image="busybox:latest")
    namespace.assert_emptied()
