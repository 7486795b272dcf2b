"""The class that a provider's tests inherit."""

from __future__ import annotations

from typing import Any

import pytest

from .abilities import AbilityRules, SessionRules
from .code import CodeRules, SkillRules
from .commands import CommandRules, OutputRules
from .concurrency import AsyncRules, ConcurrencyRules
from .edits import EditRules
from .expiry import EarlyExpiryRules, LateExpiryRules
from .files import FileRules, ReadingRules
from .ignoring import IgnoreRules
from .leases import LeaseRules
from .lifecycle import LifecycleRules, SetupRules
from .network import NetworkRules
from .options import OptionRules, PrivacyRules
from .patches import PatchRules
from .processes import ProcessRules, TimeoutRules
from .search import SearchRules
from .service import AssumptionRules, ServiceRules
from .shells import ShellRules, UserRules
from .storage import StorageRules
from .streams import StreamRules
from .terminals import InputRules
from .transfer import TransferRules
from .transport import LossRules, TransportRules


# pytest runs the rules of the last base first.
class ProviderContract(
    LateExpiryRules,
    AssumptionRules,
    ServiceRules,
    LeaseRules,
    SessionRules,
    StorageRules,
    AbilityRules,
    NetworkRules,
    PrivacyRules,
    OptionRules,
    SetupRules,
    LifecycleRules,
    SkillRules,
    CodeRules,
    LossRules,
    AsyncRules,
    ConcurrencyRules,
    TransferRules,
    IgnoreRules,
    SearchRules,
    PatchRules,
    EditRules,
    ReadingRules,
    FileRules,
    UserRules,
    ShellRules,
    InputRules,
    ProcessRules,
    TimeoutRules,
    OutputRules,
    CommandRules,
    StreamRules,
    TransportRules,
    EarlyExpiryRules,
):
    """The rules that every provider keeps, as pytest tests.

    A subclass whose name starts with `Test` supplies the fixture `sandbox_spec`, of class scope
    or wider. It gives a config string, or a function that makes a backend for `Sandbox.wrap`, a
    `Sandbox`, or a context manager of either.

    Attributes:
        patience: Seconds that a rule waits for something that must happen.
        short_ttl: The ttl of the sandboxes that are left to expire. If the provider refuses it,
            60 s and then 300 s are tried.
        reachable_url: A URL of yours that a sandbox with a network can fetch. Without it, the
            network rules are skipped unless the sandbox can reach this machine's loopback.
        listed_at_once: How many sandboxes the rule for long listings keeps alive together. Make
            it one more than a page of the service holds.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, member in vars(cls).items():
            if name.startswith("test_") and hasattr(ProviderContract, name):
                marks: list[pytest.Mark] = getattr(member, "pytestmark", [])
                if not any(mark.name == "xfail" and mark.kwargs.get("reason") for mark in marks):
                    raise TypeError(
                        f"{cls.__name__} replaces the rule {name}. To declare a known gap, mark it "
                        "with pytest.mark.xfail(reason=...) and call the rule through super()."
                    )
