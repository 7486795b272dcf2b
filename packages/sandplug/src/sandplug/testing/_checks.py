"""What a provider's author can tell the contract."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, get_args

from pydantic import SecretStr

from .._config.plugins import load_provider
from .._sandbox import Sandbox


class ProviderChecks:
    """A provider's own part of the contract. Name the subclass in `Provider.checks`.

    Each method whose name starts with `check_` tests one thing that the provider assumes of its
    service. It fails by raising, is skipped by raising `UnsupportedError`, and may return a note
    for the report. Its docstring says what to change if it fails.

    Attributes:
        spec: The config string under test.
        sandbox: The sandbox that the rules share. Never close it.
        open: Takes options, and gives a new sandbox that is destroyed after the check.
    """

    def __init__(self, spec: str, sandbox: Sandbox, open: Callable[..., Sandbox]) -> None:
        self.spec = spec
        self.sandbox = sandbox
        self.open = open

    def wrong_credentials(self) -> Mapping[str, Any]:
        """Settings under which the service refuses the caller, or none if it has no credentials.

        A key is an option if the provider has one of that name, and else an environment variable.
        By default, each connection option of the type `SecretStr` gets a value that is no key.
        """
        model = load_provider(self.sandbox.provider).options_model
        return {
            name: "sandplug-contract-wrong-key"
            for name, field in model.model_fields.items()
            if name in model.connection_options
            and SecretStr in (field.annotation, *get_args(field.annotation))
        }
