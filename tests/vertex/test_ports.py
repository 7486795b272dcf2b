"""The data plane."""

import json
import time

import anyio
import httpx
import pytest
import websockets.sync.client

from sandplug import (
    AuthError,
    ConfigError,
    OutcomeUnknownError,
    SandboxGoneError,
    UnsupportedError,
    create_sandbox,
)
from sandplug.testing.emulation import Fault
from tests.support.cloud_faults import wait_until

IMAGE = "us-central1-docker.pkg.dev/emulated-project/images/echo:1"
SIGNER = "sandbox@emulated-project.iam.gserviceaccount.com"
ECHO = """python3 - <<'END'
import gzip, http.server, time

class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(int(self.headers.get("X-Status", 200)))
        self.send_header("X-Seen", self.command + " " + self.path)
        self.send_header("Location", "/elsewhere")
        if self.path == "/zipped":
            self.send_header("Content-Encoding", "gzip")
            body = gzip.compress(body)
        self.end_headers()
        self.wfile.write(body)
        while self.path == "/drip":
            self.wfile.write(b".")
            time.sleep(0.05)
    do_POST = do_GET

http.server.ThreadingHTTPServer(("127.0.0.1", 8080), Echo).serve_forever()
END"""


def token(emulator, seconds):
    claims = {"aud": "https://aiplatform.googleapis.com/", "exp": time.time() + seconds}
    return emulator.signer.sign(claims)


@pytest.fixture(scope="module")
def container(emulator):
    emulator.behaviour.images[IMAGE] = ECHO
    spec = f"vertex?kind=container&image={IMAGE}&service_account={SIGNER}"
    with create_sandbox(spec) as sandbox:
        wait_until(lambda: sandbox.native.request("GET").status_code == 200)
        yield sandbox


@pytest.mark.parametrize("status", [200, 302, 404, 500])
def test_a_request_keeps_its_bytes_and_its_status(container, status):
    data = bytes(range(256))
    reply = container.native.request(
        "POST", "a/b", params={"q": "x y"}, headers={"X-Status": str(status)}, content=data
    )
    assert (reply.status_code, reply.content) == (status, data)
    assert reply.headers["X-Seen"] == "POST /a/b?q=x+y"
    assert "Authorization" not in reply.request.headers


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_an_async_request_carries_json(container, loop):
    async def main():
        return await container.native.arequest("POST", "/zipped", json={"é": 1})

    assert anyio.run(main, backend=loop).json() == {"é": 1}


def test_the_timeout_covers_a_reply_that_never_ends(container):
    with pytest.raises(OutcomeUnknownError, match="Timeout"):
        container.native.request("GET", "/drip", timeout=0.5)


def test_a_request_is_not_sent_again_after_a_lost_reply(tuned, container):
    tuned.faults.add(Fault("^POST /pay", after=True))
    with pytest.raises(OutcomeUnknownError):
        container.native.request("POST", "/pay")
    assert tuned.faults.count("^POST /pay") == 1


def test_an_endpoint_serves_any_client_after_attaching(tuned, container):
    with create_sandbox(container.uri) as again:
        endpoint = again.endpoint(8080)
        assert again.endpoint(8080) == endpoint
        assert not again.capabilities.shell
    assert tuned.faults.count(":signJwt") == 1
    assert endpoint.expires == pytest.approx(time.time() + 3600, abs=120)
    assert httpx.get(endpoint.url, headers=endpoint.headers).status_code == 200
    for name in ("Authorization", "X-Sandbox-Routing-Token"):
        assert httpx.get(endpoint.url, headers={**endpoint.headers, name: "x"}).status_code == 401
    with pytest.raises(SandboxGoneError, match="closed"):
        again.native.request("GET")


def test_tokens_are_renewed_before_they_expire(tuned, container):
    tuned.behaviour.routing_token_seconds = 1
    with create_sandbox(container.uri, token_source=lambda: token(tuned, 1)) as sb:
        first = sb.endpoint(8080)
        time.sleep(0.6)
        second = sb.endpoint(8080)
    changed = {name for name in first.headers if first.headers[name] != second.headers[name]}
    assert changed == {"Authorization", "X-Sandbox-Routing-Token"}
    assert not tuned.faults.count(":signJwt")


def test_a_refused_token_is_replaced_once(tuned, container):
    tokens = ["revoked", token(tuned, 3600)]
    with create_sandbox(container.uri, token_source=lambda: tokens.pop(0)) as sb:
        assert [sb.native.request("GET").status_code for _ in range(2)] == [200, 200]
    with create_sandbox(container.uri, token_source=lambda: "revoked") as sb:
        assert sb.native.request("GET", "/twice").status_code == 401
    assert tuned.faults.count("^GET /twice") == 2


def test_signing_is_retried_and_its_refusal_names_the_role(tuned, container):
    fault = tuned.faults.add(Fault(":signJwt", status=503))
    with create_sandbox(container.uri) as sb:
        assert (sb.native.request("GET").status_code, fault.times) == (200, 0)
    with (
        create_sandbox(container.uri, service_account="other@example.com") as sb,
        pytest.raises(AuthError, match="serviceAccountTokenCreator"),
    ):
        sb.endpoint(8080)


def test_bad_input_is_named(container):
    with (
        create_sandbox(f"vertex://{container.id}") as sb,
        pytest.raises(ConfigError, match="service_account or token_source"),
    ):
        sb.endpoint(8080)
    with (
        create_sandbox(container.uri, token_source=lambda: "top\nsecret") as sb,
        pytest.raises(AuthError, match="token_source") as caught,
    ):
        sb.endpoint(8080)
    assert "secret" not in str(caught.value)
    for keywords in ({"port": 0}, {"timeout": 0}, {"content": b"", "json": 1}):
        with pytest.raises(ConfigError, match=next(iter(keywords))):
            container.native.request("GET", **keywords)
    with pytest.raises(ConfigError, match="header"):
        container.native.request("GET", headers={"a b": "c"})
    assert container.native.request("GET", "a b\n?c=d").headers["X-Seen"] == "GET /a%20b%0A?c=d"
    with pytest.raises(UnsupportedError, match="kind=browser"):
        container.native.browser_socket()


def test_a_shell_sandbox_has_no_ports(emulator):
    with create_sandbox("vertex") as sb, pytest.raises(UnsupportedError, match="kind=container"):
        sb.native.request("GET")


def test_a_browser_gives_a_socket_that_opens_until_it_ends(emulator):
    with create_sandbox("vertex?kind=browser", service_account=SIGNER) as sb:
        socket = anyio.run(sb.native.abrowser_socket)
        with websockets.sync.client.connect(socket.url, additional_headers=socket.headers) as tools:
            tools.send(json.dumps({"id": 1, "method": "Browser.getVersion"}))
            assert "product" in json.loads(tools.recv(60))["result"]
        with pytest.raises(websockets.InvalidStatus, match="401"):
            websockets.sync.client.connect(socket.url)
        assert "v1.stream" not in repr(socket)

        # Google's own client goes the same way.
        theirs = sb.native.client.sandboxes.send_command(
            http_method="GET",
            access_token=token(emulator, 600),
            sandbox_environment=sb.native.describe(),
            path="/cdp_ws_endpoint",
        )
        assert socket.url.endswith(json.loads(theirs.body)["endpoint"])

        emulator.machines.get(sb.id).end()
        with pytest.raises(SandboxGoneError):
            sb.native.browser_socket()


def test_private_ports_go_through_the_psc_endpoint(emulator):
    port = int(emulator.router.address.partition(":")[2])
    options = {"ports": port, "psc_projects": "mine", "service_account": SIGNER}
    with create_sandbox(f"vertex?kind=container&image={IMAGE}-files", **options) as first:
        with pytest.raises(ConfigError, match="psc_endpoint.*serviceAttachments"):
            first.endpoint(port)
        with create_sandbox(first.uri, psc_endpoint="127.0.0.1") as sb:
            assert "psc_endpoint=127.0.0.1" in sb.uri
            wait_until(lambda: sb.native.request("GET", port=port).status_code == 200)
