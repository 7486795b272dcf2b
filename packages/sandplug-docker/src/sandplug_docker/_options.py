"""The options of `docker`."""

import os
import re
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from sandplug.provider import CommaSeparated, Options, Size

DEFAULT_IMAGE = "python:3.12-slim"
_LEAST_MEMORY = 16 * 2**20
_REFERENCE = re.compile(
    r"(?:[\w.-]+(?::\d+)?/)?[a-z0-9][a-z0-9_.-]*(?:/[a-z0-9][a-z0-9_.-]*)*"
    r"(?::\w[\w.-]*)?(?:@\w+:[0-9a-f]+)?",
    re.ASCII,
)


class DockerOptions(Options):
    connection_options = frozenset({"host", "context", "cert_path"})

    image: str | None = Field(DEFAULT_IMAGE, description="The image, pulled when it is missing.")
    cpu: float | None = Field(None, ge=0.01, description="A limit on CPU cores.")
    memory: Size | None = Field(None, description="A limit on memory, swap included.")
    network: bool | tuple[str, ...] | None = Field(
        False, description="`on` joins the engine's default bridge. Or a list of hosts."
    )
    processes: int = Field(4096, ge=32, description="A limit on processes and threads, in all.")
    cap_add: Annotated[tuple[str, ...], CommaSeparated] = Field(
        (),
        description="Linux capabilities for root, or `none`. By default, those that `apt` needs.",
    )
    runtime: str | None = Field(
        None, min_length=1, description="An OCI runtime that the engine knows, such as `runsc`."
    )
    host: str | None = Field(
        None, min_length=1, description="The engine's address, in the form of `DOCKER_HOST`."
    )
    context: str | None = Field(None, min_length=1, description="A Docker context to use.")
    cert_path: str | None = Field(
        None, min_length=1, description="A folder with `ca.pem`, `cert.pem` and `key.pem` for TLS."
    )

    @field_validator("image")
    @classmethod
    def _reference(cls, image: str | None) -> str | None:
        if image is not None and (len(image) > 500 or not _REFERENCE.fullmatch(image)):
            raise ValueError("expected [REGISTRY/]NAME[:TAG][@DIGEST], with the name in lower case")
        return image

    @field_validator("memory")
    @classmethod
    def _enough(cls, memory: int | None) -> int | None:
        if memory is not None and memory < _LEAST_MEMORY:
            raise ValueError("a container needs at least 16MiB")
        return memory

    @field_validator("cap_add")
    @classmethod
    def _capability_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.upper().removeprefix("CAP_") for name in names)
        if names == ("NONE",):
            return ()
        if "ALL" in names or not all(re.fullmatch(r"[A-Z_]+", name) for name in names):
            raise ValueError("name each capability, such as chown,setuid")
        return names

    @field_validator("cert_path", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> object:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @model_validator(mode="before")
    @classmethod
    def _no_default_image_beside_a_dockerfile(cls, given: Any) -> Any:
        return {"image": None} | given if given.get("dockerfile") else given

    @model_validator(mode="after")
    def _no_contradiction(self) -> Self:
        if self.context and (self.host or self.cert_path):
            raise ValueError("a context holds its own address, so drop host and cert_path")
        return self
