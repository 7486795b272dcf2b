"""What a list refuses, and how the sandbox and the caller learn of it."""

import socket

import pytest

from sandplug import open_sandbox
from tests.egress.clients import converse, curl, peak_memory, python
from tests.egress.world import LINK_LOCAL, PRIVATE, PUBLIC, gateway_of


@pytest.mark.parametrize(
    ("url", "entry"),
    [
        ("https://other.test", "other.test"),
        ("http://other.test:8080", "other.test:8080"),
        ("http://api.test:8080", "api.test:8080"),
        ("http://api.test:9", "api.test:9"),
        ("https://db.test", "db.test"),
        ("http://notapi.test", "notapi.test"),
        ("http://api.test.other.test", "api.test.other.test"),
        ("http://wild.test", "wild.test"),
        (f"http://{PUBLIC}", PUBLIC),
        (f"http://{PRIVATE}:8080", f"{PRIVATE}:8080"),
        (f"http://{LINK_LOCAL}", LINK_LOCAL),
        ("http://127.0.0.1:8080", "127.0.0.1:8080"),
        ("http://near.test", "near.test"),
        *[(f"http://{name}.wild.test", f"{name}.wild.test") for name in ("private", "loop", "own")],
        ("https://near.wild.test", "near.wild.test"),
    ],
)
def test_it_is_refused_at_once_and_listed_as_the_entry_it_lacks(listed, seen, url, entry):
    assert curl(listed, f"--fail {url}").exit_code not in (0, 28)  # 28 is a timeout.
    assert not seen
    assert listed.denied_hosts().count(entry) == 1


def test_a_wildcard_reaches_a_private_range_that_is_listed_too(world):
    with open_sandbox("local", network="*.wild.test,10.0.0.0/8") as sandbox:
        assert curl(sandbox, f"http://private.wild.test http://{PRIVATE}").output == "hellohello"
        for host in ("loop.wild.test", "other.test", "loop.wild.test"):
            assert "hello" not in curl(sandbox, host).output
        assert sandbox.denied_hosts() == ["loop.wild.test", "other.test"]


@pytest.mark.parametrize("address", ["127.0.0.1", LINK_LOCAL, "::ffff:127.0.0.1"])
def test_a_name_is_checked_again_for_each_connection(world, listed, seen, address):
    assert curl(listed, "moving.wild.test").output == "hello"
    world.rename({"moving.wild.test": address})
    try:
        assert "leads to an address" in curl(listed, "moving.wild.test").output
    finally:
        world.rename({})
    assert [each.address for each in seen] == [PUBLIC]


def test_a_redirect_leads_nowhere_else(listed, seen):
    assert curl(listed, "-L https://api.test/redirect/https://git.test/").exit_code == 7
    assert [each.headers["Host"] for each in seen] == ["api.test"]


def test_the_name_in_a_tls_hello_must_be_the_one_dialled(listed, seen):
    assert curl(listed, "-k --connect-to ::api.test: https://fronted.test").exit_code == 35
    assert not seen
    assert "fronted.test" in listed.denied_hosts()


GOOD = b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n"


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n", 403),
        (b"GET http://other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n", 403),
        (b"GET http://api.test@other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n", 403),
        (b"CONNECT other.test:80 HTTP/1.1\r\nHost: api.test\r\n\r\n", 403),
        (b"GET ftp://other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: api.test\r\nHost: other.test\r\n\r\n", 400),
        (GOOD[:-2] + b"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (b"\0\xff nonsense\r\n\r\n", 400),
        (GOOD[:-2] + b"Long: " + b"x" * 300_000, 431),
    ],
    ids=lambda value: str(value)[:45],
)
def test_each_request_of_a_connection_is_checked(listed, seen, request_, status):
    said = converse(listed, "api.test", 80, GOOD + request_)
    assert said.partition(b"hello")[2].startswith(b"HTTP/1.1 %d sandplug: " % status)
    assert len(seen) == 1


@pytest.mark.parametrize("start", [b"\x16\x03\x01", b"\x16\x03\x01\x00\x04\x01\xff\xff\xff", b"G"])
def test_endless_nonsense_is_cut_off_in_bounded_memory(listed, seen, start):
    before = peak_memory(gateway_of(listed))
    said = converse(listed, "api.test", 443, start + b"x" * 30 * 2**20)
    assert said.startswith((b"ConnectionResetError", b"BrokenPipeError", b"HTTP/1.1 431"))
    assert peak_memory(gateway_of(listed)) - before < 8 * 2**20
    assert not seen


def test_no_datagram_or_query_leaves_and_there_is_no_ipv6(world, listed):
    with world.call(socket.socket, type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("0.0.0.0", 53))
        resolver.setblocking(False)
        code = """
            import socket, sys
            for name in ("data.other.test", "data.wild.test"):
                assert {each[0] for each in socket.getaddrinfo(name, 80)} == {socket.AF_INET}
            for family, host in (2, "api.test"), (2, sys.argv[1]), (10, "2001:db8::1"):
                try:
                    with socket.socket(family, socket.SOCK_DGRAM) as out:
                        out.settimeout(60), out.connect((host, 53)), out.send(b"data"), out.recv(9)
                except OSError as error:
                    print(error.strerror)
        """
        said = python(listed, code, PUBLIC).splitlines()
        assert said == ["Connection refused", "Connection refused", "Network is unreachable"]
        with pytest.raises(BlockingIOError):
            resolver.recv(512)


def test_the_sandbox_cannot_change_its_link(listed):
    done = listed.execute("busybox ip link set eth0 down")
    assert "Operation not permitted" in done.output
