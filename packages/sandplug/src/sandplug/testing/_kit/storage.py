"""Rules for forks, snapshots' labels and volumes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pytest

from ... import Sandbox, SnapshotInfo, UnsupportedError, delete_snapshot, list_snapshots
from .rules import Rules, plant, sh
from .subject import GREETING, Subject

# Nothing in the interface deletes a volume, so every run uses the same two, and empties them.
_VOLUME, _OTHER_VOLUME = "sandplug-contract-1", "sandplug-contract-2"


def can_fork(subject: Subject) -> bool:
    return subject.declares("native_fork") or subject.declares("snapshot")


class StorageRules(Rules, area="storage"):
    """Look at Provider.fork if Capabilities.native_fork is set. Otherwise the core forks through
    SupportsSnapshot.snapshot, the snapshot option and Provider.delete_snapshot."""

    @pytest.fixture(scope="class")
    @classmethod
    def parent(cls, subject: Subject) -> Iterator[Sandbox]:
        """Not the shared sandbox, whose files are many by now."""
        subject.needs_provider()
        subject.needs("shell")
        if not can_fork(subject):
            subject.needs("snapshot")
        with contextlib.ExitStack() as stack:
            yield subject.open(stack, env={"CONTRACT_GREETING": GREETING})

    def test_a_fork_is_a_copy_that_goes_its_own_way(self, parent: Sandbox) -> None:
        plant(parent, {"note": "before\n", "doomed": ""}, "chmod 751 note; ln -s note link")
        with parent.fork() as child:
            assert child.id != parent.id and child.workdir == parent.workdir
            sh(parent, "echo parent >>note")
            assert sh(child, "cat link; stat -c %a note; rm doomed") == "before\n751\n"
            assert sh(child, 'echo child >note; printf %s "$CONTRACT_GREETING"') == GREETING
        assert sh(parent, "cat note doomed") == "before\nparent\n"

    def test_a_fork_leaves_no_sandbox_and_no_snapshot(
        self, subject: Subject, parent: Sandbox
    ) -> None:
        def snapshots() -> set[str]:
            listed = list_snapshots(subject.spec) if subject.declares("snapshot") else []
            return {info.id for info in listed}

        before = snapshots()
        with parent.fork() as child:
            made = snapshots() - before
            if subject.declares("attach"):
                self.assert_listed(subject, child.id)
        if subject.declares("attach"):
            self.assert_gone(subject, child.id)
        self.eventually(lambda: not made & snapshots(), "the fork's snapshot is deleted")

    def test_a_fork_that_cannot_be_made_is_unsupported(self, subject: Subject) -> None:
        if can_fork(subject):
            pytest.skip("the provider can fork")
        with pytest.raises(UnsupportedError), subject.shared.fork():
            pass

    def test_a_snapshots_labels_come_back_or_are_refused(
        self, subject: Subject, parent: Sandbox, cleanup: contextlib.ExitStack
    ) -> None:
        """Provider.list_snapshots must return what labelled_snapshot was given, unchanged."""
        subject.needs("snapshot")
        labels = {"contract": subject.run_id, "step": "Before-2"}
        if not parent._state.abilities.snapshot_labels:
            with pytest.raises(UnsupportedError, match="label"):
                parent.snapshot(labels=labels)
            return
        snapshot_id = parent.snapshot(labels=labels)
        cleanup.callback(delete_snapshot, subject.spec, snapshot_id)

        def listed() -> list[SnapshotInfo]:
            return [info for info in list_snapshots(subject.spec) if info.id == snapshot_id]

        [info] = self.eventually(listed, "the snapshot is listed")
        assert info.labels == labels

    def test_a_volume_outlives_its_sandbox_and_is_found_by_name(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """Provider.create must mount each of options.volumes at its path, writable, and make one
        that does not exist. Connection.destroy must leave it and its files."""
        subject.needs("volumes", "shell")
        name = subject.run_id
        writer = subject.open(cleanup, volumes={"/mnt/kept": _VOLUME})
        sh(writer, f"echo kept >/mnt/kept/{name}")
        writer.destroy()
        reader = subject.open(cleanup, volumes={"/data": _VOLUME, "/mnt/kept": _OTHER_VOLUME})
        cleanup.callback(reader.execute, f"rm -f /data/{name}")
        self.eventually(
            lambda: reader.execute(f"cat /data/{name}").output == "kept\n",
            "the next sandbox finds the file",
        )
        assert reader.execute(f"[ -e /mnt/kept/{name} ]").exit_code == 1, "the volumes are one"
