"""`hidden_env` on services whose proxy sets a fixed header, and replaces no stand-in."""

import base64
import fnmatch
import re
from typing import Self

from pydantic import Field, SecretStr, model_validator

from .options import Options

_DEFAULT = "Authorization: Bearer {}"
_TEMPLATE = re.compile(r"\s*([\w-]+)\s*:\s*([ -~]*\{\}[ -~]*?)\s*", re.A)


class HeaderOptions(Options):
    """Adds `hidden_headers`, since such a proxy must be told where each value goes."""

    hidden_headers: dict[str, str] = Field(
        {}, description=f"The header for a variable of `hidden_env`; by default `{_DEFAULT}`."
    )

    def stand_ins(self) -> dict[str, str]:
        """Variables for the sandbox, as most clients refuse to start without some key."""
        return {name: f"hidden-{name.lower()}" for name in self.hidden_env}

    def injected_headers(self) -> dict[str, dict[str, SecretStr]]:
        """By host, the headers that its requests get. `Basic user:{}` is encoded as HTTP wants.

        Narrower names come first, and have the headers of the wildcards that cover them too.

        Raises:
            ConfigError: As for `hidden_values`.
        """
        by_host: dict[str, dict[str, SecretStr]] = {}
        for name, secret in self.hidden_values().items():
            header, template = self._header_of(name)
            value = template.replace("{}", secret.get_secret_value())
            if re.match(r"basic .*:", template, re.I):
                value = "Basic " + base64.b64encode(value[len("Basic ") :].encode()).decode()
            for host in self.hidden_env[name]:
                by_host.setdefault(host.removesuffix(":443"), {})[header] = SecretStr(value)
        widest_first = sorted(by_host, key=lambda host: (not host.startswith("*"), len(host)))
        return {
            host: {
                header: value
                for wider in widest_first
                if fnmatch.fnmatchcase(host, wider)
                for header, value in by_host[wider].items()
            }
            for host in reversed(widest_first)
        }

    def _header_of(self, name: str) -> tuple[str, str]:
        # The message shows none of it, as the secret itself may have been put here by mistake.
        if not (found := _TEMPLATE.fullmatch(self.hidden_headers.get(name, _DEFAULT))):
            raise ValueError(f"hidden_headers.{name} must look like `x-api-key: {{}}`")
        return found[1].title(), found[2]

    @model_validator(mode="after")
    def _one_value_for_each_header(self) -> Self:
        if unknown := self.hidden_headers.keys() - self.hidden_env.keys():
            raise ValueError(f"hidden_headers.{min(unknown)} needs hidden_env.{min(unknown)}")
        taken: dict[tuple[str, str], str] = {}
        for name, hosts in self.hidden_env.items():
            header = self._header_of(name)[0]
            for host in (each.removesuffix(":443") for each in hosts):
                if ":" in host:
                    raise ValueError(f"this service adds hidden values on port 443 only: {host}")
                if (other := taken.setdefault((host, header), name)) != name:
                    raise ValueError(
                        f"{other} and {name} would both be the {header} header for {host}. "
                        f"Name another in hidden_headers.{name}"
                    )
        return self
