import os

import pytest

from sandplug import Sandbox
from tests.support.backends import Mangling, Shell

OPERATIONS = {
    "execute": lambda sb: sb.execute("cat app.py"),
    "execute past the cap": lambda sb: sb.execute("seq 400000"),
    "run": lambda sb: sb.run(["cat"], stdin=b"\0"),
    "spawn": lambda sb: sb.spawn("true"),
    "read": lambda sb: sb.read("app.py"),
    "read a page": lambda sb: sb.read("long.txt", 5000, 100),
    "read_bytes": lambda sb: sb.read_bytes("long.txt"),
    "write": lambda sb: sb.write("new/file.py", "é" * 20_000),
    "edit": lambda sb: sb.edit("app.py", "café = 1\n", "thé = 2\nx = 3\n"),
    "edit a long file": lambda sb: sb.edit("long.txt", "line 777\n", ""),
    "ls": lambda sb: sb.ls(),
    "glob": lambda sb: sb.glob("**/*.{py,ts}"),
    "grep": lambda sb: sb.grep("line 77"),
    "grep with a glob": lambda sb: sb.grep("caf.", glob="**/[a-c]*.py", regex=True),
    "stat": lambda sb: sb.stat("app.py"),
    "mkdir": lambda sb: sb.mkdir("a/b", parents=True),
    "remove": lambda sb: sb.remove("app.py"),
}


@pytest.fixture
def backend(tmp_path):
    backend = Shell(tmp_path)
    (backend.workdir / "app.py").write_bytes("import os\r\ncafé = 1\r\n".encode())
    (backend.workdir / "long.txt").write_text("".join(f"line {n}\n" for n in range(100_000)))
    return backend


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_takes_one_round_trip(backend, name):
    OPERATIONS[name](Sandbox.wrap(backend))
    assert backend.calls == 1


def test_a_mebibyte_takes_few_calls(backend):
    sandbox, data = Sandbox.wrap(backend), os.urandom(2**20)
    sandbox.write("blob", data)
    assert backend.calls <= 14
    backend.calls = 0
    assert sandbox.read_bytes("blob") == data
    assert backend.calls == 1


def test_a_page_transfers_only_that_page(backend):
    assert Sandbox.wrap(backend).read("long.txt", 70_000, 2).text == "line 70000\nline 70001\n"
    assert backend.received < 2000


@pytest.mark.slow
def test_ten_thousand_files_move_as_an_archive(backend, tmp_path):
    for index in range(10_000):
        folder = tmp_path / "tree" / str(index // 100)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / str(index)).write_text(str(index))
    sandbox = Sandbox.wrap(backend)
    sandbox.upload(tmp_path / "tree", "tree")
    sandbox.download("tree", tmp_path / "back")
    assert backend.calls < 150
    assert sorted(int(path.read_text()) for path in tmp_path.glob("back/*/*")) == [*range(10_000)]


@pytest.mark.long
def test_the_smallest_limits_still_work(backend):
    sandbox = Sandbox.wrap(
        Mangling(backend, 4096, 1024), max_command_bytes=4096, max_reply_bytes=1024
    )
    data = os.urandom(5000)
    sandbox.write("blob", data)
    assert sandbox.run(["cat", "blob"]).stdout == sandbox.read_bytes("blob") == data
    assert sandbox.edit("app.py", "café", "tea") == 1
    assert len(sandbox.grep("line 777")) == 111


def test_a_reply_limit_that_was_not_declared_is_learnt(backend):
    sandbox, expected = Sandbox.wrap(Mangling(backend)), (backend.workdir / "long.txt").read_bytes()
    assert sandbox.read_bytes("long.txt") == expected
    assert Sandbox.wrap(Mangling(backend)).run("head -c 90000 long.txt").stdout == expected[:90000]
