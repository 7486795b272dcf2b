"""The options of `daytona`."""

from typing import Self

from pydantic import Field, SecretStr, model_validator

from sandplug.provider import Duration, Options, Size, Switch


class DaytonaOptions(Options):
    connection_options = frozenset({"api_key"})

    image: str | None = Field(None, description="A registry reference, a registered name or an id.")
    cpu: float | None = Field(None, gt=0, description="CPU cores, each of two vCPUs.")
    gpu: str | None = Field(
        None, pattern=r"^[\w-]+(:[1-9]\d?)?$", description="Such as `h100`, or `h100:2` for two."
    )
    disk: Size | None = Field(None, ge=2**20, description="Disk, such as `10GiB`.")
    idle_timeout: Duration | None = Field(
        None, ge=60, description="Ends it before its `ttl`, after this long without use."
    )
    persistent: Switch | None = Field(
        None, description="Needed for `pause`. On by default, except with a GPU or volumes."
    )
    region: str | None = Field(None, min_length=1, description="Where it runs.")
    api_key: SecretStr | None = Field(None, description="In place of `DAYTONA_API_KEY`.")

    def hidden_hosts(self, variable: str) -> list[str]:
        return [host.removesuffix(":443") for host in self.hidden_env[variable]]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.image and self.snapshot:
            raise ValueError("a snapshot is an image itself, so give image or snapshot")
        if self.gpu and self.persistent:
            raise ValueError("a sandbox with a GPU cannot be persistent")
        if self.gpu and not (self.image or self.snapshot or self.dockerfile):
            raise ValueError("a sandbox with a GPU needs an image")
        if any(":" in host for name in self.hidden_env for host in self.hidden_hosts(name)):
            raise ValueError("Daytona takes no ports among the hosts of hidden_env")
        return self
