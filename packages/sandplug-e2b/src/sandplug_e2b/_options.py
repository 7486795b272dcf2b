"""The options of `e2b`."""

from typing import Self

from pydantic import Field, SecretStr, model_validator

from sandplug.provider import HeaderOptions, Switch


class E2BOptions(HeaderOptions):
    connection_options = frozenset({"api_key", "domain", "snapshot_memory"})
    replaced_by_snapshot = HeaderOptions.replaced_by_snapshot | {"template"}

    template: str | None = Field(None, min_length=1, description="A template's name or id.")
    snapshot_memory: Switch = Field(False, description="Snapshots and forks keep processes too.")
    domain: str | None = Field(None, min_length=1, description="In place of `E2B_DOMAIN`.")
    api_key: SecretStr | None = Field(None, description="In place of `E2B_API_KEY`.")

    @property
    def needs_build(self) -> bool:
        """Also for another size of the default template, as that has only one."""
        is_resized = (self.cpu or self.memory) and not (self.template or self.snapshot)
        return bool(self.image or self.dockerfile or is_resized)

    @model_validator(mode="after")
    def _fit_for_e2b(self) -> Self:
        if sum(map(bool, (self.image, self.dockerfile, self.template, self.snapshot))) > 1:
            raise ValueError("give only one of image, dockerfile, template and snapshot")
        return self
