"""The options of `kubernetes`."""

import os
import re

from pydantic import Field, field_validator

from sandplug.provider import Duration, Options, Size

DEFAULT_IMAGE = "python:3.12-slim"
DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_GPU = re.compile(r"[A-Za-z0-9][\w./-]*(:[1-9]\d{0,2})?", re.ASCII)


class KubernetesOptions(Options):
    connection_options = frozenset({"context", "namespace"})

    image: str | None = Field(DEFAULT_IMAGE, description="The image, pulled if the node lacks it.")
    cpu: float | None = Field(None, ge=0.001, description="CPU cores, as request and limit.")
    memory: Size | None = Field(None, description="Memory, as request and limit.")
    gpu: str | None = Field(
        None, description="`any`, an NVIDIA product or a resource's name, perhaps with `:COUNT`."
    )
    network: bool | tuple[str, ...] | None = Field(
        False, description="A list of hosts, or `on` for whatever the cluster lets a pod reach."
    )
    gateway_image: str = Field(
        DEFAULT_IMAGE, min_length=1, description="For listed hosts: any image with Python 3.11+."
    )
    context: str | None = Field(None, min_length=1, description="A context of your kubeconfig.")
    namespace: str | None = Field(None, description="By default the context's, or your own pod's.")
    runtime_class: str | None = Field(
        None, min_length=1, description="A RuntimeClass, such as `gvisor` or `kata`."
    )
    service_account: str | None = Field(
        None, min_length=1, description="The pod's account. Its token is not mounted."
    )
    node_selector: dict[str, str] = Field({}, description="Labels that the node must have.")
    pod_template: str | None = Field(
        None, min_length=1, description="A YAML file with a Pod, for all other settings."
    )
    volume_size: Size = Field(10 * 2**30, description="The size of a volume that is made anew.")
    schedule_timeout: Duration = Field(
        10.0, description="How long a pod may fit on no node. Raise it if the cluster adds nodes."
    )
    start_timeout: Duration = Field(
        300.0, gt=0, description="How long a start may take in all, the image's pull included."
    )

    @field_validator("namespace")
    @classmethod
    def _namespace_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(DNS_LABEL, name):
            raise ValueError("expected up to 63 lower-case letters, digits and -")
        return name

    @field_validator("gpu")
    @classmethod
    def _kind_and_count(cls, gpu: str | None) -> str | None:
        if gpu is not None and not _GPU.fullmatch(gpu):
            raise ValueError("expected a kind and perhaps a count, such as any or Tesla-T4:2")
        return gpu

    @field_validator("pod_template", mode="before")
    @classmethod
    def _absolute_path(cls, path: object) -> object:
        if isinstance(path, str | os.PathLike) and path:
            return os.path.abspath(os.path.expanduser(path))
        return path
