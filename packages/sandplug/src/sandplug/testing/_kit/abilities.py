"""Rules for snapshots, ports and pausing, and for sessions and pools."""

from __future__ import annotations

import contextlib
import time
import urllib.request
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import pytest

from ... import (
    ConfigError,
    Endpoint,
    Sandbox,
    SandboxBusyError,
    SandboxError,
    SandboxGoneError,
    SandboxPool,
    Sessions,
    UnsupportedError,
    create_sandbox,
    delete_snapshot,
    list_snapshots,
    open_sandbox,
    reap,
)
from .rules import Rules, answers, first_program, plant, sh
from .subject import Subject

_SERVERS = {
    "python3": "exec python3 -m http.server --bind {address} {port}",
    "busybox": "exec busybox httpd -f -p {address}:{port}",
}


def fetch(endpoint: Endpoint, name: str) -> bytes | None:
    url = urlsplit(endpoint.url)
    direct = url.hostname in ("127.0.0.1", "localhost", "::1")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if direct else None))
    address = url._replace(path=f"{url.path.rstrip('/')}/{name}").geturl()
    try:
        request = urllib.request.Request(address, headers=dict(endpoint.headers))
        with opener.open(request, timeout=30) as response:
            return bytes(response.read())
    except OSError:
        return None


class AbilityRules(Rules, area="abilities"):
    """Each of snapshot, endpoint, extend and pause in Capabilities goes with a Supports protocol
    on the connection. Look at that protocol's methods."""

    @pytest.fixture(scope="class")
    @classmethod
    def snapshot_id(cls, subject: Subject) -> Iterator[str]:
        """Of a sandbox that held `note`, changed it afterwards and is destroyed."""
        subject.needs("snapshot", "shell")
        with contextlib.ExitStack() as stack:
            source = subject.open(stack)
            plant(source, {"note": "before\n"}, "chmod 751 note")
            snapshot_id = source.snapshot()
            try:
                sh(source, "echo after >note")
                source.destroy()
                yield snapshot_id
            finally:
                delete_snapshot(subject.spec, snapshot_id)

    def test_an_undeclared_ability_is_unsupported(self, subject: Subject) -> None:
        calls: dict[str, list[Any]] = {"snapshot": [], "endpoint": [80], "extend": [9], "pause": []}
        for ability, arguments in calls.items():
            if subject.declares(ability):
                assert hasattr(subject.shared._state.connection, ability)
            else:
                with pytest.raises(UnsupportedError, match=ability):
                    getattr(subject.shared, ability)(*arguments)

    def test_a_snapshot_starts_a_sandbox_with_the_files_of_its_moment(
        self, subject: Subject, snapshot_id: str, cleanup: contextlib.ExitStack
    ) -> None:
        """Look at SupportsSnapshot.snapshot, and at how Provider.create uses options.snapshot."""
        restored = subject.open(cleanup, snapshot=snapshot_id)
        assert sh(restored, "cat note; stat -c %a note") == "before\n751\n"

    def test_a_snapshot_is_listed_until_it_is_deleted(
        self, subject: Subject, snapshot_id: str
    ) -> None:
        """Look at Provider.list_snapshots and delete_snapshot, which must be safe to repeat."""

        def is_listed() -> bool:
            return snapshot_id in [info.id for info in list_snapshots(subject.spec)]

        self.eventually(is_listed, "the snapshot is listed")
        delete_snapshot(subject.spec, snapshot_id)
        self.eventually(lambda: not is_listed(), "the deleted snapshot leaves the listing")

    def test_a_deleted_snapshot_never_gives_an_empty_sandbox(
        self, subject: Subject, snapshot_id: str
    ) -> None:
        delete_snapshot(subject.spec, snapshot_id)
        with pytest.raises(SandboxError):
            open_sandbox(subject.spec, **subject.options(snapshot=snapshot_id)).destroy()

    def test_an_endpoint_reaches_a_server_in_the_sandbox(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """Look at SupportsEndpoint.endpoint: its url and headers must be enough for a client."""
        subject.needs("endpoint", "shell")
        # Differs by run, as a sandbox may share the caller's network.
        port = 20000 + int(subject.run_id, 16) % 10000
        try:
            sandbox = subject.open(cleanup, **subject.honoured(ports=[port]))
        except ConfigError:
            sandbox = subject.open(cleanup, **subject.honoured(ports=[port], network=True))
        address = "0.0.0.0" if subject.declares("isolated") else "127.0.0.1"
        server = _SERVERS[first_program(sandbox, *_SERVERS)].format(address=address, port=port)
        plant(sandbox, {f"{subject.run_id}/page": subject.run_id})
        cleanup.callback(sandbox.spawn(server, cwd=subject.run_id).kill)
        endpoint = sandbox.endpoint(port)
        assert endpoint.expires is None or endpoint.expires > time.time()
        page = subject.run_id.encode()
        self.eventually(lambda: fetch(endpoint, "page") == page, "the endpoint serves the page")

    def test_a_paused_sandbox_keeps_its_files_until_resumed(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """SupportsPause.pause and resume must wait for the change and be safe to repeat."""
        subject.needs("pause", "shell")
        sandbox = subject.open(cleanup)
        sandbox.write("note", "kept")
        for step in (sandbox.pause, sandbox.pause, sandbox.resume, sandbox.resume):
            step()
        assert sh(sandbox, "cat note") == "kept"

    def test_a_paused_sandbox_is_listed_woken_by_attaching_and_destroyed(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """Provider.list must give the state `paused`, and attach must set Connection.paused."""
        subject.needs("pause", "attach", "shell")
        sandbox = subject.open(cleanup, env={"KEPT": "yes"})
        sandbox.pause()
        self.eventually(
            lambda: self.assert_listed(subject, sandbox.id).state == "paused", "it shows as paused"
        )
        with create_sandbox(sandbox.uri) as woken:
            assert sh(woken, "echo $KEPT") == "yes\n"
            woken.pause()
        sandbox.destroy()
        self.assert_gone(subject, sandbox.id)


def sessions_of(subject: Subject, **options: Any) -> Sessions:
    subject.needs("attach")
    return Sessions(subject.spec, namespace=subject.run_id, **subject.options(**options))


class SessionRules(Rules, area="sessions"):
    """Sessions find a sandbox by its mark. Look at whether Provider.create stores Launch.mark and
    honours Launch.keep, and whether Provider.list returns every page."""

    @pytest.fixture(scope="class")
    @classmethod
    def bound_id(cls, subject: Subject) -> Iterator[str]:
        """Of the sandbox that is bound to the key `("user", "first")`."""
        sessions = sessions_of(subject)
        try:
            with sessions.lease("user", "first") as sandbox:
                assert sandbox.is_new
            yield sandbox.id
        finally:
            sessions.end("user", "first")

    def test_any_worker_finds_the_sandbox_of_a_key(self, subject: Subject, bound_id: str) -> None:
        with sessions_of(subject).lease("user", "first") as sandbox:
            assert (sandbox.id, sandbox.is_new) == (bound_id, False) and answers(sandbox)

    def test_an_overlapping_lease_is_refused(self, subject: Subject, bound_id: str) -> None:
        second = sessions_of(subject).lease("user", "first")
        with sessions_of(subject).lease("user", "first"), pytest.raises(SandboxBusyError), second:
            pass

    def test_reap_spares_a_bound_sandbox(self, subject: Subject, bound_id: str) -> None:
        assert bound_id not in [info.id for info in reap(subject.spec, dry_run=True)]

    def test_another_key_has_another_sandbox_until_its_end(
        self, subject: Subject, bound_id: str, cleanup: contextlib.ExitStack
    ) -> None:
        sessions = sessions_of(subject)
        cleanup.callback(sessions.end, "userfirst")
        with sessions.lease("userfirst") as sandbox:
            assert sandbox.id != bound_id
        sessions.end("userfirst")
        self.assert_gone(subject, sandbox.id)
        self.assert_listed(subject, bound_id)

    def test_a_vanished_sandbox_is_reported_then_replaced_for_all(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        store: dict[str, str] = {}
        strict = sessions_of(subject, store=store)
        cleanup.callback(strict.end, "vanishing")
        with strict.lease("vanishing") as first:
            first.destroy()
        self.assert_gone(subject, first.id)
        with pytest.raises(SandboxGoneError), strict.lease("vanishing"):
            pass
        with sessions_of(subject, store=store, on_gone="replace").lease("vanishing") as second:
            assert second.is_new
        with strict.lease("vanishing") as third:
            assert third.id == second.id and answers(third)

    def test_a_pool_hands_out_each_sandbox_once_and_leaves_none(self, subject: Subject) -> None:
        """A pool creates and destroys from threads. Look for state that providers share."""
        listing = subject.owned if subject.declares("attach") else set[str]
        before, used = subject.so_far(), list[Sandbox]()
        with SandboxPool(subject.spec, 1, **subject.options()) as pool:
            for _ in range(2):
                with pool.acquire() as sandbox:
                    assert answers(sandbox)
                used.append(sandbox)
        assert used[0].id != used[1].id
        self.eventually(lambda: listing() <= before, "the pool's sandboxes are destroyed")
