import os
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from sandplug import ConfigError, create_sandbox
from tests.lifecycle.helpers import eventually, ordinary_user, output_of

SERVER = """
import os, socket, struct, sys, threading, time

def echo(peer):
    with peer:
        while data := peer.recv(65536):
            if data == b"crash":
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return
            peer.sendall(data)
        peer.sendall(b"bye")

family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = socket.create_server((sys.argv[1], 0), family=family, backlog=1)
print(server.getsockname()[1], flush=True)
while os.path.exists("hold"):
    time.sleep(0.01)
while True:
    threading.Thread(target=echo, args=(server.accept()[0],)).start()
"""


def serve(sb, host="127.0.0.1"):
    sb.write("server.py", SERVER)
    sb.execute(f"touch port; python3 server.py {host} > port &")
    return int(eventually(lambda: sb.read("port").text))


def dial(endpoint):
    address = urlsplit(endpoint.url)
    assert (address.scheme, address.hostname) == ("http", "127.0.0.1")
    return socket.create_connection((address.hostname, address.port), timeout=60)


def exchange(peer, data):
    def send():
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)

    with peer, ThreadPoolExecutor(1) as pool, peer.makefile("rb") as reader:
        pool.submit(send)
        return reader.read()


@pytest.mark.parametrize("spec", ["local?engine=bwrap", "local?engine=unshare", "host"])
def test_bytes_pass_both_ways_until_the_sandbox_ends(spec):
    data = os.urandom(8 * 2**20)
    with create_sandbox(spec) as sb:
        port = serve(sb)
        with create_sandbox(sb.uri) as other:
            endpoint = other.endpoint(port)
        assert sb.endpoint(port) == endpoint
        assert exchange(dial(endpoint), data) == data + b"bye"
    with pytest.raises(ConnectionRefusedError):
        dial(endpoint)


def test_an_ordinary_user_reaches_a_web_server_with_the_network_off(spec):
    source = """
        import http.client
        with create_sandbox(sys.argv[1]) as sb:
            sb.write("index.html", "hello")
            sb.spawn("python3 -m http.server 8000")
            while True:
                try:
                    client = http.client.HTTPConnection(sb.endpoint(8000).url.split("//")[1])
                    client.request("GET", "/")
                    sys.exit(print(client.getresponse().read().decode()))
                except ConnectionError:
                    time.sleep(0.05)
    """
    assert output_of(source, spec, prefix=ordinary_user()) == "hello"


def test_two_sandboxes_get_different_addresses_for_one_port():
    with create_sandbox("local") as a, create_sandbox("local") as b:
        assert a.endpoint(8000).url != b.endpoint(8000).url
        for port in (0, 65536, "80"):
            with pytest.raises(ConfigError):
                a.endpoint(port)


def test_a_full_backlog_drops_no_connection_and_blocks_no_command(local):
    local.write("hold", "")
    endpoint = local.endpoint(serve(local))
    peers = [dial(endpoint) for _ in range(4)]
    local.execute("sleep 0.6; rm hold")
    assert [exchange(peer, b"hi") for peer in peers] == [b"hibye"] * 4


def test_a_reset_or_a_closed_port_never_looks_like_a_finished_reply(local):
    with dial(local.endpoint(serve(local))) as peer, pytest.raises(ConnectionResetError):
        peer.sendall(b"crash")
        peer.recv(1)
    with pytest.raises(ConnectionResetError), dial(local.endpoint(9)) as peer:
        peer.recv(1)


def test_clients_that_vanish_or_stall_do_not_disturb_others(local):
    endpoint = local.endpoint(serve(local))
    with dial(endpoint) as stalled:
        stalled.settimeout(0.2)
        with pytest.raises(TimeoutError):
            stalled.sendall(bytes(200 * 2**20))
        assert exchange(dial(endpoint), b"hi") == b"hibye"
    assert exchange(dial(endpoint), b"hi") == b"hibye"
    assert local.execute("echo ok").output == "ok\n"
