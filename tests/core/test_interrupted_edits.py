"""Edits whose client is cancelled, whose text is lost, or whose process dies with the lock."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandplug import Sandbox, create_sandbox
from tests.support.backends import Shell

BEFORE, AFTER = ("".join(f"{word} {n}\n" for n in range(30_000)) for word in ("old", "newer"))


@pytest.mark.parametrize(
    "holder", ["$space-999999.1", "$space-1.1", "0-1.1"], ids=["gone", "pid reused", "elsewhere"]
)
def test_a_dead_holders_lock_and_draft_are_cleared(anywhere, holder):
    anywhere.write("locked/file", "a")
    anywhere.write("locked/.sandplug-draft.dead", "half")
    plant = f"read space _ </proc/self/mountinfo; ln -s {holder}.dead locked/.sandplug-lock.file"
    anywhere.run(f"{plant}; touch -h -d 2001-01-01 locked/.sandplug-lock.file", check=True)
    assert anywhere.edit("locked/file", "a", "b") == 1
    assert (
        anywhere.execute("ls -A locked; ls -A /tmp | grep -c -e -lock -e -break").output
        == "file\n0\n"
    )


def test_a_cancelled_write_leaves_the_old_or_the_new_content_and_nothing_else(local):
    async def cancel_after(seconds):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(local.awrite("file", AFTER), seconds)

    local.execute("touch file; ln file other")
    for milliseconds in range(2, 40, 2):
        local.write("file", BEFORE)
        asyncio.run(cancel_after(milliseconds / 1000))
        assert local.read_bytes("other").decode() in (BEFORE, AFTER)
        assert len(local.ls()) == 2


def test_edits_from_two_sandboxes_that_share_a_folder_all_land(tmp_path):
    (tmp_path / "file").write_text(BEFORE)
    options = {"mounts": [f"{tmp_path}:/data:rw"]}

    async def edit_all(*sandboxes):
        edits = [
            sandboxes[n % 2].aedit("/data/file", f"\nold {n}\n", f"\nnew {n}\n")
            for n in range(1, 21)
        ]
        await asyncio.gather(*edits)

    with create_sandbox("local", **options) as one, create_sandbox("local", **options) as two:
        asyncio.run(edit_all(one, two))
    assert (tmp_path / "file").read_text().count("new") == 20
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_an_edit_that_loses_a_piece_of_its_text_is_still_made_whole(tmp_path):
    class Clearing(Shell):
        lost = 0

        def execute(self, command):
            if "edit_file" in command:
                for piece in self.tmp.rglob("piece.00000001"):
                    piece.unlink()
                    self.lost += 1
            return super().execute(command)

    backend = Clearing(tmp_path)
    (backend.workdir / "file").write_text("a\n")
    assert Sandbox.wrap(backend).edit("file", "a", AFTER) == 1
    assert (backend.workdir / "file").read_text() == f"{AFTER}\n" and backend.lost == 1


def test_concurrent_edits_all_land_whatever_ln_calls_a_taken_name(tmp_path):
    ln = tmp_path / "ln"
    ln.write_text('#!/bin/sh\n/usr/bin/ln "$@" 2>/dev/null || ! echo "ln: Already exists" >&2\n')
    ln.chmod(0o755)
    sandbox = Sandbox.wrap(Shell(tmp_path).replace_tools(ln=ln))
    sandbox.write("file", "".join(f"<{number}>" for number in range(8)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: sandbox.edit("file", f"<{number}>", "x"), range(8)))
    assert sandbox.read_bytes("file") == b"x" * 8
