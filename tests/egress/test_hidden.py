"""A hidden value reaches its hosts' headers, and nothing else."""

import base64
import os
import pathlib
import subprocess

import pytest

from sandplug import ConfigError, delete_snapshot, open_sandbox
from tests.egress.clients import curl, python
from tests.egress.site import TOKEN
from tests.egress.world import LINK_LOCAL, PRIVATE, gateway_of
from tests.support.backends import tool

BEARER = '-H "Authorization: Bearer $API_TOKEN"'
STARS = "*" * len(TOKEN)


@pytest.fixture(scope="module")
def stand_in(hiding):
    return hiding.execute('printf %s "$API_TOKEN"').output


@pytest.mark.parametrize("host", ["api.test", "localhost:8443", "b.a.wild.test"])
def test_every_request_of_a_connection_gets_the_value_in_its_headers_only(
    hiding, stand_in, seen, host
):
    url = f"https://{host}/hello/$API_TOKEN"
    assert curl(hiding, f'{BEARER} -H "X-Key: $API_TOKEN" {url} {url}').output == "hellohello"
    got = [(each.headers["Authorization"], each.headers["X-Key"], each.path) for each in seen]
    assert got == [(f"Bearer {TOKEN}", TOKEN, f"/hello/{stand_in}")] * 2


def test_strict_python_and_node_trust_the_gateway(hiding):
    tool("node")
    code = """
        import ssl, urllib.request
        strict = ssl.create_default_context()
        strict.verify_flags |= ssl.VERIFY_X509_STRICT
        print(urllib.request.urlopen("https://api.test", context=strict).read().decode())
    """
    assert python(hiding, code) == "hello"
    code = "fetch('https://api.test').then(reply => reply.text()).then(console.log)"
    assert hiding.run(["node", "--no-warnings", "-e", code]).stdout == b"hello\n"


def test_git_clones_and_pushes_with_a_hidden_password(world, hiding):
    repository = world.folder / "files/project.git"
    subprocess.run([tool("git"), "init", "-q", "--bare", "-b", "main", repository], check=True)
    url = "https://agent:$API_TOKEN@git.test/git/project.git"
    done = hiding.execute(
        f"git clone -q {url} first && cd first && head -c 2000000 /dev/urandom >file && git add . "
        "&& git -c user.name=a -c user.email=a@b.test commit -qm work && git push -q origin "
        f"HEAD:main && git clone -q {url} ../second && cmp file ../second/file"
    )
    assert done.exit_code == 0, done.output


@pytest.mark.parametrize(
    "arguments",
    [
        "http://api.test",
        "https://other.test",
        "--location-trusted https://api.test/redirect/https://other.test/",
        "--location-trusted https://api.test/redirect/http://api.test/",
    ],
)
def test_plain_http_and_other_hosts_get_the_stand_in(hiding, stand_in, seen, arguments):
    assert curl(hiding, f"{BEARER} {arguments}").output == "hello"
    assert seen[-1].headers["Authorization"] == f"Bearer {stand_in}"


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("-H 'Host: other.test' https://api.test", "another host"),
        ("-H 'Host: api.test:8443' https://api.test", "another host"),
        ("--request-target https://other.test/ https://api.test", "another host"),
        ("--connect-to ::other.test: https://api.test", "curl: (35)"),
        ("https://untrusted.test", "certificate of untrusted.test is not trusted"),
    ],
)
def test_nothing_is_sent_unless_name_host_and_certificate_agree(hiding, seen, arguments, reason):
    assert reason in curl(hiding, f"{BEARER} {arguments}").output
    assert not seen


def test_a_server_of_an_unknown_authority_gets_nothing(world, seen, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with open_sandbox("local", hidden_env={"API_TOKEN": "api.test"}) as sandbox:
        assert "is not trusted" in curl(sandbox, f"{BEARER} https://api.test").output
        assert curl(sandbox, "http://api.test").exit_code == 7  # Only HTTPS is implied.
    assert not seen


@pytest.mark.parametrize("way", ["body", "head", "chunks", "gzip", "deflate"])
def test_an_echo_is_scrubbed(hiding, way):
    done = curl(hiding, f"{BEARER} -i --compressed https://api.test/echo/{way}")
    assert done.exit_code == 0
    assert f"Bearer {STARS}" in done.output
    assert TOKEN[:6] not in done.output
    assert TOKEN[-6:] not in done.output


@pytest.mark.parametrize("way", ["br", "malformed"])
def test_a_response_that_cannot_be_scrubbed_is_withheld(hiding, way):
    said = curl(hiding, f"{BEARER} -i https://api.test/echo/{way}").output
    assert said.startswith("HTTP/1.1 502 sandplug: ")
    assert TOKEN[:6] not in said


def test_basic_logins_and_values_that_a_host_remembers_are_scrubbed(hiding, seen):
    said = curl(hiding, "-u agent:$API_TOKEN https://api.test/echo/chunks").output
    login = base64.b64encode(f"agent:{TOKEN}".encode()).decode()
    assert seen[0].headers["Authorization"] == f"Basic {login}"
    assert said == f"<Basic {'*' * len(login)}>"
    for scheme in ("http", "https"):
        assert curl(hiding, f"{scheme}://api.test/unframed").output == f"to the end {STARS}"


def test_the_value_is_in_no_file_process_uri_or_snapshot(world, hiding, private_state):
    inside = hiding.execute("env; cat /proc/*/environ /proc/*/cmdline /etc/sandplug-*").output
    assert "BEGIN CERTIFICATE" in inside
    assert "PRIVATE KEY" not in inside
    snapshot = hiding.snapshot()
    try:
        files = [path for path in pathlib.Path(private_state).rglob("*") if path.is_file()]
        files += [f"/proc/{gateway_of(hiding)}/{name}" for name in ("environ", "cmdline")]
        assert not [each for each in files if TOKEN.encode() in pathlib.Path(each).read_bytes()]
    finally:
        delete_snapshot("local", snapshot)
    assert TOKEN not in inside + hiding.uri + repr(hiding)


def test_with_the_network_on_every_host_and_port_is_open_but_link_local(world, seen):
    hidden = {"API_TOKEN": "api.test,127.0.0.1:8443"}
    with open_sandbox("local", network="on", hidden_env=hidden) as sandbox:
        urls = f"https://api.test https://127.0.0.1:8443 https://other.test:8443 {PRIVATE}:8080"
        assert curl(sandbox, f"{BEARER} {urls}").output == "hello" * 4
        assert [TOKEN in each.headers["Authorization"] for each in seen] == [1, 1, 0, 0]
        assert curl(sandbox, LINK_LOCAL).exit_code == 7
        assert sandbox.denied_hosts() == [LINK_LOCAL]


@pytest.mark.parametrize(
    ("options", "variables", "cause"),
    [
        ({"hidden_env": {"UNSET_TOKEN": "api.test"}}, {}, "UNSET_TOKEN, which is unset"),
        ({"hidden_env": {"API_TOKEN": "api.test"}, "network": "off"}, {}, "network=off"),
        ({"hidden_env": {"API_TOKEN": "api.test"}}, {"SSL_CERT_FILE": "/none"}, "SSL_CERT_FILE"),
        ({"network": "https://api.test/"}, {}, "no scheme or path"),
        ({"network": "api.test"}, {"ALL_PROXY": "socks5://a:pw@proxy.test"}, r"^\$ALL_PROXY is no"),
    ],
)
def test_what_cannot_work_is_refused_first(
    world, monkeypatch, private_state, options, variables, cause
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    before = os.listdir(f"{private_state}/sandplug-0/local")
    with pytest.raises(ConfigError, match=cause):
        open_sandbox("local", **options)
    assert os.listdir(f"{private_state}/sandplug-0/local") == before
