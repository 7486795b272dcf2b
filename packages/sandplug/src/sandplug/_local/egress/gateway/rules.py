"""The `network` option's entries, and which hosts and addresses they allow."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

WEB_PORTS = (80, 443)
# The range that is set aside for benchmarks, and so leads nowhere.
OWN_RANGE = IPv4Network("198.18.0.0/15")
GATEWAY_ADDRESS, SANDBOX_ADDRESS = "198.18.0.1", "198.18.0.2"
ALLOWED_NAMES, REFUSED_NAMES = IPv4Network("198.18.128.0/17"), IPv4Network("198.19.0.0/16")

# Where clouds serve a machine's credentials: link-local, and two addresses outside it.
_NEVER = tuple(
    map(ip_network, ("169.254.0.0/16", "fe80::/10", "100.100.100.200/32", "fd00:ec2::254/128"))
)
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_MAX_ENTRIES = 2000
_FORMS = "example.com, *.example.com, 10.0.0.5 or 10.0.0.0/8, perhaps with :PORT"


@dataclass(frozen=True)
class Entry:
    """`host` is a name, `*.suffix`, `*` or a range. Without a port it opens the web's two."""

    host: str | Network
    port: int | None

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else WEB_PORTS

    @property
    def is_wildcard(self) -> bool:
        return isinstance(self.host, str) and self.host.startswith("*")

    def matches(self, host: str, port: int | None = None) -> bool:
        if port is not None and port not in self.ports:
            return False
        address = as_address(host)
        if not isinstance(self.host, str):
            return address is not None and address in self.host
        if self.is_wildcard:
            return address is None and host.endswith(self.host[1:])
        return host == self.host


class Rules:
    """`True` allows everything but link-local addresses. Raises `ValueError` for a bad entry."""

    def __init__(self, network: Iterable[str] | bool) -> None:
        self.is_open = network is True
        self.entries = [] if isinstance(network, bool) else [parse_entry(each) for each in network]
        if len(self.entries) > _MAX_ENTRIES:
            raise ValueError(f"it has over {_MAX_ENTRIES} entries; use wildcards or ranges")
        self.ranges = [each.host for each in self.entries if not isinstance(each.host, str)]
        has_wildcard = any(each.is_wildcard for each in self.entries)
        if not has_wildcard and any(each.version == 6 for each in self.ranges):
            raise ValueError("the sandbox cannot dial an IPv6 address, so list the host's name")

    def allows(self, host: str, port: int | None = None) -> bool:
        """Whether the sandbox may ask for this name or address: on this port, or else on any."""
        if (address := as_address(host)) and is_link_local(address):
            return False
        return self.is_open or any(each.matches(host, port) for each in self.entries)

    def may_dial(self, host: str, port: int, address: Address, *, is_own: bool = False) -> bool:
        """Whether an allowed host may lead to this address. `is_own`: it is this machine's."""
        if is_link_local(address):
            return False
        exact = (each for each in self.entries if not each.is_wildcard)
        if self.is_open or any(each.matches(host, port) for each in exact):
            return True
        # Whoever controls one of a wildcard's names chooses its address.
        is_listed = any(
            each.port in (None, port) and each.matches(str(form))
            for each in self.entries
            for form in (address, _embedded(address))
        )
        return is_listed or (_is_public(address) and not is_own)

    def reachable_ranges(self) -> list[IPv4Network]:
        """The addresses at which the gateway answers the sandbox."""
        listed = [IPv4Network("0.0.0.0/0")] if self.is_open else self.ranges
        ranges = [part for each in listed for part in parts_in_reach(each, OWN_RANGE)]
        return list(dict.fromkeys([ALLOWED_NAMES, *ranges]))


def parts_in_reach(network: Network, *gaps: IPv4Network) -> list[IPv4Network]:
    """What a sandbox may dial of a range: nothing link-local, nothing in `gaps`, and no IPv6."""
    parts = [network] if isinstance(network, IPv4Network) else []
    for gap in (*gaps, *(each for each in _NEVER if isinstance(each, IPv4Network))):
        parts = [part for each in parts for part in _without(each, gap)]
    return parts


def parse_entry(text: str) -> Entry:
    host, port = split_port(text.strip())
    if port is not None and not 0 < port < 65536:
        raise ValueError(f"the port of {text!r} is not between 1 and 65535")
    try:
        network = ip_network(host, strict=False)
    except ValueError:
        return Entry(_parse_name(host, text), port)
    if is_link_local(network[0]) and is_link_local(network[-1]):
        raise ValueError(f"{text!r} is link-local or a cloud's metadata, which is never allowed")
    if network[0] in OWN_RANGE and network[-1] in OWN_RANGE:
        raise ValueError(f"{text!r} lies in {OWN_RANGE}, which the gateway uses itself")
    return Entry(network, port)


def _parse_name(host: str, text: str) -> str:
    if host == "*":
        return host
    star = "*." if host.startswith("*.") else ""
    name = host.removeprefix(star)
    with contextlib.suppress(UnicodeError):
        if not name.isascii():
            import idna

            name = idna.encode(name, uts46=True).decode()
    # Resolvers take `127.1` and `0x7f.1` for addresses.
    if not (found := as_name(name)) or found.rpartition(".")[2].isdecimal():
        raise ValueError(f"{text!r} is not a host. Write {_FORMS}, with no scheme or path")
    return star + found


def split_port(text: str) -> tuple[str, int | None]:
    if found := re.fullmatch(r"(?:\[(.*)\]|([^:]*))(?::([0-9]{1,9}))?", text, re.S):
        return found[1] or found[2] or "", int(found[3]) if found[3] else None
    return text, None


def as_name(text: str) -> str | None:
    """In the form that entries have, or `None` if no host can be called that."""
    name = text.lower().removesuffix(".")
    return name if text.isascii() and _NAME.fullmatch(name) else None


@functools.lru_cache(256)  # Each entry asks.
def as_address(host: str) -> Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def entry_for(host: str, port: int) -> str:
    return host if port in WEB_PORTS else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    address = as_address(host)
    return address.is_loopback if address else f".{host}".endswith(".localhost")


def is_link_local(address: Address) -> bool:
    return any(address in each or _embedded(address) in each for each in _NEVER)


def _is_public(address: Address) -> bool:
    address = _embedded(address)
    if isinstance(address, IPv6Address) and (address not in _GLOBAL_UNICAST or address.teredo):
        return False
    return address.is_global and not address.is_multicast


def _embedded(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if any."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _without(whole: IPv4Network, gap: IPv4Network) -> Iterable[IPv4Network]:
    if whole.subnet_of(gap):
        return ()
    return whole.address_exclude(gap) if gap.subnet_of(whole) else (whole,)
