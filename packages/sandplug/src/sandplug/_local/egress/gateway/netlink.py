"""Sets up links, addresses and routes in the current network namespace, with no `ip` program."""

import os
import socket
import struct
from ipaddress import IPv4Network

# From linux/netlink.h, rtnetlink.h, if_link.h and veth.h.
_NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE = 16, 20, 24
_REQUEST_WITH_ANSWER, _CREATE_ONLY = 0x5, 0x600
_LINK_NAME, _LINK_INFO, _LINK_NAMESPACE = 3, 18, 28
_INFO_KIND, _INFO_DATA, _VETH_PEER = 1, 2, 1
_ADDRESS_LOCAL = 2
_ROUTE_DESTINATION, _ROUTE_DEVICE, _ROUTE_GATEWAY = 1, 4, 5
_MAIN_TABLE, _LOCAL_TABLE, _STATIC, _SCOPE_ANYWHERE, _SCOPE_HOST = 254, 255, 4, 0, 254
_UNICAST, _LOCAL, _UP = 1, 2, 1


def add_pair(name: str, peer: str, peer_namespace: int) -> None:
    """A veth pair, with its second end in the namespace that the descriptor names."""
    far_end = _link() + _name(peer) + _field(_LINK_NAMESPACE, struct.pack("I", peer_namespace))
    info = _field(_INFO_KIND, b"veth\0") + _field(_INFO_DATA, _field(_VETH_PEER, far_end))
    _ask("making a veth pair", _NEW_LINK, _link() + _name(name) + _field(_LINK_INFO, info))


def raise_link(name: str) -> None:
    _ask(f"raising {name}", _NEW_LINK, _link(socket.if_nametoindex(name), _UP), flags=0)


def add_address(name: str, address: str, prefix: int) -> None:
    head = struct.pack("4BI", socket.AF_INET, prefix, 0, 0, socket.if_nametoindex(name))
    _ask(
        "adding an address", _NEW_ADDRESS, head + _field(_ADDRESS_LOCAL, socket.inet_aton(address))
    )


def add_default_route(gateway: str) -> None:
    head = _route(0, _MAIN_TABLE, _SCOPE_ANYWHERE, _UNICAST)
    _ask("adding a route", _NEW_ROUTE, head + _field(_ROUTE_GATEWAY, socket.inet_aton(gateway)))


def answer_for(network: IPv4Network) -> None:
    """Deliver what is sent to any of these addresses to this namespace's own sockets."""
    message = _route(network.prefixlen, _LOCAL_TABLE, _SCOPE_HOST, _LOCAL)
    message += _field(_ROUTE_DESTINATION, network.network_address.packed)
    message += _field(_ROUTE_DEVICE, struct.pack("I", socket.if_nametoindex("lo")))
    _ask("adding a route", _NEW_ROUTE, message)


def _link(index: int = 0, flags: int = 0) -> bytes:
    return struct.pack("BxHiII", socket.AF_UNSPEC, 0, index, flags, flags)


def _route(prefix: int, table: int, scope: int, kind: int) -> bytes:
    return struct.pack("8BI", socket.AF_INET, prefix, 0, 0, table, _STATIC, scope, kind, 0)


def _name(name: str) -> bytes:
    return _field(_LINK_NAME, name.encode() + b"\0")


def _field(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _ask(step: str, kind: int, body: bytes, flags: int = _CREATE_ONLY) -> None:
    head = struct.pack("IHHII", 16 + len(body), kind, _REQUEST_WITH_ANSWER | flags, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(head + body)
        if code := -struct.unpack_from("i", kernel.recv(8192), len(head))[0]:
            raise OSError(code, f"{step} failed ({os.strerror(code)})")
