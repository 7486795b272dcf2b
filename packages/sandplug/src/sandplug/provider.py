"""Everything that a provider package needs.

A package registers its `Provider` with one hook, in a module that the entry-point group
`sandplug` names:

    @hookimpl
    def sandplug_providers():
        return [MyProvider]
"""

from ._plugins import hookimpl
from ._provider.base import MARK_LABEL, Capabilities, Launch, Provider
from ._provider.connection import (
    CodeRequest,
    Connection,
    Job,
    Limits,
    Reply,
    Request,
    SupportsAsync,
    SupportsCode,
    SupportsEndpoint,
    SupportsExtend,
    SupportsJobs,
    SupportsPause,
    SupportsPreparation,
    SupportsSettings,
    SupportsSkills,
    SupportsSnapshot,
    SupportsTransfer,
)
from ._provider.forking import PerProcess
from ._provider.options import Options, split_hosts
from ._provider.translation import error_for_status, translating
from ._provider.transport import first_secret, read_up_to
from ._provider.values import AnyCase, CommaSeparated, Duration, Size, Switch
from ._provider.waiting import wait_until

__all__ = [
    "MARK_LABEL",
    "AnyCase",
    "Capabilities",
    "CodeRequest",
    "CommaSeparated",
    "Connection",
    "Duration",
    "Job",
    "Launch",
    "Limits",
    "Options",
    "PerProcess",
    "Provider",
    "Reply",
    "Request",
    "Size",
    "SupportsAsync",
    "SupportsCode",
    "SupportsEndpoint",
    "SupportsExtend",
    "SupportsJobs",
    "SupportsPause",
    "SupportsPreparation",
    "SupportsSettings",
    "SupportsSkills",
    "SupportsSnapshot",
    "SupportsTransfer",
    "Switch",
    "error_for_status",
    "first_secret",
    "hookimpl",
    "read_up_to",
    "split_hosts",
    "translating",
    "wait_until",
]
