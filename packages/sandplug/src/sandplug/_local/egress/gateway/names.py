"""Answers the sandbox's DNS queries. None is passed on, as a query could carry data out.

Each name gets an address of its own that means nothing outside. The address that the sandbox
then dials tells the name, whatever the protocol. A refused name gets one too, from a range that
does not answer: only the attempt to connect shows which port was wanted.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from ipaddress import IPv4Address

from .rules import ALLOWED_NAMES, OWN_RANGE, REFUSED_NAMES, Rules, as_address, as_name, is_loopback

_HEADER = struct.Struct(">HHHHHH")
_IS_ANSWER, _OPCODE, _RECURSION_DESIRED, _AUTHORITATIVE_AND_RECURSIVE = 0x8000, 0x7800, 0x100, 0x480
_MALFORMED, _FAILED, _NO_SUCH_NAME = 1, 2, 3
_ADDRESS_QUESTION = struct.pack(">HH", 1, 1)
_SAME_NAME = b"\xc0\x0c"
_LOOPBACK = IPv4Address("127.0.0.1")


class Names:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._addresses: dict[str, IPv4Address] = {}
        self._names: dict[IPv4Address, str] = {}
        self._allowed = self._refused = 0

    def host_at(self, address: str) -> str | None:
        """The name behind an address of ours, or any other address as it is."""
        parsed = IPv4Address(address)
        return self._names.get(parsed) if parsed in OWN_RANGE else address

    def answer(self, query: bytes) -> bytes | None:
        return answer(query, self._address_for, otherwise=_FAILED)

    def _address_for(self, name: str) -> IPv4Address | None:
        if name in self._addresses:
            return self._addresses[name]
        if self._rules.allows(name):
            # Never used again for another name, which would get what was meant for the first.
            if self._allowed == ALLOWED_NAMES.num_addresses:
                return None
            address = ALLOWED_NAMES[self._allowed]
            self._allowed += 1
        else:
            address = REFUSED_NAMES[self._refused % REFUSED_NAMES.num_addresses]
            self._refused += 1
            self._addresses.pop(self._names.get(address, ""), None)
        self._addresses[name], self._names[address] = address, name
        return address


def answer(
    query: bytes, address_for: Callable[[str], IPv4Address | None], otherwise: int = _NO_SUCH_NAME
) -> bytes | None:
    """The reply, if the query deserves one. `otherwise` is its code for a name with no address."""
    if len(query) < _HEADER.size:
        return None
    number, flags, questions = _HEADER.unpack_from(query)[:3]
    if flags & _IS_ANSWER:
        return None

    def reply(code: int, question: bytes = b"", record: bytes = b"") -> bytes:
        bits = _IS_ANSWER | _AUTHORITATIVE_AND_RECURSIVE | flags & _RECURSION_DESIRED | code
        return _HEADER.pack(number, bits, bool(question), bool(record), 0, 0) + question + record

    labels, end = _labels(query)
    if flags & _OPCODE or questions != 1 or len(query) < end + 4:
        return reply(_MALFORMED)
    question = query[_HEADER.size : end + 4]
    name = as_name(b".".join(labels).decode("latin-1"))
    if not name or name.count(".") >= len(labels) or as_address(name) or name.endswith(".arpa"):
        return reply(_NO_SUCH_NAME, question)
    if not question.endswith(_ADDRESS_QUESTION):
        return reply(0, question)
    if not (address := _LOOPBACK if is_loopback(name) else address_for(name)):
        return reply(otherwise, question)
    record = _SAME_NAME + _ADDRESS_QUESTION + struct.pack(">IH", 60, 4) + address.packed
    return reply(0, question, record)


def _labels(query: bytes) -> tuple[list[bytes], int]:
    """The first question's labels, and where its name ends: past the query, if it does not."""
    labels, at = [], _HEADER.size
    while at < len(query) and 0 < query[at] < 64:
        labels.append(query[at + 1 : at + 1 + query[at]])
        at += 1 + query[at]
    return labels, at + 1 if query[at : at + 1] == b"\0" else len(query) + 1
