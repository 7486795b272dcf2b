import os
import time

import anyio
import pytest

from sandplug import (
    ConfigError,
    ProviderError,
    UnsupportedError,
    adelete_snapshot,
    alist_snapshots,
    create_sandbox,
    delete_snapshot,
    list_snapshots,
    open_sandbox,
)
from sandplug._local import snapshots
from tests.lifecycle.helpers import leftovers, ordinary_user, output_of
from tests.support.backends import make_busybox_root

ROUND_TRIP = r"""
    fill = '''mkdir -p d/empty && printf 'a\\0b' > "d/new
    line" && chmod 751 d/new* && ln -s /etc/passwd link && echo x > one && ln one two &&
    echo home > ~/.rc && mkdir -p ro/in/in && touch ro/in/in/f && chmod -R a-w ro &&
    chmod 777 d && touch /tmp/scratch'''
    survey = "find . ~ -exec stat -c '%N %a %h %F' {} + | sort; cat d/new* ~/.rc"
    with create_sandbox(sys.argv[1], env={"A": "1"}) as sb:
        sb.run(fill, check=True)
        before, saved = sb.run(survey, check=True).stdout, sb.snapshot()
        sb.write("later", "")
    for _ in range(2):
        with create_sandbox(sys.argv[1], snapshot=saved) as sb:
            assert sb.run(survey).stdout == before
            sb.run('[ -z "$A" ] && [ ! -e /tmp/scratch ] && echo more >> one', check=True)
"""


@pytest.mark.parametrize("prefix", [list, ordinary_user])
def test_a_snapshot_brings_back_files_modes_and_links(spec, prefix):
    output_of(ROUND_TRIP, spec, prefix=prefix())


def test_snapshots_work_with_busybox_alone(tmp_path_factory):
    output_of(ROUND_TRIP, f"local?rootfs={make_busybox_root(tmp_path_factory.mktemp('root'))}")


@pytest.mark.parametrize("workdir", ["/app", "/workspace/app", "/tmp/app", "/tmp", "/var/tmp/app"])
def test_any_working_directory_is_saved(workdir):
    with create_sandbox("local", workdir=workdir) as sb:
        sb.write("note", "hi")
        saved = sb.snapshot()
    with create_sandbox("local", workdir=workdir, snapshot=saved) as sb:
        assert sb.read("note").text == "hi"


def test_host_folders_stay_out_and_files_with_their_names_stay_in(tmp_path):
    (tmp_path / "secret").write_text("host")
    mounts = [f"{tmp_path}:/data", f"{tmp_path}:/workspace/[ab]"]
    with create_sandbox("local", mounts=mounts) as sb:
        for path in ("data/f", "a/f", "x/workspace/[ab]/f"):
            sb.write(path, "")
        saved = sb.snapshot()
    with create_sandbox("local", snapshot=saved) as sb:
        found = sb.execute("find . -type f | sort").output.split()
    assert found == ["./a/f", "./data/f", "./x/workspace/[ab]/f"]


def test_restoring_never_writes_to_a_host_folder(tmp_path):
    (tmp_path / "file").write_text("host")
    with create_sandbox("local") as sb:
        sb.write("project/file", "old")
        sb.write("other", "kept")
        saved = sb.snapshot()
    with create_sandbox("local", snapshot=saved, mounts=f"{tmp_path}:/workspace/project:rw") as sb:
        assert sb.read("other").text == "kept"
    assert (tmp_path / "file").read_text() == "host"


def test_a_snapshot_can_be_taken_while_files_come_and_go():
    with create_sandbox("local") as sb:
        sb.write("steady", "hi")
        sb.execute("while :; do echo x >> log; touch t$((++n % 50)); rm -f t$((n % 7))*; done &")
        saved = [sb.snapshot() for _ in range(5)]
    with create_sandbox("local", snapshot=saved[-1]) as sb:
        assert sb.read("steady").text == "hi"


def test_a_file_that_cannot_be_read_fails_the_snapshot_and_leaves_no_draft():
    with create_sandbox("local") as sb:
        sb.execute("echo x > locked; chmod 0 locked")
        with pytest.raises(ProviderError, match="locked"):
            sb.snapshot()
    assert not os.listdir(snapshots.folder())


def test_listing_and_deleting():
    assert list_snapshots("local") == []
    with create_sandbox("local") as sb:
        sb.write("note", "hi")
        first = sb.snapshot()
        stale = snapshots.folder() / "0123456789abcdef.draft"
        stale.touch()
        for path in snapshots.folder().iterdir():
            os.utime(path, (time.time() - 86400,) * 2)
        second = sb.snapshot()
    assert not stale.exists()
    assert [info.id for info in anyio.run(alist_snapshots, "local")] == [first, second]
    with create_sandbox("local", snapshot=first) as sb:
        for name in (first, first, f"../{snapshots.folder().name}/{second}"):
            delete_snapshot("local", name)
        assert sb.read("note").text == "hi"
    assert [info.id for info in list_snapshots("local")] == [second]
    anyio.run(adelete_snapshot, "local", second, backend="trio")
    with pytest.raises(ConfigError, match="no snapshot"):
        open_sandbox("local", snapshot=second)


def test_a_damaged_snapshot_is_an_error_and_leaves_no_sandbox(state):
    with create_sandbox("local") as sb:
        sb.write("big", os.urandom(100_000))
        saved = sb.snapshot()
    os.truncate(snapshots.locate(saved), 50_000)
    with pytest.raises(ProviderError, match="tar"):
        open_sandbox("local", snapshot=saved)
    assert not leftovers(state)


def test_a_provider_without_snapshots_says_so():
    with pytest.raises(UnsupportedError):
        list_snapshots("host")
    with create_sandbox("host") as sb, pytest.raises(UnsupportedError):
        sb.snapshot()
