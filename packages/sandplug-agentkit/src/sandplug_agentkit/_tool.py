"""Creates and finds the Sessions of one Tool. A Session's mark is its `UserSessionId`."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import re
from collections.abc import Mapping

from sandplug import AuthError, ConfigError, ProviderError, SandboxInfo, SnapshotInfo
from sandplug.provider import MARK_LABEL, Launch, wait_until

from . import _snapshots, _storage
from ._connection import SessionConnection
from ._control import ControlPlane, ServiceError
from ._credentials import KeyChain
from ._http import Json
from ._options import AgentKitOptions, Service
from ._session import Record, Session

logger = logging.getLogger("sandplug.agentkit")

LATE_START_SECONDS = 30.0
_MARK = re.compile(r"sp\d+-[0-9a-z-]+")
_RESTORED_MARK = "sp1-restored"
_SESSION_LABEL = "sandplug-session"


class Tool:
    def __init__(self, options: AgentKitOptions) -> None:
        service = Service.resolve(options)
        self.control = ControlPlane(service, KeyChain(options, service.cloud))
        self._options = options

    def create(self, launch: Launch) -> SessionConnection:
        options = self._options
        if options.snapshot and _SESSION_LABEL in launch.labels:
            raise ConfigError(
                "AgentKit cannot name a Session that it restores, so Sessions could not find it "
                "again. Drop snapshot, or use keep=True and store the uri."
            )
        if options.snapshot:
            record = _snapshots.restore(
                self.control, options.snapshot, options.ttl, options.ready_timeout
            )
        else:
            record = self._start(launch.mark)
        if not record.id:
            message = "AgentKit gave no id for the new Session."
            raise ProviderError(message, retryable=not options.snapshot)
        session = Session(self.control, options, record.id, is_new=True)
        return SessionConnection(self.control, session, record, options)

    def attach(self, session_id: str) -> SessionConnection:
        session = Session(self.control, self._options, session_id, is_new=False)
        return SessionConnection(self.control, session, session.describe(), self._options)

    def sessions(self, labels: Mapping[str, str]) -> list[SandboxInfo]:
        records = self._find(labels)
        ours = [record for record in records if _MARK.fullmatch(record.name)]
        # A restored Session bears its origin's mark, and must not be reaped or bound in its place.
        heirs = set() if MARK_LABEL in labels else _snapshots.restored_among(self.control, ours)
        marks = {each.id: _RESTORED_MARK if each.id in heirs else each.name for each in ours}
        return [
            SandboxInfo(
                record.id,
                mark=marks.get(record.id),
                state="paused" if record.paused else "running",
                created=record.created,
                expires=record.expires,
            )
            for record in records
        ]

    def snapshots(self) -> list[SnapshotInfo]:
        with self.control.expecting_tool():
            return _snapshots.listed(self.control)

    def delete_snapshot(self, snapshot_id: str) -> None:
        _snapshots.delete(self.control, snapshot_id)

    def _start(self, mark: str) -> Record:
        variables = [{"Key": key, "Value": value} for key, value in self._options.agent_env.items()]
        fields: Json = {"Ttl": math.ceil(self._options.ttl), "TtlUnit": "second"}
        if not self._options.shared_storage:
            fields["TosMountPoints"] = self._own_folders(mark) or None
        try:
            with self.control.expecting_tool():
                return Record.parse(
                    self.control.call(
                        "CreateSession", UserSessionId=mark, Envs=variables or None, **fields
                    )
                )
        except ServiceError as error:
            if error.code != "errcreatesessionfail":
                raise
            # The Session often comes up after this error, and later than the core would look.
            with contextlib.suppress(ProviderError):
                look = functools.partial(self._find, {MARK_LABEL: mark})
                return wait_until(look, seconds=LATE_START_SECONDS, what="a late Session")[0]
            error.retryable = False
            raise

    def _own_folders(self, mark: str) -> list[Json]:
        try:
            with self.control.expecting_tool():
                tool = self.control.insist("GetTool")
        except AuthError as error:
            if "AccessDenied" not in str(error):
                raise
            logger.warning(
                "These keys may not call GetTool, so Sessions may share the Tool's storage. "
                "Allow that action, or set shared_storage=on."
            )
            return []
        return _storage.own_folders(tool, self.control.service.tool_id, mark)

    def _find(self, labels: Mapping[str, str]) -> list[Record]:
        mark, part = labels.get(MARK_LABEL), labels.get(_SESSION_LABEL)
        filters = None
        if mark or part:
            comparison = "Name" if mark else "NameContains"
            filters = [{comparison: "UserSessionId", "Values": [mark or part]}]
        with self.control.expecting_tool():
            pages = self.control.pages("ListSessions", "SessionInfos", Filters=filters)
            records = {record.id: record for record in map(Record.parse, pages)}
        return [
            record
            for record in records.values()
            if not record.ended and record.name == (mark or record.name)
        ]
