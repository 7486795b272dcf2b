"""Keeps the list of what was refused, and tells the sandbox of each refusal at once."""

from __future__ import annotations

import socket
import struct
from dataclasses import dataclass

from .rules import entry_for

_MOST_KEPT = 1000
_UNREACHABLE, _PORT = 3, 3


class Refused(Exception):
    """The sandbox may not have this. An HTTP client is told `status` and the message."""

    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.status = status


class DeniedHosts:
    def __init__(self) -> None:
        self._entries: dict[str, None] = {}

    def add(self, host: str, port: int) -> None:
        self._entries.setdefault(entry_for(host, port))
        if len(self._entries) > _MOST_KEPT:
            del self._entries[next(iter(self._entries))]

    def listed(self) -> list[str]:
        return list(self._entries)


@dataclass(frozen=True)
class Opening:
    """An IPv4 packet that is a SYN or a datagram, up to the end of its ports."""

    packet: bytes
    is_tcp: bool
    address: str
    port: int

    @classmethod
    def parse(cls, packet: bytes) -> Opening | None:
        header = (packet[0] & 0xF) * 4 if packet else 0
        if header < 20 or len(packet) < header + 8:
            return None
        port = int.from_bytes(packet[header + 2 : header + 4])
        is_tcp = packet[9] == socket.IPPROTO_TCP
        return cls(packet[: header + 8], is_tcp, socket.inet_ntoa(packet[16:20]), port)

    def refusal(self) -> bytes:
        """The ICMP message that the sender's program sees as `Connection refused`."""
        words = struct.unpack(f">{len(self.packet) // 2}H", self.packet)
        checksum = -((_UNREACHABLE << 8 | _PORT) + sum(words)) % 0xFFFF
        return struct.pack(">BBH4x", _UNREACHABLE, _PORT, checksum) + self.packet
