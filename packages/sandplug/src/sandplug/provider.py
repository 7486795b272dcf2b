"""Everything that a provider package needs.

A package registers its `Provider` with one hook, in a module that the entry-point group
`sandplug` names:

    @hookimpl
    def sandplug_providers():
        return [MyProvider]
"""

from ._config.plugins import hookimpl
from ._local.egress import Gateway, RemoteGateway
from ._provider.abilities import (
    CodeRequest,
    Job,
    Stream,
    SupportsAsync,
    SupportsAsyncio,
    SupportsCode,
    SupportsCodeReset,
    SupportsDeniedHosts,
    SupportsEndpoint,
    SupportsExtend,
    SupportsJobs,
    SupportsPause,
    SupportsPreparation,
    SupportsRecordedOptions,
    SupportsSettings,
    SupportsSkills,
    SupportsSnapshot,
    SupportsSnapshotLabels,
    SupportsStreams,
    SupportsTransfer,
)
from ._provider.async_processes import AsyncProcess
from ._provider.background import Background
from ._provider.base import MARK_LABEL, Launch, Provider
from ._provider.capabilities import Capabilities
from ._provider.connection import Connection, Limits, Reply, Request
from ._provider.dockerfile import BuildContext
from ._provider.forking import PerProcess
from ._provider.headers import HeaderOptions
from ._provider.options import Options, split_hosts
from ._provider.pumping import PumpedStream, StreamLease
from ._provider.text_streams import TextStream
from ._provider.translation import error_for_status, explaining, translating
from ._provider.transport import first_secret, read_up_to
from ._provider.values import AnyCase, CommaSeparated, Duration, Size, Switch
from ._provider.waiting import retrying, wait_until
from ._wire.library import python_kernel

__all__ = [
    "MARK_LABEL",
    "AnyCase",
    "AsyncProcess",
    "Background",
    "BuildContext",
    "Capabilities",
    "CodeRequest",
    "CommaSeparated",
    "Connection",
    "Duration",
    "Gateway",
    "HeaderOptions",
    "Job",
    "Launch",
    "Limits",
    "Options",
    "PerProcess",
    "Provider",
    "PumpedStream",
    "RemoteGateway",
    "Reply",
    "Request",
    "Size",
    "Stream",
    "StreamLease",
    "SupportsAsync",
    "SupportsAsyncio",
    "SupportsCode",
    "SupportsCodeReset",
    "SupportsDeniedHosts",
    "SupportsEndpoint",
    "SupportsExtend",
    "SupportsJobs",
    "SupportsPause",
    "SupportsPreparation",
    "SupportsRecordedOptions",
    "SupportsSettings",
    "SupportsSkills",
    "SupportsSnapshot",
    "SupportsSnapshotLabels",
    "SupportsStreams",
    "SupportsTransfer",
    "Switch",
    "TextStream",
    "error_for_status",
    "explaining",
    "first_secret",
    "hookimpl",
    "python_kernel",
    "read_up_to",
    "retrying",
    "split_hosts",
    "translating",
    "wait_until",
]
