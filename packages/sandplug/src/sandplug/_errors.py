"""Every error of sandplug's own. Path problems raise the builtin `OSError` subclasses."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._results import RunResult


class SandboxError(Exception):
    """The base of sandplug's errors."""


class ConfigError(SandboxError, ValueError):
    """A config string, option or argument is wrong. Nothing was created or run."""


class AuthError(SandboxError):
    """Credentials are missing or were refused."""


class ProviderError(SandboxError):
    """The provider, or the way to it, failed. `retryable` says whether trying again can help."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class QuotaExceededError(ProviderError):
    """No more sandboxes fit the account's quota, or a cap of your own, until some have ended."""


class UnsupportedError(SandboxError):
    """The provider, the image or this machine cannot do what was asked."""


class SandboxGoneError(SandboxError):
    """The sandbox has expired, was destroyed or never existed, or this handle is closed.

    Where the provider knows, `reason` is `expired`, `removed`, `evicted`, `out-of-memory` or
    `failed`. Otherwise it is `None`.
    """

    def __init__(self, *args: object, reason: str | None = None) -> None:
        super().__init__(*args)
        self.reason = reason


class SandboxBusyError(SandboxError):
    """Another lease or task holds this sandbox."""


class OutcomeUnknownError(SandboxError):
    """A command or change may or may not have taken effect. It did not take effect twice."""


class OutputLimitError(SandboxError):
    """A result is too large to return whole."""


class SetupError(SandboxError):
    """The setup script failed. `output` is what it printed."""

    def __init__(self, message: str, output: str = "", exit_code: int | None = None) -> None:
        super().__init__(message)
        self.output = output
        self.exit_code = exit_code


class CommandError(SandboxError):
    """A command run with `check=True` failed. `result` holds its output and exit code."""

    def __init__(self, result: RunResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        ending = "timed out" if result.timed_out else f"exited with code {result.exit_code}"
        detail = (result.stderr or result.stdout)[-2000:].decode(errors="replace").strip()
        return f"The command {ending}" + (f": {detail}" if detail else ".")


class EditError(SandboxError, ValueError):
    """An edit was refused and the file is unchanged. `matches` counts the text's occurrences."""

    def __init__(self, message: str, matches: int | None = None) -> None:
        super().__init__(message)
        self.matches = matches


class BinaryFileError(SandboxError, ValueError):
    """A text operation met a file that is not text."""
