"""Finds an image's configuration and layers in a source, and checks each document's digest."""

from __future__ import annotations

import contextlib
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from ..._errors import ConfigError, ProviderError
from .names import DIGEST

MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_DOCUMENT_BYTES = 8 * 2**20
_NESTED_INDEXES = 4
# Each machine's architecture, and its variants from the best down.
_PLATFORMS = {
    "x86_64": ("amd64", ("", "v1")),
    "aarch64": ("arm64", ("", "v8")),
    "armv7l": ("arm", ("v7", "", "v6")),
    "i686": ("386", ("",)),
}

Digest = Annotated[str, Field(pattern=f"^({DIGEST})$")]
Model = TypeVar("Model", bound=BaseModel)


class Platform(BaseModel):
    os: str = ""
    architecture: str = ""
    variant: str = ""


class Descriptor(BaseModel):
    digest: Digest
    size: int = Field(ge=0)
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(BaseModel):
    """An index has `manifests`, and an image the other two."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class Settings(BaseModel):
    Env: list[str] | None = None
    WorkingDir: str | None = None
    User: str | None = None
    Shell: list[str] | None = None
    OnBuild: list[str] | None = None


class RootFs(BaseModel):
    diff_ids: list[Digest] | None = None


class Config(Platform):
    config: Settings | None = None
    rootfs: RootFs


class Source(ABC):
    """A registry, a folder or an archive. Its methods may be called from several threads."""

    @abstractmethod
    def top(self) -> tuple[bytes, str | None]:
        """The first manifest or index, and the digest that it must have, if one is known."""

    @abstractmethod
    def blob(self, digest: str) -> Generator[bytes]: ...

    def manifest(self, digest: str) -> Generator[bytes]:
        return self.blob(digest)

    def close(self) -> None:  # noqa: B027
        pass


def resolve(source: Source) -> tuple[str, Config, list[Descriptor]]:
    """The digest of this machine's manifest, its configuration and its layers."""
    data, digest = source.top()
    digest = digest or f"sha256:{hashlib.sha256(data).hexdigest()}"
    manifest = parse(Manifest, _checked(data, digest))
    for _ in range(_NESTED_INDEXES):
        if manifest.manifests is not None:
            digest = _choose(manifest.manifests).digest
            manifest = parse(Manifest, _checked(read_document(source.manifest(digest)), digest))
    if not manifest.config:
        raise ConfigError("its manifest is neither OCI's nor version 2 of Docker's")
    wanted = manifest.config.digest
    config = parse(Config, _checked(read_document(source.blob(wanted)), wanted))
    architecture = this_platform()[0]
    if config.os not in ("", "linux") or config.architecture not in ("", architecture):
        raise ConfigError(f"it is for {config.os}/{config.architecture}, not linux/{architecture}")
    if len(config.rootfs.diff_ids or ()) != len(manifest.layers or ()):
        raise ProviderError("its manifest and its configuration list different layers")
    return digest, config, manifest.layers or []


def read_document(chunks: Generator[bytes]) -> bytes:
    data = bytearray()
    with contextlib.closing(chunks):
        for chunk in chunks:
            data += chunk
            if len(data) > _DOCUMENT_BYTES:
                raise ProviderError(f"one of its documents is over {_DOCUMENT_BYTES >> 20} MiB")
    return bytes(data)


def parse(model: type[Model], data: bytes) -> Model:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, (model.__name__.lower(), *fault["loc"])))
        raise ProviderError(f"it is malformed at {place}: {fault['msg']}") from None


def _checked(data: bytes, digest: str) -> bytes:
    algorithm, _, expected = digest.partition(":")
    if hashlib.new(algorithm, data).hexdigest() != expected:
        raise ProviderError(f"the document {digest} does not match its digest")
    return data


def this_platform() -> tuple[str, tuple[str, ...]]:
    machine = os.uname().machine
    return _PLATFORMS.get(machine, (machine, ("",)))


def _choose(entries: list[Descriptor]) -> Descriptor:
    architecture, variants = this_platform()
    for variant in variants:
        wanted = Platform(os="linux", architecture=architecture, variant=variant)
        for entry in entries:
            if entry.platform == wanted:
                return entry
    if unlabelled := [entry for entry in entries if not entry.platform]:
        return unlabelled[0]
    platforms = [entry.platform for entry in entries if entry.platform]
    offered = {f"{each.os}/{each.architecture}/{each.variant}".rstrip("/") for each in platforms}
    listed = ", ".join(sorted(offered - {"unknown/unknown"})) or "nothing"
    raise ConfigError(f"it is for {listed}, not linux/{architecture}")
