"""Runloop's options, and the launch parameters that they come to."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from sandplug.provider import AnyCase, Options, Size, Switch, split_hosts

if TYPE_CHECKING:
    from runloop_api_client.types import DevboxView

# Metadata of a devbox: the policy that was made for it, and the `user` option.
POLICY_LABEL = "sandplug-policy"
USER_LABEL = "sandplug-user"
_OWN_ACCOUNT = (None, "user")
_GIB = 2**30
# Every custom size that Runloop sells, smallest first.
_SIZES = [
    (cores, gib)
    for cores in (0.5, 1, *range(2, 17, 2))
    for gib in (1, *range(2, 65, 2))
    if 2 * cores <= gib <= 8 * cores
]


class RunloopOptions(Options):
    connection_options = frozenset({"api_key", "base_url"})
    replaced_by_snapshot = Options.replaced_by_snapshot | {"blueprint"}

    image: str | None = Field(None, description="An image, built once into a reusable blueprint.")
    cpu: float | None = Field(None, gt=0, description="CPU cores, rounded up to a size on offer.")
    memory: Size | None = Field(None, description="Memory, rounded up to a size on offer.")
    blueprint: str | None = Field(None, min_length=1, description="A blueprint's name or id.")
    disk: Size | None = Field(None, description="The disk's size, rounded up to an even GiB.")
    architecture: Annotated[Literal["x86_64", "arm64"] | None, AnyCase] = Field(
        None, description="`x86_64` or `arm64`."
    )
    expiry: Annotated[Literal["lifetime", "idle"], AnyCase] = Field(
        "lifetime", description="`idle` makes `ttl` count from the last use."
    )
    secrets: dict[str, str] = Field(
        {}, description="Variables to fill from the account's secrets: `secrets.VARIABLE=name`."
    )
    public_ports: Switch = Field(False, description="`on` lets `endpoint` URLs work with no token.")
    api_key: SecretStr | None = Field(None, description="In place of `RUNLOOP_API_KEY`.")
    base_url: str | None = Field(None, description="In place of `RUNLOOP_BASE_URL`.")

    @field_validator("network")
    @classmethod
    def _no_ipv6(cls, network: bool | tuple[str, ...] | None) -> object:
        if any(":" in cidr for cidr in split_hosts(network)[1]):
            raise ValueError("Runloop's policies have no IPv6 addresses")
        return network

    @model_validator(mode="after")
    def _on_offer(self) -> Self:
        if sum(map(bool, (self.image, self.dockerfile, self.blueprint, self.snapshot))) > 1:
            raise ValueError("give only one of image, dockerfile, blueprint and snapshot")
        if self.idle_timeout:
            raise ValueError(
                "Runloop keeps only one limit, so replace idle_timeout=... with ttl=...&expiry=idle"
            )
        if self.expiry == "lifetime" and self.ttl > 48 * 3600:
            raise ValueError("the longest ttl is 48h, except with expiry=idle")
        if (self.cpu or 0) > 16 or max(self.memory or 0, self.disk or 0) > 64 * _GIB:
            raise ValueError("the most on offer is cpu=16, memory=64GiB and disk=64GiB")
        return self

    @property
    def needs_root(self) -> bool:
        """Runloop wants both a name and a uid, so for any other user the core switches."""
        return self.user not in _OWN_ACCOUNT

    def launch_parameters(self) -> dict[str, Any]:
        launch: dict[str, Any] = {"architecture": self.architecture} if self.architecture else {}
        if self.needs_root:
            launch["user_parameters"] = {"username": "root", "uid": 0}
        if self.expiry == "idle":
            idle = {"idle_time_seconds": math.ceil(self.ttl), "on_idle": "shutdown"}
            launch["lifecycle"] = {"after_idle": idle}
        else:
            launch["keep_alive_time_seconds"] = math.ceil(self.ttl)
        if self.cpu or self.memory or self.disk:
            cpu, memory = self.cpu or 1, self.memory or 0
            cores, gib = next(s for s in _SIZES if s[0] >= cpu and s[1] * _GIB >= memory)
            launch["resource_size_request"] = "CUSTOM_SIZE"
            launch["custom_cpu_cores"], launch["custom_gb_memory"] = cores, gib
        if self.disk:
            launch["custom_disk_size"] = 2 * math.ceil(self.disk / (2 * _GIB))
        return launch


def options_behind(view: DevboxView) -> dict[str, Any]:
    """The options, apart from `network`, that would make a devbox like this one."""
    launch = view.launch_parameters
    idle = launch.after_idle or (launch.lifecycle and launch.lifecycle.after_idle)
    options = {
        "cpu": launch.custom_cpu_cores,
        "memory": launch.custom_gb_memory and launch.custom_gb_memory * _GIB,
        "disk": launch.custom_disk_size and launch.custom_disk_size * _GIB,
        "architecture": launch.architecture,
        "user": (view.metadata or {}).get(USER_LABEL),
        "expiry": "idle" if idle else "lifetime",
        "ttl": idle.idle_time_seconds if idle else launch.keep_alive_time_seconds,
    }
    return {name: value for name, value in options.items() if value}
