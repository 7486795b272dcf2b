"""LangSmith's options, and the arguments of a create that they come to."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from sandplug.provider import AnyCase, Duration, Options, Size

GIB = 2**30


class LangSmithOptions(Options):
    connection_options = frozenset({"api_key", "endpoint"})

    image: str | None = Field(
        None, min_length=1, description="An image, built once into a snapshot and then reused."
    )
    cpu: float | None = Field(None, gt=0, description="CPU cores, rounded up to a whole number.")
    memory: Size | None = Field(None, description="Memory. Each core comes with 2 to 6 GiB.")
    network: bool | tuple[str, ...] | None = Field(
        None, description="`on`, or a list of the hosts that HTTPS may reach."
    )
    ttl: Duration = Field(3600.0, description="Stop after this long without use, in whole minutes.")
    retention: Duration | None = Field(
        None, gt=0, description="Delete this long after a stop or a pause; by default `ttl`."
    )
    disk: Size | None = Field(None, description="The disk's size.")
    architecture: Annotated[Literal["amd64", "arm64"] | None, AnyCase] = Field(
        None, description="`amd64` or `arm64`."
    )
    api_key: SecretStr | None = Field(None, description="In place of `LANGSMITH_API_KEY`.")
    endpoint: str | None = Field(None, description="In place of `LANGSMITH_ENDPOINT`.")

    @field_validator("network")
    @classmethod
    def _not_off(cls, network: bool | tuple[str, ...] | None) -> object:
        if network is False:
            raise ValueError(
                "LangSmith documents a filter for HTTPS only, so it cannot promise off. "
                "List the allowed hosts, or choose another provider"
            )
        return network

    @model_validator(mode="after")
    def _on_offer(self) -> Self:
        if self.image and self.snapshot:
            raise ValueError("give only one of image and snapshot")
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
            "delete_after_stop_seconds": _whole_minutes(self.retention or self.ttl),
            "persistent": True,
            "architecture": self.architecture,
            "fs_capacity_bytes": self.disk,
            **self._size(),
        }
        if isinstance(self.network, tuple):
            arguments["proxy_config"] = {"access_control": {"allow_list": list(self.network)}}
        return arguments


def _whole_minutes(seconds: float) -> int:
    """Rounded up, because 0 would mean never."""
    return 60 * math.ceil(seconds / 60)
