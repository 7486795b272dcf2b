"""Fails any test that tries to leave loopback, before a packet or a DNS query is sent."""

import ipaddress
import sys

escapes = []


def _is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


def _audit(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not _is_loopback(host):
        escapes.append(host)
        raise PermissionError(f"tests may not leave loopback, but one asked for {host!r}")


sys.addaudithook(_audit)
