"""The gateway's parsers and filters, on generated input. Nothing here opens a connection."""

import base64
import contextlib
import gzip
import ipaddress
import struct

import anyio
import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode
from websockets.streams import StreamReader

from sandplug._local.egress.gateway import frames
from sandplug._local.egress.gateway.dialing import Upstream
from sandplug._local.egress.gateway.exchanges import Exchanges
from sandplug._local.egress.gateway.hiding import Hiding, Inflater, Scrubber, Secret, scrub
from sandplug._local.egress.gateway.names import Names
from sandplug._local.egress.gateway.refusals import DeniedHosts, Opening, Refused
from sandplug._local.egress.gateway.rules import (
    ALLOWED_NAMES,
    OWN_RANGE,
    REFUSED_NAMES,
    Rules,
    entry_for,
    parse_entry,
)

VALUE = b"s3cr3t-s3cr3t/value"
SECRET = Secret(b"stand-in", VALUE, Rules(["api.test"]))
labels = st.from_regex(r"[a-z][a-z0-9-]{0,8}", fullmatch=True)
names = st.lists(labels, min_size=2, max_size=4).map(".".join)
ports = st.sampled_from([80, 443]) | st.integers(1, 65535)
texts = st.lists(st.sampled_from([VALUE, VALUE[:9], VALUE[7:]]) | st.binary(max_size=9)).map(
    b"".join
)
sizes = st.integers(1, 40)


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


@given(names, ports, ports, labels)
def test_an_entry_allows_its_host_and_port_and_no_look_alike(name, port, other_port, label):
    exact, wild = Rules([f" {name.upper()}.:{port} "]), Rules([f"*.{name}:{port}"])
    assert exact.allows(name, port)
    assert wild.allows(f"{label}.{name}", port)
    assert exact.allows(name, other_port) == (other_port == port)
    assert not exact.allows(f"{label}.{name}", port)
    for host in (f"{label}{name}", f"{name}.{label}x{name}"):
        assert not exact.allows(host, port)
        assert not wild.allows(host, port)
    assert not wild.allows(name, port)


@given(names | st.just("10.0.0.1"), ports)
def test_a_denied_host_is_the_entry_that_allows_it(host, port):
    assert Rules([entry_for(host, port)]).allows(host, port)


@given(st.text("*.:/[]-_019afx é\n", max_size=16))
def test_any_text_is_an_entry_or_is_refused_by_name(text):
    try:
        entry = parse_entry(text)
    except ValueError as error:
        assert repr(text) in str(error)
    else:
        host = f"[{entry.host}]" if ":" in str(entry.host) else entry.host
        assert parse_entry(f"{host}:{entry.port}" if entry.port else str(host)) == entry


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        *[(each, "not a host") for each in ("a.*.test", "*a.test", "127.1", "a..test", "a.test/b")],
        ("a.test:0", "between 1 and"),
        ("169.254.7.7", "link-local"),
        ("198.18.0.1", "uses itself"),
        ("[2001:db8::1]:443", "IPv6"),
    ],
)
def test_an_entry_that_could_never_match_is_refused(entry, cause):
    with pytest.raises(ValueError, match=cause):
        Rules([entry])


def test_an_international_name_matches_as_clients_send_it():
    assert Rules(["*.Straße.test"]).allows("a.xn--strae-oqa.test", 443)


def forms_of(address):
    number = int(ipaddress.IPv4Address(address))
    wrapped = (0xFFFF << 32 | number, 0x64FF9B << 96 | number, 0x2002 << 112 | number << 80)
    return [ipaddress.IPv4Address(number), *map(ipaddress.IPv6Address, wrapped)]


def addresses_in(*ranges):
    return st.one_of([st.ip_addresses(network=each) for each in ranges])


@given(addresses_in("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/11", "127.0.0.0/8", "224.0.0.0/3"))
def test_only_an_exact_name_leads_to_an_address_that_is_not_public(address):
    rules = Rules(["*.wild.test", "exact.wild.test"])
    for form in [*forms_of(address), *map(ipaddress.ip_address, ("::1", "fd12::1", "::7f00:1"))]:
        assert not rules.may_dial("a.wild.test", 443, form)
        assert rules.may_dial("exact.wild.test", 443, form)


@given(addresses_in("169.254.0.0/16"))
def test_nothing_leads_to_a_link_local_address(address):
    for rules in (Rules(True), Rules(["a.test", "*.test", "0.0.0.0/0", "::/0"])):
        assert not any(rules.may_dial("a.test", 80, form) for form in forms_of(address))
        assert not any(address in each for each in rules.reachable_ranges())


def query(name):
    encoded = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + encoded + b"\0\0\1\0\1"


@given(st.lists(names, min_size=1))
def test_each_name_has_an_address_of_its_own(asked):
    known = Names(Rules(asked[:1]))
    for name in (each for each in asked if not each.endswith((".arpa", ".localhost"))):
        address = ipaddress.ip_address(known.answer(query(name.upper()))[-4:])
        assert known.host_at(str(address)) == name
        assert address in (ALLOWED_NAMES if name == asked[0] else REFUSED_NAMES)
    assert known.host_at(str(OWN_RANGE[1])) is None


@given(st.binary(max_size=40), st.integers(0, 30))
def test_a_damaged_query_or_packet_breaks_nothing(noise, kept):
    data = query("api.test")[:kept] + noise
    answer = Names(Rules(["api.test"])).answer(data)
    assert answer is None or (answer[:2] == data[:2] and len(answer) <= len(data) + 16)
    if opening := Opening.parse(b"\x45" + data):
        message = opening.refusal()
        assert sum(struct.unpack(f">{len(message) // 2}H", message)) % 0xFFFF == 0


def test_the_list_of_denied_hosts_is_bounded():
    denied = DeniedHosts()
    for port in range(2000, 4000):
        denied.add("a.test", port)
    assert denied.listed() == [f"a.test:{port}" for port in range(3000, 4000)]


@given(texts, sizes)
def test_scrubbing_does_not_depend_on_where_a_stream_is_cut(text, size):
    forms = frozenset({VALUE, VALUE[3:12]})
    scrubber = Scrubber(forms)
    output = b"".join(map(scrubber.feed, pieces(text, size))) + scrubber.feed(b"", last=True)
    expected = bytearray(text)
    for form in forms:
        for at in (at for at in range(len(text)) if text.startswith(form, at)):
            expected[at : at + len(form)] = b"*" * len(form)
    assert output == expected


@given(st.binary(max_size=5), st.binary(max_size=5))
def test_a_value_inside_base64_is_scrubbed(before, after):
    forms = Hiding([], [SECRET]).reveal([])[1]
    assert scrub(base64.b64encode(before + VALUE + after), forms).count(b"*") >= len(VALUE) + 4


def test_a_highly_compressed_body_comes_in_small_pieces():
    inflater = Inflater([b"gzip"])
    lengths = [len(piece) for piece in inflater.feed(gzip.compress(bytes(2**23)))]
    assert (sum(lengths), max(lengths), inflater.is_complete) == (2**23, 2**16, True)


class Scripted:
    """Gives `data` in pieces, and keeps what it is sent."""

    def __init__(self, data, size):
        self.pieces, self.sent = pieces(data, size), b""

    async def receive(self, _=None):
        await anyio.sleep(0)
        if self.pieces:
            return self.pieces.pop(0)
        raise anyio.EndOfStream

    async def send(self, data):
        self.sent += data

    async def aclose(self):
        pass


def exchange(request, response, size):
    client, server = Scripted(request, size), Scripted(response, size)

    def check_host(host):
        if host != "api.test":
            raise Refused("another host")

    async def dial():
        return Upstream(server)

    hiding = Hiding([SECRET], [SECRET])
    exchanges = Exchanges(client, "api.test", check_host=check_host, dial=dial, hiding=hiding)
    with contextlib.suppress(ConnectionAbortedError):
        anyio.run(exchanges.serve)
    return server.sent, client.sent


def framed(body, chunked, size):
    if not chunked:
        return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in pieces(body, size))
    return b"Transfer-Encoding: chunked\r\n\r\n%b0\r\n\r\n" % chunks


def parsed(data, role):
    parser = h11.Connection(role)
    if role is h11.CLIENT:
        parser.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
    parser.receive_data(data)
    head, body = parser.next_event(), b""
    while isinstance(event := parser.next_event(), h11.Data):
        body += event.data
    assert isinstance(event, h11.EndOfMessage)
    return dict(head.headers), body


REQUEST = b"POST /stand-in HTTP/1.1\r\nHost: api.test\r\nX-Key: stand-in\r\n"


@given(texts, texts, st.booleans(), st.booleans(), st.booleans(), sizes, sizes)
def test_bodies_pass_whole_and_scrubbed(up, down, chunk_up, chunk_down, packed, chunk, size):
    up += b"stand-in"
    response = b"HTTP/1.1 200 OK\r\n" + (b"Content-Encoding: gzip\r\n" if packed else b"")
    response += framed(gzip.compress(down) if packed else down, chunk_down, chunk)
    sent, heard = exchange(REQUEST + framed(up, chunk_up, chunk), response, size)
    headers, body = parsed(sent, h11.SERVER)
    assert (headers[b"x-key"], body) == (VALUE, up)
    assert parsed(heard, h11.CLIENT)[1] == down.replace(VALUE, b"*" * len(VALUE))


def damaged(data):
    noise = st.sampled_from([b"\r\n", b"\n", b" ", b":", b"Host: b.test\r\n"]) | st.binary(
        max_size=4
    )
    edits = st.tuples(st.integers(0, len(data)), st.integers(0, 4), noise)
    return edits.map(lambda edit: data[: edit[0]] + edit[2] + data[edit[0] + edit[1] :])


@given(
    damaged(REQUEST + framed(b"body", True, 3)),
    damaged(b"HTTP/1.1 200 %b\r\nEcho: %b\r\n%b" % (VALUE, VALUE, framed(VALUE, True, 5))),
    sizes,
)
def test_damaged_messages_reach_no_other_host_and_reveal_nothing(request, response, size):
    sent, heard = exchange(request, response, size)
    assert VALUE not in heard
    if sent:
        parser = h11.Connection(h11.SERVER)
        parser.receive_data(sent)
        assert dict(parser.next_event().headers)[b"host"] == b"api.test"


@given(st.lists(texts, min_size=1, max_size=3), sizes, sizes, sizes)
def test_websocket_messages_pass_whole_and_scrubbed(messages, fragment, longest, size):
    wire = b""
    for message in messages:
        for at, part in enumerate(parts := pieces(message, fragment) or [b""]):
            frame = Frame(Opcode.CONT if at else Opcode.BINARY, part, at == len(parts) - 1)
            wire += frame.serialize(mask=False) + Frame(Opcode.PING, VALUE).serialize(mask=False)
    server, client = Scripted(wire, size), Scripted(b"", 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "_LONGEST_FRAME", longest)
        anyio.run(frames.copy_scrubbed, server, client, frozenset({VALUE}))
    assert VALUE not in client.sent
    reader, heard = StreamReader(), []
    reader.feed_data(client.sent)
    while reader.buffer:
        with pytest.raises(StopIteration) as done:
            next(Frame.parse(reader.read_exact, mask=False))
        frame = done.value.value
        if frame.opcode is Opcode.BINARY:
            heard.append(b"")
        if frame.opcode is not Opcode.PING:
            heard[-1] += frame.data
    assert heard == [each.replace(VALUE, b"*" * len(VALUE)) for each in messages]
