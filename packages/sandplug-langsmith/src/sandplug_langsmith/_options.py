"""LangSmith's options, and the arguments of a create that they come to."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, model_validator

from sandplug.provider import AnyCase, Duration, Options, Size, split_hosts

GIB = 2**30


class LangSmithOptions(Options):
    connection_options = frozenset({"api_key", "endpoint"})

    image: str | None = Field(None, description="An image, built once into a reusable snapshot.")
    cpu: float | None = Field(None, gt=0, description="CPU cores, rounded up to a whole number.")
    memory: Size | None = Field(None, description="Memory. Each core comes with 2 to 6 GiB.")
    ttl: Duration = Field(3600.0, ge=60, description="Stop after this long without use.")
    retention: Duration = Field(60.0, ge=60, description="Delete this long after a stop.")
    disk: Size | None = Field(None, description="The disk's size.")
    architecture: Annotated[Literal["amd64", "arm64"] | None, AnyCase] = Field(
        None, description="`amd64` or `arm64`."
    )
    api_key: SecretStr | None = Field(None, description="In place of `LANGSMITH_API_KEY`.")
    endpoint: str | None = Field(None, description="In place of `LANGSMITH_ENDPOINT`.")

    @model_validator(mode="after")
    def _on_offer(self) -> Self:
        if self.image and self.snapshot:
            raise ValueError("give only one of image and snapshot")
        split_hosts(self.network)  # Refuses an entry that could match no host.
        if (self.memory or 0) > 64 * GIB or (self.cpu or 0) > 32:
            raise ValueError("the most on offer is cpu=32 and memory=64GiB")
        return self

    def _size(self) -> dict[str, int]:
        """The smallest machine with at least the cores and memory asked for."""
        if not (self.cpu or self.memory):
            return {}
        cores = math.ceil(max(self.cpu or 0, (self.memory or 0) / (6 * GIB)))
        memory = self.memory or min(cores * 4, 64) * GIB
        return {"vcpus": cores, "mem_bytes": max(memory, cores * 2 * GIB)}

    def create_arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {
            "idle_ttl_seconds": _whole_minutes(self.ttl),
            "delete_after_stop_seconds": _whole_minutes(self.retention),
            "persistent": True,
            "architecture": self.architecture,
            "fs_capacity_bytes": self.disk,
            **self._size(),
        }
        if self.network not in (None, True):
            # An empty list may mean no filter, so `off` allows one name that can never exist.
            hosts = list(self.network) if isinstance(self.network, tuple) else ["sandplug.invalid"]
            arguments["proxy_config"] = {"access_control": {"allow_list": hosts}}
        return arguments


def _whole_minutes(seconds: float) -> int:
    return 60 * math.ceil(seconds / 60)
