"""Reads, once, which abilities a connection has."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import abilities as declared
from .connection import Connection


@dataclass(frozen=True)
class Abilities:
    """Each field is the connection itself if it has that ability, and otherwise `None`.

    Attributes:
        controls: For the methods that `Capabilities` declares, such as `snapshot` and `pause`.
        undeclared_env: Its `env`, which may be `SupportsSettings` or an attribute of its own.
    """

    controls: Any
    any_loop: declared.SupportsAsync | None
    asyncio: declared.SupportsAsyncio | None
    code: declared.SupportsCode | None
    code_reset: declared.SupportsCodeReset | None
    denials: declared.SupportsDeniedHosts | None
    jobs: declared.SupportsJobs | None
    preparation: declared.SupportsPreparation | None
    recorded: declared.SupportsRecordedOptions | None
    settings: declared.SupportsSettings | None
    skills: declared.SupportsSkills | None
    snapshot_labels: declared.SupportsSnapshotLabels | None
    streams: declared.SupportsStreams | None
    transfer: declared.SupportsTransfer | None
    undeclared_env: Mapping[str, str] | None

    @classmethod
    def of(cls, connection: Connection) -> Abilities:
        bases = type(connection).__mro__

        def inherited(protocol: type) -> Any:
            return connection if protocol in bases else None

        def inherited_or_defined(protocol: type) -> Any:
            return connection if protocol in bases or _defines(connection, protocol) else None

        needs_asyncio = declared.SupportsAsyncio in bases
        env = None if declared.SupportsSettings in bases else getattr(connection, "env", None)
        return cls(
            controls=connection,
            any_loop=None if needs_asyncio else inherited_or_defined(declared.SupportsAsync),
            asyncio=inherited(declared.SupportsAsyncio),
            code=inherited_or_defined(declared.SupportsCode),
            code_reset=inherited(declared.SupportsCodeReset),
            denials=inherited(declared.SupportsDeniedHosts),
            jobs=inherited_or_defined(declared.SupportsJobs),
            preparation=inherited_or_defined(declared.SupportsPreparation),
            recorded=inherited(declared.SupportsRecordedOptions),
            settings=inherited(declared.SupportsSettings),
            skills=inherited_or_defined(declared.SupportsSkills),
            snapshot_labels=inherited(declared.SupportsSnapshotLabels),
            streams=inherited(declared.SupportsStreams),
            transfer=inherited_or_defined(declared.SupportsTransfer),
            undeclared_env=env if isinstance(env, Mapping) else None,
        )


def _defines(connection: Connection, protocol: type) -> bool:
    """Providers written for version 0.1 declare nothing. They only have the members."""
    members = {name: member for name, member in vars(protocol).items() if name[0] != "_"}
    return all(
        _fits(getattr(connection, name, None), member)
        if inspect.isfunction(member)
        else hasattr(connection, name)
        for name, member in members.items()
    )


def _fits(method: Any, model: Any) -> bool:
    """Whether it takes the model's arguments, and may give its kind of result."""
    if not callable(method):
        return False
    wanted = inspect.signature(model)
    try:
        signature = inspect.signature(method)
        signature.bind(*list(wanted.parameters)[1:])
    except (TypeError, ValueError):
        return False
    if inspect.iscoroutinefunction(method) and not inspect.iscoroutinefunction(model):
        return False
    gives_nothing = signature.return_annotation in (None, "None")
    return not gives_nothing or wanted.return_annotation == "None"
