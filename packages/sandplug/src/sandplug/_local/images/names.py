"""The names of images, as Docker reads them."""

from __future__ import annotations

import ipaddress
import os
import re
from dataclasses import dataclass

from ..._errors import ConfigError

HUB = "docker.io"
DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"
ON_DISK = ("oci:", "oci-archive:", "docker-archive:")
_HOST = re.compile(r"([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?", re.A)
_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REST = re.compile(rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST}))?", re.A)


@dataclass(frozen=True)
class Reference:
    """`version` is a tag or a digest."""

    host: str
    repository: str
    version: str

    @property
    def is_digest(self) -> bool:
        return ":" in self.version

    def __str__(self) -> str:
        return f"{self.host}/{self.repository}{'@' if self.is_digest else ':'}{self.version}"


def parse(name: str) -> Reference:
    first, slash, rest = name.removeprefix("docker://").partition("/")
    if slash and (first.lower() == "localhost" or "." in first or ":" in first):
        host = first.lower()
    else:
        host, rest = HUB, first + slash + rest
    match = len(rest) < 600 and _REST.fullmatch(rest)
    if not (match and _HOST.fullmatch(host)):
        raise ConfigError(
            f"{name[:200]!r} is not an image's name. Expected [registry/]name[:tag][@digest] with "
            "the name in lower case, oci:FOLDER[:tag] or docker-archive:FILE[:tag]."
        )
    repository, tag, digest = match.groups()
    if host in (HUB, "index.docker.io", "registry-1.docker.io"):
        host, repository = HUB, repository if "/" in repository else f"library/{repository}"
    return Reference(host, repository, digest or tag or "latest")


def normalise(name: str) -> str:
    """The one spelling under which the image is cached."""
    if not name.startswith(ON_DISK):
        return str(parse(name))
    kind, _, rest = name.partition(":")
    path, colon, tag = rest.partition(":")
    return f"{kind}:{os.path.abspath(os.path.expanduser(path))}{colon}{tag}"


def is_loopback(hostname: str) -> bool:
    try:
        return ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost"
