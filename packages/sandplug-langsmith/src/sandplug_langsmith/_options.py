"""LangSmith's options, and the fields of a create that they come to."""

from __future__ import annotations

import json
import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, model_validator

from sandplug.provider import AnyCase, Duration, HeaderOptions, Size, split_hosts

GIB = 2**30
# An empty list may mean no filter, so `off` allows one name that can never exist.
_NO_HOST = "sandplug.invalid"
_MOST_VOLUMES = 4


class LangSmithOptions(HeaderOptions):
    connection_options = frozenset({"api_key", "endpoint"})

    image: str | None = Field(None, description="An image, built once into a reusable snapshot.")
    cpu: float | None = Field(None, gt=0, description="CPU cores, rounded up to a whole number.")
    memory: Size | None = Field(None, description="Memory. Each core comes with 2 to 6 GiB.")
    ttl: Duration = Field(3600.0, ge=60, description="Stop after this long without use.")
    retention: Duration = Field(60.0, ge=60, description="Delete this long after a stop.")
    disk: Size | None = Field(None, description="The disk's size.")
    volume_size: Size = Field(10 * GIB, description="The size of a volume that has to be made.")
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
        if self.hidden_env and self.network is False:
            raise ValueError("hidden_env needs a network: list its hosts in place of network=off")
        if len(self.volumes) > _MOST_VOLUMES:
            raise ValueError(f"LangSmith attaches at most {_MOST_VOLUMES} volumes")
        return self

    def allow_list(self) -> list[str] | None:
        """`None` if the network is not restricted."""
        if self.network in (None, True):
            return None
        if not isinstance(self.network, tuple):
            return [_NO_HOST]
        hidden = {host.removesuffix(":443") for hosts in self.hidden_env.values() for host in hosts}
        return [*self.network, *(f"{host}:443" for host in sorted(hidden - {*self.network}))]

    def create_fields(self) -> dict[str, Any]:
        """They hold the values of `hidden_env`."""
        volumes = [{"volume": name, "mount_path": path} for path, name in self.volumes.items()]
        fields = {
            "idle_ttl_seconds": _whole_minutes(self.ttl),
            "delete_after_stop_seconds": _whole_minutes(self.retention),
            "persistent": True,
            "architecture": self.architecture,
            "fs_capacity_bytes": self.disk,
            "run_config": self.user and {"user": self.user},
            "volumes": volumes,
            "proxy_config": self._proxy_config(),
            **self._size(),
        }
        return {name: value for name, value in fields.items() if value}

    def _size(self) -> dict[str, int]:
        """The smallest machine with at least the cores and memory asked for."""
        if not (self.cpu or self.memory):
            return {}
        cores = math.ceil(max(self.cpu or 0, (self.memory or 0) / (6 * GIB)))
        memory = self.memory or min(cores * 4, 64) * GIB
        return {"vcpus": cores, "mem_bytes": max(memory, cores * 2 * GIB)}

    def _proxy_config(self) -> dict[str, Any]:
        config: dict[str, Any] = {}
        if hosts := self.allow_list():
            config["access_control"] = {"allow_list": hosts}
        if injected := self.injected_headers():
            # The first rule that matches wins, so the most exact host comes first.
            hosts = sorted(injected, key=lambda host: (host.startswith("*"), -len(host)))
            config["rules"] = [
                {
                    "name": f"sandplug-{number}",
                    "description": json.dumps(self._hidden_for(host)),
                    "match_hosts": [host],
                    "match_scheme": "https",
                    "headers": [
                        {"name": name, "type": "opaque", "value": value.get_secret_value()}
                        for name, value in injected[host].items()
                    ],
                    "env_vars": self.stand_ins(),
                }
                for number, host in enumerate(hosts)
            ]
        return config

    def _hidden_for(self, host: str) -> dict[str, str | None]:
        """The record for a fork: the host's variables, each with its entry of `hidden_headers`."""
        names = [
            name for name, hosts in self.hidden_env.items() if {host, f"{host}:443"} & {*hosts}
        ]
        return {name: self.hidden_headers.get(name) for name in names}


def options_behind(view: dict[str, Any]) -> dict[str, Any]:
    """The options that would make a sandbox like this one, as far as the service tells."""
    config, hosts = view.get("proxy_config") or {}, allow_list_of(view)
    # No option stands for denied hosts, ports or patterns, so the copy gets less network.
    plain = [host for host in hosts if host != _NO_HOST and not re.match(r"~|[^:]*:\d+$", host)]
    is_open = not (hosts or (config.get("access_control") or {}).get("deny_list"))
    hidden, headers = dict[str, list[str]](), dict[str, str]()
    for rule in config.get("rules") or ():
        if rule["name"].startswith("sandplug-"):
            for name, header in json.loads(rule["description"]).items():
                hidden.setdefault(name, []).extend(rule["match_hosts"])
                headers |= {name: header} if header else {}
    volumes = {each["mount_path"]: each["volume_name"] for each in view.get("volumes") or ()}
    options = {
        "network": is_open or plain or False,
        "hidden_env": hidden or None,
        "hidden_headers": headers or None,
        "volumes": volumes or None,
        "cpu": view.get("vcpus"),
        "memory": view.get("mem_bytes"),
        "user": (view.get("run_config") or {}).get("user"),
        "ttl": view.get("idle_ttl_seconds") or None,
        "retention": view.get("delete_after_stop_seconds") or None,
    }
    return {name: value for name, value in options.items() if value is not None}


def allow_list_of(view: dict[str, Any]) -> list[str]:
    control = (view.get("proxy_config") or {}).get("access_control") or {}
    return control.get("allow_list") or []


def _whole_minutes(seconds: float) -> int:
    return 60 * math.ceil(seconds / 60)
