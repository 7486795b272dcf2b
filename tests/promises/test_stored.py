"""The second promise: what the release stored or left running opens whole.

The release's providers also run on today's core, as any provider written for it must.
"""

import os
import shutil
from pathlib import Path

import pytest

from sandplug import (
    Sessions,
    create_sandbox,
    delete_snapshot,
    list_sandboxes,
    list_snapshots,
    reap,
)
from tests.lifecycle.helpers import eventually
from tests.promises import release
from tests.promises.programs import GREETING, KEY, NOTE, leave_running
from tests.support.services import service

pytestmark = pytest.mark.long

# These SDKs take long to import, and the release needs a process of its own.
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("daytona", "langsmith", "vertex")]
CLOUDS = ("agentkit", "modal", "runloop", *SLOW)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    try:
        return release.check_out(tmp_path_factory.mktemp("release"))
    except release.MissingHistory as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def assert_files_are_whole(sb, folder):
    assert sb.read_bytes(f"{folder}/note") == NOTE
    listing = sb.execute("stat -c %a note; readlink link; ls -d empty", cwd=folder)
    assert listing.output.split() == ["751", "note", "empty"]


def take_over(spec, left):
    """Goes on with all that `programs.leave_running` left, and ends it."""
    sessions = Sessions(spec, namespace="promises", store=left["store"])
    with create_sandbox(left["uri"]) as sb:
        assert (sb.uri, sb.workdir, sb.is_new) == (left["uri"], left["workdir"], False)
        assert sb.execute('printf %s "$GREETING"').output == GREETING
        assert_files_are_whole(sb, sb.workdir)
        assert reap(spec, dry_run=True) == []
        if left["labels"]:
            listed = eventually(lambda: list_sandboxes(spec, labels=left["labels"]))  # It may lag.
            assert [info.uri for info in listed] == [sb.uri]

        server = sb.process(left["process"])
        assert server.poll() is None
        sb.write("go", "")
        assert ("".join(server.stream()), server.wait(60)) == ("before\nafter\n", 7)
        if left["has_python"]:
            assert sb.run_code("print(kept)").stdout == "42\n"
        sb.destroy()

    with sessions.lease(*KEY) as bound:
        assert (bound.id, bound.is_new, bound.read("turn").text) == (left["bound"], False, "first")
    sessions.end(*KEY)

    if snapshot := left["snapshot"]:
        assert snapshot in [info.id for info in list_snapshots(spec)]
        with create_sandbox(spec, snapshot=snapshot) as restored:
            assert_files_are_whole(restored, left["workdir"])
        delete_snapshot(spec, snapshot)


@pytest.mark.parametrize("name", ["local", "host", "example", "docker", *CLOUDS])
def test_what_the_release_left_running_is_taken_over(name, checkout, monkeypatch):
    def spare_the_wait(emulator):
        # The release waits for a Vertex template's operation, which ends nine minutes late.
        if name == "vertex":
            emulator.behaviour.template_lag_seconds = 0
        # It also asks for a LangSmith snapshot by name, which resolves only once that is ready.
        if name == "langsmith":
            monkeypatch.setattr("sandplug_langsmith.emulator._snapshots.WORK_SECONDS", 0)

    with service(name, spare_the_wait) as spec:
        folders = release.sources(checkout, core=True)
        left = release.call(folders, "tests.promises.programs:leave_running", spec)
        assert Path(left["core"]).is_relative_to(checkout)
        take_over(spec, left)


def leave_and_take_over(spec):
    take_over(spec, leave_running(spec))


@pytest.mark.parametrize("name", ["example", "docker", "agentkit", "modal"])
def test_a_released_provider_works_on_todays_core(name, checkout):
    with service(name) as spec:
        folders = release.sources(checkout, core=False)
        release.call(folders, f"{__name__}:leave_and_take_over", spec)


def test_a_snapshot_that_the_release_saved_is_restored():
    [archive] = release.RECORDED.glob("*.v1.tar")
    snapshot = archive.name.removesuffix(".v1.tar")
    folder = Path(os.environ["SANDPLUG_STATE_DIR"], f"sandplug-{os.getuid()}-snapshots")
    folder.mkdir(mode=0o700, exist_ok=True)
    shutil.copy(archive, folder)
    assert snapshot in [info.id for info in list_snapshots("local")]
    with create_sandbox("local", snapshot=snapshot) as sb:
        assert sb.read_bytes("link/é note") == NOTE
        listing = sb.execute("stat -c %a deep/*; readlink link; ls -d empty; cat ~/.rc")
        assert listing.output.split() == ["751", "deep", "empty", "rc"]
    delete_snapshot("local", snapshot)
