"""Transfers and searches that meet what is in the sandbox already."""

import os
from pathlib import Path

import pytest

from sandplug import create_sandbox


@pytest.fixture
def there(anywhere):
    folder = f"{anywhere.workdir}/{os.urandom(4).hex()}"
    anywhere.mkdir(folder)
    return folder


def test_an_upload_replaces_a_link_that_stands_for_one_of_its_folders(anywhere, there, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/file").write_text("new")
    anywhere.execute("mkdir tree other; ln -s ../other tree/sub", cwd=there)
    anywhere.upload(tmp_path, f"{there}/tree")
    assert anywhere.execute("find . ! -type d", cwd=there).output == "./tree/sub/file\n"


def test_a_private_tree_with_a_read_only_folder_travels_twice_with_its_modes(
    anywhere, there, tmp_path
):
    (tmp_path / "tree/sealed").mkdir(parents=True)
    (tmp_path / "tree/sealed/file").write_text("a")
    (tmp_path / "tree/sealed").chmod(0o555)
    (tmp_path / "tree/own").mkdir(0o700)
    (tmp_path / "tree/own/file").write_text("b")
    (tmp_path / "tree").chmod(0o750)
    for _ in range(2):
        anywhere.upload(tmp_path / "tree", f"{there}/tree")
        anywhere.download(f"{there}/tree", tmp_path / "back")
    assert anywhere.execute("stat -c %a tree tree/*", cwd=there).output == "750\n700\n555\n"
    modes = [(tmp_path / name).stat().st_mode & 0o777 for name in ("back", "back/sealed")]
    assert modes == [0o750, 0o555]


def test_a_log_that_keeps_growing_can_be_fetched(anywhere, there, tmp_path):
    anywhere.execute("head -c 100000 /dev/zero >log", cwd=there)
    writer = anywhere.spawn("while sleep 0.005; do echo line >>log; done", cwd=there)
    try:
        anywhere.download(there, tmp_path)
        fetched = [(tmp_path / "log").read_bytes(), anywhere.read_bytes(f"{there}/log")]
    finally:
        writer.kill()
    whole = anywhere.read_bytes(f"{there}/log")
    assert all(len(data) >= 100_000 and whole.startswith(data) for data in fetched)


def test_a_search_behind_a_closed_folder_is_flagged(anywhere, there):
    anywhere.execute("mkdir -p x/y; echo hit >x/y/file; chmod 0 x", cwd=there)
    assert anywhere.glob("x/y/*", there).truncated
    assert anywhere.grep("hit", there, glob="x/y/*").truncated
    assert not anywhere.glob("missing/y/*", there).truncated


@pytest.mark.parametrize(("make", "exclude"), [("touch", ()), ("mkdir", "other")])
def test_a_download_fails_however_much_is_unreadable(anywhere, there, tmp_path, make, exclude):
    anywhere.execute(f"{make} $(seq 1000000 1000080); chmod 0 *", cwd=there)
    with pytest.raises(PermissionError):
        anywhere.download(there, tmp_path / "back", exclude=exclude)


def test_utf16_text_cannot_hang_a_regular_expression(anywhere, there):
    anywhere.write(f"{there}/wide", ("a" * 60 + "!\naa\n").encode("utf-16"))
    assert [match.line for match in anywhere.grep("^(a+)+$", there, regex=True)] == [2]


@pytest.mark.parametrize(
    "names",
    [[], ["\na", ".a", "..a", "...", "*", "é"], ["*", "dangling"], [f"{n}" for n in range(1001)]],
    ids=["empty", "odd names", "a dangling link", "many"],
)
def test_ls_glob_and_stat_agree(anywhere, there, names):
    make = (
        'for name; do case $name in dangling) ln -s gone dangling;; *) echo >"$name";; esac; done'
    )
    anywhere.run(["sh", "-c", make, "sh", *names], cwd=there, check=True)
    listed = anywhere.ls(there)
    assert [entry.path.rpartition("/")[2] for entry in listed] == sorted(names)
    assert listed == anywhere.glob("*", there)
    assert listed[:1] == [anywhere.stat(entry.path) for entry in listed[:1]]


def test_a_download_that_cannot_be_saved_names_its_destination(local):
    local.write("file", "text")
    with pytest.raises(FileNotFoundError) as refusal:
        local.download("file", "/proc/self/wanted")
    assert refusal.value.filename == "/proc/self/wanted"


def test_the_working_directory_may_be_a_path_object():
    with create_sandbox("local", workdir=Path("/app")) as sandbox:
        assert sandbox.execute("pwd").output == "/app\n"


def test_an_upload_merges_into_what_is_there(anywhere, there, tmp_path):
    for name in ("a/b/new", "a/.same", "was-a-file/x", "was-a-link", "was-empty"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("new")
    (tmp_path / "a").chmod(0o750)
    anywhere.execute(
        "mkdir -p a/b was-empty; ln -s a was-a-link; "
        "for name in a/b/kept a/.same was-a-file; do printf old >$name; done",
        cwd=there,
    )
    anywhere.upload(tmp_path, there)
    listed = anywhere.execute("stat -c %a a; find . ! -type d | sort | xargs grep .", cwd=there)
    assert listed.output.split() == [
        "750",
        "./a/.same:new",
        "./a/b/kept:old",
        "./a/b/new:new",
        "./was-a-file/x:new",
        "./was-a-link:new",
        "./was-empty:new",
    ]


def test_an_upload_across_a_mount_keeps_the_old_file_when_the_new_one_does_not_fit(local, tmp_path):
    (tmp_path / "shm").mkdir()
    (tmp_path / "shm/file").write_bytes(bytes(100_000))
    local.execute("printf old >/dev/shm/file; cat /dev/zero >/dev/shm/filler")
    with pytest.raises(OSError, match="No space"):
        local.upload(tmp_path, "/dev")
    assert local.execute("cat /dev/shm/file; ls -A /dev/shm").output == "oldfile\nfiller\n"


@pytest.mark.parametrize("first_piece", ["a", "b"])
def test_a_file_that_is_rewritten_to_a_greater_size_arrives_as_one_version(
    local, tmp_path, first_piece
):
    local.write("file", first_piece * 4 * 2**20 + "a" * 6 * 2**20)

    def rewrite(done, total):
        if done == 4 * 2**20:
            local.execute(f"head -c {12 * 2**20} /dev/zero | tr '\\0' b 1<>file")

    if first_piece == "a":
        with pytest.raises(BlockingIOError):
            local.download("file", tmp_path / "file", progress=rewrite)
        assert not (tmp_path / "file").exists()
    else:
        local.download("file", tmp_path / "file", progress=rewrite)
        assert (tmp_path / "file").read_bytes().count(b"b") == 12 * 2**20
