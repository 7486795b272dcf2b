"""Edits whose client is cancelled, or whose process dies with the lock."""

import asyncio
import contextlib

import pytest

BEFORE, AFTER = ("".join(f"{word} {n}\n" for n in range(30_000)) for word in ("old", "newer"))


@pytest.mark.parametrize("holder", ["999999.1", "1.1"], ids=["gone", "pid reused"])
def test_a_dead_holders_lock_and_draft_are_cleared(anywhere, holder):
    anywhere.write("locked/file", "a")
    anywhere.write("locked/.sandplug-draft.dead", "half")
    anywhere.run(["ln", "-s", f"{holder}.dead", "/tmp/.sandplug-lock.file"], check=True)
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
