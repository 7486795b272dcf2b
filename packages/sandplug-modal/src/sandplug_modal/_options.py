"""The options of `modal`."""

from typing import Self

from pydantic import Field, SecretStr, model_validator

from sandplug.provider import Duration, HeaderOptions

_SHORTEST_TTL, _LONGEST_TTL = 10, 24 * 3600


class ModalOptions(HeaderOptions):
    connection_options = frozenset({"app", "environment", "token_id", "token_secret"})

    image: str | None = Field(None, description="A registry reference, or an `im-` id.")
    gpu: str | None = Field(None, min_length=1, description="Such as `T4`, or `H100:2` for two.")
    ttl: Duration = Field(3600.0, description="When the sandbox ends by itself: 10 s to 24 h.")
    region: str | None = Field(None, min_length=1, description="Where it runs, such as `us-east`.")
    app: str = Field(
        "sandplug", pattern=r"^[\w.-]{1,64}$", description="The Modal app that holds sandboxes."
    )
    environment: str | None = Field(None, description="In place of `MODAL_ENVIRONMENT`.")
    token_id: SecretStr | None = Field(None, description="In place of `MODAL_TOKEN_ID`.")
    token_secret: SecretStr | None = Field(None, description="In place of `MODAL_TOKEN_SECRET`.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not _SHORTEST_TTL <= self.ttl <= _LONGEST_TTL:
            raise ValueError("Modal allows a ttl from 10s to 24h")
        if self.hidden_env and self.gpu:
            raise ValueError("Modal would have to store hidden_env's values to use them with a GPU")
        if self.image and self.snapshot:
            raise ValueError("a snapshot is an image itself, so give image or snapshot")
        if self.ports and self.network is False:
            raise ValueError("Modal opens no ports when the network is off")
        if bool(self.token_id) != bool(self.token_secret):
            raise ValueError("token_id and token_secret go together")
        return self
