"""Images in an OCI layout, as a folder or an archive, and in archives of `docker save`."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tarfile
from collections.abc import Generator, Iterator
from typing import IO

from pydantic import BaseModel, RootModel

from ..._errors import ConfigError
from . import names
from .manifests import Config, Manifest, Source, parse, read_document

_TAG_ANNOTATIONS = ("org.opencontainers.image.ref.name", "io.containerd.image.name")


class Saved(BaseModel):
    Config: str
    RepoTags: list[str] | None = None
    Layers: list[str] | None = None


def open_source(name: str) -> Source:
    kind, path, *tag = name.split(":", 2)
    return (_DockerArchive if kind == "docker-archive" else _Layout)(path, "".join(tag))


class _Files(Source):
    def __init__(self, path: str, tag: str) -> None:
        self._path = path
        self._tag = tag

    def _read(self, name: str) -> Generator[bytes]:
        try:
            with self._open(name) as file:
                while chunk := file.read(2**18):
                    yield chunk
        except (OSError, KeyError, EOFError, tarfile.TarError) as error:
            reason = error.strerror if isinstance(error, OSError) else str(error).split("\n")[0]
            raise ConfigError(f"cannot read {name} in {self._path}: {reason}") from error

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        if os.path.isdir(self._path):
            with open(f"{self._path}/{name}", "rb") as file:
                yield file
            return
        with tarfile.open(self._path) as archive:
            members = {os.path.normpath(member.name): member for member in archive}
            content = archive.extractfile(members[os.path.normpath(name)])
            if not content:
                raise KeyError("it is not a file")
            yield content

    def _refuse_choice(self, tags: list[str]) -> ConfigError:
        problem = f"it has no image {self._tag!r}" if self._tag else "it holds no single image"
        return ConfigError(f"{problem}. Add :TAG, from: {', '.join(tags) or 'none'}")


class _Layout(_Files):
    def top(self) -> tuple[bytes, str | None]:
        index = read_document(self._read("index.json"))
        entries = parse(Manifest, index).manifests or []
        tagged = {
            entry.annotations[key]: entry
            for entry in entries
            for key in _TAG_ANNOTATIONS
            if entry.annotations and key in entry.annotations
        }
        if not self._tag and (len(entries) == 1 or (entries and not tagged)):
            return index, None
        if not (chosen := tagged.get(self._tag or "latest")):
            raise self._refuse_choice(list(tagged))
        return read_document(self.blob(chosen.digest)), chosen.digest

    def blob(self, digest: str) -> Generator[bytes]:
        return self._read(f"blobs/{digest.replace(':', '/')}")


class _DockerArchive(_Files):
    """It has no manifest of the registries' kind, so `top` writes one."""

    def top(self) -> tuple[bytes, str | None]:
        saved = self._choose(
            parse(RootModel[list[Saved]], read_document(self._read("manifest.json"))).root
        )
        self._paths: dict[str, str] = {}
        config = self._describe(saved.Config)
        parse(Config, read_document(self._read(saved.Config)))
        layers = [self._describe(path) for path in saved.Layers or ()]
        return json.dumps({"config": config, "layers": layers}).encode(), None

    def blob(self, digest: str) -> Generator[bytes]:
        return self._read(self._paths[digest])

    def _choose(self, images: list[Saved]) -> Saved:
        if not self._tag and len(images) == 1:
            return images[0]
        tagged = {tag: image for image in images for tag in image.RepoTags or ()}
        for tag, image in tagged.items():
            if self._tag and names.parse(tag) == names.parse(self._tag):
                return image
        raise self._refuse_choice(list(tagged))

    def _describe(self, path: str) -> dict[str, object]:
        total, size = hashlib.sha256(), 0
        for chunk in self._read(path):
            total.update(chunk)
            size += len(chunk)
        digest = f"sha256:{total.hexdigest()}"
        self._paths[digest] = path
        return {"digest": digest, "size": size}
