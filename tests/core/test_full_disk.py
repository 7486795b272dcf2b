"""A real full disk: the working directory and the core's state share one small tmpfs."""

import errno

import pytest

from sandplug import Sandbox
from tests.support.backends import busybox_backend, shell_backend

pytestmark = pytest.mark.long
TEXT = "".join(f"line {number}\n" for number in range(20_000))


@pytest.fixture(scope="module", params=[shell_backend, busybox_backend])
def outer(request):
    with request.param() as backend:
        yield backend


@pytest.fixture
def sandbox(outer):
    class OnSmallDisk:
        id = "small"

        def execute(self, command):
            return outer.execute(f"cd /dev/shm/work; export TMPDIR=/dev/shm\n{command}")

    outer.execute("rm -rf /dev/shm/work /dev/shm/.sandplug /tmp/.sandplug; mkdir /dev/shm/work")
    sandbox = Sandbox.wrap(OnSmallDisk(), max_reply_bytes=50_000)
    sandbox.write("text", TEXT)
    sandbox.stat("text")  # Sweeps the pieces in which the text came.
    return sandbox


def fill(outer, leaving=0):
    shrink = f"truncate -s $(($(stat -c %s filler) - {leaving})) filler"
    full = outer.execute(f"cd /dev/shm/work; cat /dev/zero >filler; {shrink}")
    assert "No space left" in full.output


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("leaving", [0, 300_000])
def test_a_change_that_does_not_fit_leaves_the_file_as_it_was(outer, sandbox, linked, leaving):
    if linked:
        sandbox.execute("ln text other")
    fill(outer, leaving)
    names = [entry.path for entry in sandbox.ls()]
    for change in (
        lambda: sandbox.edit("text", "line", "a much longer line", replace_all=True),
        lambda: sandbox.write("text", TEXT * 2),
    ):
        with pytest.raises(OSError) as failure:
            change()
        assert failure.value.errno == errno.ENOSPC
        assert sandbox.read_bytes("text") == TEXT.encode()
        assert [entry.path for entry in sandbox.ls()] == names


@pytest.mark.parametrize("content", [b"plain", b"\xff", b"plain" * 4000, b"\xff" * 20_000], ids=len)
def test_a_new_file_that_does_not_fit_is_not_made(outer, sandbox, content):
    fill(outer, leaving=8192 * (len(content) > 8192))
    with pytest.raises(OSError, match="No space"):
        sandbox.write("new", content)
    assert len(sandbox.ls()) == 2


def test_a_hard_linked_file_is_rolled_back_when_space_runs_out_half_way(outer, sandbox):
    sandbox.execute("ln text other")
    fill(outer, leaving=len(TEXT) * 3 + 80_000)
    with pytest.raises(OSError, match="No space"):
        sandbox.edit("text", "line", "a longer line!!", replace_all=True)
    assert sandbox.read_bytes("other") == TEXT.encode()


def test_reading_and_removing_work(outer, sandbox, tmp_path):
    fill(outer)
    assert sandbox.read("text", limit=20_000).text == TEXT
    assert len(sandbox.grep("line 1", "text", max_count=20_000)) == 11_111
    sandbox.download("text", tmp_path / "text")
    assert (tmp_path / "text").read_text() == TEXT
    sandbox.remove("filler")
    assert [entry.path for entry in sandbox.ls()] == ["/dev/shm/work/text"]


def test_a_command_can_free_the_disk(outer, sandbox):
    fill(outer)
    assert sandbox.execute("rm filler; ls").output == "text\n"
    sandbox.close()
    assert outer.execute("ls -A /var/tmp").output == ""


def test_a_command_that_fills_the_disk_gives_its_code_and_says_that_output_is_missing(sandbox):
    result = sandbox.execute("cat /dev/zero >filler; seq 9999; exit 9")
    assert (result.exit_code, result.truncated) == (9, True)
    assert "full" in result.output


@pytest.mark.parametrize("target", ["/dev/shm/work", "/dev/shm/work/new"])
def test_a_tree_that_does_not_fit_leaves_each_file_as_it_was(outer, sandbox, tmp_path, target):
    (tmp_path / "text").write_text("x" * 40_000)
    sandbox.write("text", "old")
    fill(outer, leaving=20_000)
    with pytest.raises(OSError, match="No space"):
        sandbox.upload(tmp_path, target)
    assert (
        outer.execute("cd /dev/shm/work; find . -type f -size -99 -exec cat {} +").output == "old"
    )


def test_a_stream_says_that_output_is_missing(sandbox):
    process = sandbox.spawn("cat /dev/zero >filler 2>/dev/null; seq 20000")
    assert "output was lost" in "".join(process.stream())
