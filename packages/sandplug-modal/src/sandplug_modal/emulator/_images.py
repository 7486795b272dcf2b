"""Images and their build contexts. Methods are named for their RPCs."""

from __future__ import annotations

import asyncio
import hashlib
import secrets
from dataclasses import dataclass, field, replace
from typing import Any

from grpclib import GRPCError, Status

from sandplug.testing.emulation import can_pull
from sandplug.testing.emulation.building import BuildFailed, build, context_tar

from ._service import Fields, Service


@dataclass(frozen=True)
class Image:
    dockerfile: list[str] = field(default_factory=list)
    snapshot: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    workdir: str | None = None

    @property
    def has_entrypoint(self) -> bool:
        """Any image but Modal's own is taken to have one that soon ends."""
        return not (_is_modals_own(self.dockerfile) or "ENTRYPOINT []" in self.dockerfile)


class Images:
    """Only a user's Dockerfile is really built. As on Modal, its `USER` has no effect."""

    def __init__(self, emulator: Service) -> None:
        self._emulator = emulator
        self._images: dict[str, Image] = {}
        self._cached: dict[bytes, str] = {}
        self._files: dict[str, bytes] = {}
        self._mounts: dict[str, dict[str, bytes]] = {}

    def find(self, image_id: str) -> Image:
        if image_id not in self._images:
            raise GRPCError(Status.NOT_FOUND, f"Image '{image_id}' not found")
        return self._images[image_id]

    def add(self, image: Image) -> str:
        self._images[image_id := f"im-{secrets.token_hex(11)}"] = image
        return image_id

    async def MountBatchedCheckExistence(self, request: Any) -> Fields:
        missing = [digest for digest in request.sha256_hex_hashes if digest not in self._files]
        return {"missing_sha256_hex_hashes": missing}

    async def MountPutFile(self, request: Any) -> Fields:
        if request.HasField("data"):
            self._files[hashlib.sha256(request.data).hexdigest()] = request.data
        return {"exists": request.sha256_hex in self._files}

    async def MountGetOrCreate(self, request: Any) -> Fields:
        listing = sorted((file.filename.lstrip("/"), file.sha256_hex) for file in request.files)
        mount_id = f"mo-{hashlib.sha256(repr(listing).encode()).hexdigest()[:22]}"
        self._mounts[mount_id] = {name: self._files[digest] for name, digest in listing}
        return {"mount_id": mount_id}

    async def ImageGetOrCreate(self, request: Any) -> Fields:
        key = request.image.SerializeToString(deterministic=True)
        if self._cached.get(key) not in self._images:
            try:
                self._cached[key] = self.add(await asyncio.to_thread(self._build, request.image))
            except BuildFailed as error:
                failure = {"status": "GENERIC_STATUS_FAILURE", "exception": str(error)}
                return {"image_id": f"im-{secrets.token_hex(11)}", "result": failure}
        return {"image_id": self._cached[key], "result": {"status": "GENERIC_STATUS_SUCCESS"}}

    async def ImageFromId(self, request: Any) -> Fields:
        self.find(request.image_id)
        return {"image_id": request.image_id}

    async def ImageDelete(self, request: Any) -> None:
        self.find(request.image_id)
        del self._images[request.image_id]

    def _build(self, definition: Any) -> Image:
        lines = list(definition.dockerfile_commands)
        below = next((self.find(base.image_id) for base in definition.base_images), Image())
        image = replace(below, dockerfile=below.dockerfile + lines)
        bases = [line.split()[1] for line in image.dockerfile if line.startswith("FROM ")]
        if definition.context_files:  # Builders before 2025.06 add Modal's own requirements.
            if not any("python" in base for base in bases):
                raise BuildFailed("RUN python -m pip install: python: not found")
        elif not (below.dockerfile or _is_modals_own(lines) or len(lines) == 1):
            self._emulator.builds += 1
            context = context_tar(self._mounts.get(definition.context_mount_id, {}))
            built = build(self._emulator.machines, "\n".join(lines), context)
            return Image(lines, built.snapshot, dict(built.env), built.workdir)
        if not below.dockerfile and not all(map(can_pull, bases)):
            raise BuildFailed(f"Cannot pull {bases[0]}")
        return image


def _is_modals_own(dockerfile: list[str]) -> bool:
    return any("debconf/frontend select Noninteractive" in line for line in dockerfile)
