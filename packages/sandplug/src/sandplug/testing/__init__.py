"""Tools for testing providers, and programs that use sandboxes."""

from typing import TYPE_CHECKING

from ._checks import ProviderChecks
from ._faulty import FaultySandbox

if TYPE_CHECKING:
    from ._kit.contract import ProviderContract

__all__ = ["FaultySandbox", "ProviderChecks", "ProviderContract"]


def __getattr__(name: str) -> object:
    # The kit needs pytest, which emulators and FaultySandbox do without.
    if name != "ProviderContract":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._kit.contract import ProviderContract

    return ProviderContract
