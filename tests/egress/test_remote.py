"""The gateway as it runs on a host of its own, on a Python that has none of its libraries."""

import contextlib
import os
import select
import signal
import socket
import subprocess
from unittest import mock

import pytest

from sandplug import ConfigError, ProviderError
from sandplug.provider import Options, RemoteGateway, Stream
from tests.egress.site import TOKEN, Greeter
from tests.egress.test_properties import query
from tests.egress.world import PUBLIC, World
from tests.support.backends import tool

SANDBOX, NEIGHBOUR = "127.0.0.1", "127.0.0.9"
# The gateway goes on in a fork. That ends with the `sleep`, which is its pid namespace's init.
HOST = ["unshare", "--pid", "sh", "-c", 'sleep 600 <&- >&- & echo $! >"$0"; exec "$@"']
BEARER = '-H "Authorization: Bearer $API_TOKEN"'


class Pipes(Stream):
    def __init__(self, process):
        self._process = process

    def read(self, timeout):
        assert select.select([self._process.stdout], [], [], timeout)[0]
        return os.read(self._process.stdout.fileno(), 2**16)

    def write(self, data):
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def close(self):
        self._process.stdin.close()


class Running(contextlib.ExitStack):
    """A gateway at `address`, and clients that have been told that address for every name."""

    def __init__(self, world, address, **options):
        super().__init__()
        self._world, self._address = world, address
        (folder := world.folder / address).mkdir()
        gateway = RemoteGateway(Options(**options), str(folder))
        for name, content in gateway.files.items():
            (folder / name).write_bytes(content)
        self._env = {"PATH": "/usr/bin:/bin", "CURL_CA_BUNDLE": str(world.authority), **gateway.env}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        argv = [*HOST, folder / "init", *gateway.argv]
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(lambda: os.kill(int((folder / "init").read_text()), signal.SIGKILL))
            with world.call(subprocess.Popen, argv, env={"PATH": "/usr/bin:/bin"}, **pipes) as host:
                gateway.start(Pipes(host), address=address, sandbox=SANDBOX)
            self.push(on_failure.pop_all())

    def curl(self, arguments):
        command = f"curl -sS -m 100 --connect-to ::{self._address}: {arguments} 2>&1"
        options = {"shell": True, "env": self._env, "capture_output": True, "text": True}
        return self._world.call(subprocess.run, command, **options).stdout

    def converse(self, port, data):
        with self._world.call(socket.create_connection, (self._address, port), 100) as server:
            server.sendall(data)
            server.shutdown(socket.SHUT_WR)
            return server.makefile("rb").read()

    def resolve(self, name, asker=SANDBOX):
        with self._world.call(socket.socket, type=socket.SOCK_DGRAM) as client:
            client.bind((asker, 0))
            client.settimeout(100 if asker == SANDBOX else 0.5)
            client.sendto(query(name), (self._address, 53))
            answer = client.recv(512)
        return "no such name" if answer[3] & 0xF == 3 else socket.inet_ntoa(answer[-4:])


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    tool("curl")
    with World(tmp_path_factory.mktemp("world"), PUBLIC) as world:
        world.serve(5432, Greeter)
        world.serve(22, Greeter)
        with mock.patch.dict(os.environ, SSL_CERT_FILE=str(world.authority), API_TOKEN=TOKEN):
            yield world


@pytest.fixture(scope="module")
def gateway(world):
    hosts = "api.test,other.test,*.wild.test,git.test:5432,git.test:22,other.test:22"
    hidden = {"API_TOKEN": "api.test,untrusted.test,*.a.wild.test"}
    with Running(world, "127.0.0.53", network=hosts, hidden_env=hidden) as running:
        yield running


def test_only_listed_names_resolve_and_all_to_the_gateway(gateway):
    answers = map(gateway.resolve, ["API.test", "b.a.wild.test", "notapi.test", "wild.test"])
    assert list(answers) == ["127.0.0.53", "127.0.0.53", "no such name", "no such name"]


@pytest.mark.parametrize("url", ["http://api.test", "https://other.test", "https://a.wild.test"])
def test_a_listed_host_is_told_by_its_hello_or_request_and_gets_no_secret(gateway, seen, url):
    assert gateway.curl(f"{BEARER} {url} {url}") == "hellohello"
    assert [each.headers["Authorization"][:14] for each in seen] == ["Bearer hidden-"] * 2


@pytest.mark.parametrize("host", ["api.test", "b.a.wild.test"])
def test_a_hidden_value_reaches_its_host_and_does_not_come_back(gateway, seen, host):
    assert gateway.curl(f"{BEARER} https://{host}/echo/gzip") == f"<Bearer {'*' * len(TOKEN)}>"
    assert [each.headers["Authorization"] for each in seen] == [f"Bearer {TOKEN}"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("https://notapi.test", "reset"),
        ("http://notapi.test", "reset"),
        (f"-k https://{PUBLIC}", "reset"),
        ("https://api.test -H 'Host: other.test'", "another host"),
        ("http://loop.wild.test", "may not reach"),
        ("http://near.wild.test", "may not reach"),
        ("https://untrusted.test", "not trusted"),
        (f"--interface {NEIGHBOUR} https://api.test", "reset"),
    ],
)
def test_nothing_else_gets_through(gateway, seen, arguments, reason):
    said = gateway.curl(f"{BEARER} {arguments}")
    # A reset that overtakes the request has other words.
    assert said.startswith("curl: (") if reason == "reset" else reason in said
    assert seen == []


def test_a_neighbour_gets_no_answer_to_a_query(gateway):
    with pytest.raises(TimeoutError):
        gateway.resolve("api.test", NEIGHBOUR)


def test_any_protocol_passes_on_a_port_of_one_host_and_is_never_guessed_at_on_another(gateway):
    assert gateway.converse(5432, b"select\n") == b"ready\nSELECT\n"
    assert b"port 22 is listed for several hosts" in gateway.converse(22, b"SSH-2.0-x\r\n")


def test_with_the_network_on_only_a_hidden_values_hosts_lead_to_the_gateway(world, seen):
    with Running(world, "127.0.0.54", network=True, hidden_env={"API_TOKEN": "api.test"}) as on:
        assert [on.resolve("api.test"), on.resolve("other.test")] == ["127.0.0.54", PUBLIC]
        assert on.curl(f"{BEARER} https://api.test") == "hello"
    assert seen[0].headers["Authorization"] == f"Bearer {TOKEN}"


def test_a_gateway_that_cannot_listen_says_why(world):
    with pytest.raises(ProviderError, match="gateway failed.*Cannot assign requested address"):
        Running(world, "192.0.2.1", network="api.test")


def test_addresses_need_no_gateway_and_never_cover_link_local_ones():
    gateway = RemoteGateway(Options(network="10.0.0.5:5432,169.254.0.0/15"), "/etc")
    assert not gateway.is_needed
    assert gateway.ranges == [("10.0.0.5/32", (5432,)), ("169.255.0.0/16", (80, 443))]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"network": "localhost:8000"}, "cannot reach your localhost"),
        ({"network": "127.0.0.1:8000"}, "cannot reach your 127.0.0.1"),
        ({"hidden_env": {"API_TOKEN": "10.0.0.5"}}, "takes names"),
    ],
)
def test_what_cannot_work_from_another_machine_is_refused(world, options, cause):
    with pytest.raises(ConfigError, match=cause):
        RemoteGateway(Options(**options), "/etc")
