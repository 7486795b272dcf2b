"""Links a sandbox's network namespace to a new one, and brings that one's sockets to the host.

A socket belongs for good to the namespace in which it was made. So a child process enters the
namespaces and makes them, while the gateway stays on the host, from where it dials.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address

from . import netlink
from .rules import GATEWAY_ADDRESS, SANDBOX_ADDRESS, WEB_PORTS, Entry, Rules, is_loopback

_OUTER, _INNER = "sandbox", "eth0"
_NEW_NETWORK = 0x40000000
_GET_OWNER, _GET_OWNER_UID, _GET_FLAGS = 0xB701, 0xB704, 0x8913
_PIDFD_OPEN, _SET_DUMPABLE, _ATTACH_FILTER, _IPV4_FRAMES = 434, 4, 26, 0x0800
_SPARE_LISTENERS = 256
# Classic BPF over an IPv4 packet: the start of each datagram, and of each segment that is a SYN.
_OPENING_PACKETS = (
    (0x30, 0, 0, 9),  # Load the protocol.
    (0x15, 5, 0, socket.IPPROTO_UDP),  # If UDP, keep it.
    (0x15, 0, 5, socket.IPPROTO_TCP),  # If not TCP, drop it.
    (0xB1, 0, 0, 0),  # Note the length of the IP header.
    (0x50, 0, 0, 13),  # Load the TCP flags.
    (0x54, 0, 0, 0x12),  # Take SYN and ACK.
    (0x15, 0, 1, 0x02),  # If not SYN alone, drop it.
    (0x06, 0, 0, 68),  # Keep: the longest IP header, and 8 bytes.
    (0x06, 0, 0, 0),  # Drop.
)

_libc = ctypes.CDLL(None, use_errno=True)


class Unsupported(Exception):
    """This machine cannot link the sandbox. The message says why."""


@dataclass(frozen=True)
class Sockets:
    """The gateway's ends of the link.

    Attributes:
        listeners: One for each port that some entry opens.
        spares: Not bound yet, for the ports that an open network turns out to need.
        dns: Gets the sandbox's queries.
        openings: Gets a copy of each packet that starts a connection, allowed or not.
        icmp: Sends the sandbox its refusals.
    """

    listeners: list[socket.socket]
    spares: list[socket.socket]
    dns: socket.socket
    openings: socket.socket
    icmp: socket.socket


def hide_memory() -> None:
    """No core dump may take a hidden value to disk, and no debugger read it."""
    _call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)


def open_process(pid: int) -> int:
    """A descriptor that becomes readable at its exit."""
    return _call("syscall", _PIDFD_OPEN, pid, 0)


def link(init: int, rules: Rules, entries: list[Entry]) -> Sockets:
    """`entries` decide which ports are listened on. Call this before any thread is started."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not (child := os.fork()):
        try:
            for kind, made in _make_sockets(init, rules, entries):
                socket.send_fds(theirs, [kind.encode()], [made.fileno()])
            theirs.send(b"done")
        except (OSError, Unsupported) as error:
            theirs.send(str(getattr(error, "strerror", error)).encode())
        finally:
            os._exit(0)
    theirs.close()
    found = defaultdict(list)
    with ours:
        while (message := socket.recv_fds(ours, 1000, 1))[1]:
            received = socket.socket(fileno=message[1][0])
            received.setblocking(False)
            found[message[0].decode()].append(received)
    os.waitpid(child, 0)
    if message[0] != b"done":
        raise Unsupported(message[0].decode() or "the process that links the sandbox was killed")
    (dns,), (openings,), (icmp,) = found["dns"], found["openings"], found["icmp"]
    return Sockets(found["listener"], found["spare"], dns, openings, icmp)


def _make_sockets(
    init: int, rules: Rules, entries: list[Entry]
) -> Iterator[tuple[str, socket.socket]]:
    inner = os.open(f"/proc/{init}/ns/net", os.O_RDONLY)
    if os.fstat(inner).st_ino == os.stat("/proc/self/ns/net").st_ino:
        raise Unsupported("the sandbox shares this machine's network")
    _gain_control_of(inner)
    _call("setns", inner, _NEW_NETWORK)
    if links := [name for _, name in socket.if_nameindex() if name != "lo" and _is_up(name)]:
        raise Unsupported(f"the sandbox has another way out, through {links[0]}")

    _call("unshare", _NEW_NETWORK)
    netlink.add_pair(_OUTER, _INNER, inner)
    _configure_outer(rules)
    ports = {port for each in entries for port in each.ports}
    for port in ports.union(WEB_PORTS) if rules.is_open else ports:
        yield "listener", listen(_on_link(socket.SOCK_STREAM), "0.0.0.0", port)
    for _ in range(_SPARE_LISTENERS if rules.is_open else 0):
        yield "spare", _on_link(socket.SOCK_STREAM)
    dns = _on_link(socket.SOCK_DGRAM)
    dns.bind((GATEWAY_ADDRESS, 53))
    yield "dns", dns
    yield "icmp", _on_link(socket.SOCK_RAW, socket.IPPROTO_ICMP)
    yield "openings", _watch_openings()

    _call("setns", inner, _NEW_NETWORK)
    _configure_inner()
    for address, port in {place for each in entries for place in _on_loopback(each)}:
        yield "listener", listen(socket.socket(), address, port)


def listen(listener: socket.socket, address: str, port: int) -> socket.socket:
    listener.bind((address, port))
    listener.listen(4096)
    return listener


def _gain_control_of(namespace: int) -> None:
    """Whoever made the user namespace that owns it has every capability there."""
    owner = fcntl.ioctl(namespace, _GET_OWNER)
    if os.fstat(owner).st_ino != os.stat("/proc/self/ns/user").st_ino:
        maker = struct.unpack("I", fcntl.ioctl(owner, _GET_OWNER_UID, bytes(4)))[0]
        if os.geteuid() == 0:
            os.setuid(maker)
        _call("setns", owner, 0)


def _configure_outer(rules: Rules) -> None:
    _set("ip_unprivileged_port_start", 0)  # The gateway binds the spares without capabilities.
    _set("ip_forward", 0)
    for device in ("all", _OUTER):
        _set(f"conf/{device}/rp_filter", 0)
    # With no route back, the kernel cannot reset a connection to a port that has no listener yet,
    # and the sandbox tries again. Our sockets need no route, as they are bound to the link.
    netlink.add_address(_OUTER, GATEWAY_ADDRESS, 32 if rules.is_open else 30)
    for device in ("lo", _OUTER):
        netlink.raise_link(device)
    for network in rules.reachable_ranges():
        netlink.answer_for(network)


def _configure_inner() -> None:
    _set("ip_unprivileged_port_start", 0)
    netlink.add_address(_INNER, SANDBOX_ADDRESS, 30)
    netlink.raise_link(_INNER)
    netlink.add_default_route(GATEWAY_ADDRESS)


def _on_loopback(entry: Entry) -> list[tuple[str, int]]:
    """Connections to these never reach the link, so their listeners are inside the sandbox."""
    if isinstance(entry.host, str):
        address = "127.0.0.1" if is_loopback(entry.host) else None
    elif entry.host.version == 4 and entry.host.num_addresses == 1 and entry.host.is_loopback:
        address = str(entry.host.network_address)
    else:
        address = "127.0.0.1" if entry.port and IPv4Address("127.0.0.1") in entry.host else None
    return [(address, port) for port in entry.ports] if address else []


def _on_link(kind: socket.SocketKind, protocol: int = 0) -> socket.socket:
    made = socket.socket(socket.AF_INET, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _OUTER.encode())
    if kind == socket.SOCK_STREAM:  # This link loses nothing. BBR's pacing would halve its speed.
        with contextlib.suppress(OSError):
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    return made


def _watch_openings() -> socket.socket:
    watcher = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
    code = ctypes.create_string_buffer(
        b"".join(struct.pack("HBBI", *step) for step in _OPENING_PACKETS)
    )
    program = struct.pack("HP", len(_OPENING_PACKETS), ctypes.addressof(code))
    watcher.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, program)
    watcher.bind((_OUTER, _IPV4_FRAMES))
    return watcher


def _is_up(name: str) -> bool:
    with socket.socket() as any_socket:
        answer = fcntl.ioctl(any_socket, _GET_FLAGS, struct.pack("16s24x", name.encode()))
    return bool(struct.unpack_from("H", answer, 16)[0] & 1)


def _set(name: str, value: int) -> None:
    """A setting of the current namespace. No refusal depends on one, and /proc may be read-only."""
    with contextlib.suppress(OSError), open(f"/proc/sys/net/ipv4/{name}", "w") as setting:
        setting.write(str(value))


def _call(name: str, *arguments: int) -> int:
    result: int = getattr(_libc, name)(*map(ctypes.c_long, arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name} failed ({os.strerror(code)})")
    return result
