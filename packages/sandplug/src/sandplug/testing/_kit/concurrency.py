"""Rules for threads, asyncio and trio. Overlap is proved by meeting, never by the clock."""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import anyio.to_thread
import pytest

from ... import Sandbox
from .._faulty import FaultySandbox
from .rules import Rules, assert_same, names, on_each_loop, sh


class ConcurrencyRules(Rules, area="concurrency"):
    """Connection.run is called from many threads at once. Look for a lock, a single shell session
    or a small connection pool that makes calls queue, and for state that calls share."""

    def meeting(self, number: int, size: int, nap: float = 0.1) -> str:
        """A command that ends, printing `number`, only when `size` of its kind are running."""
        everyone = f"set -- here.*; [ $# = {size} ]"
        return f": >here.{number}; {self.until(everyone, nap)}; echo {number}"

    def test_commands_from_threads_overlap_and_keep_their_own_output(self, sb: Sandbox) -> None:
        with ThreadPoolExecutor(6) as pool:
            results = pool.map(sb.execute, [self.meeting(number, 6) for number in range(6)])
        assert [result.output for result in results] == [f"{number}\n" for number in range(6)]

    async def test_60_async_commands_run_at_once(self, sb: Sandbox) -> None:
        outputs = {}

        async def attend(number: int) -> None:
            outputs[number] = (await sb.aexecute(self.meeting(number, 60, nap=1))).output

        async with anyio.create_task_group() as group:
            for number in range(60):
                group.start_soon(attend, number)
        assert outputs == {number: f"{number}\n" for number in range(60)}

    def test_20_edits_of_one_file_by_two_clients_all_land(self, sb: Sandbox) -> None:
        sh(sb, 'for n in $(seq 0 19); do echo "<old $n>"; yes filler | head -n 7000; done >f')
        with FaultySandbox(sb) as other, ThreadPoolExecutor(20) as pool:
            edits = [
                pool.submit((sb, other)[number % 2].edit, "f", f"<old {number}>", f"<new {number}>")
                for number in range(20)
            ]
            assert [edit.result() for edit in edits] == [1] * 20
        assert sh(sb, "grep -c '<new' f; wc -l <f; ls -A").split() == ["20", "140020", "f"]

    def test_of_rival_edits_of_one_text_exactly_one_wins(self, sb: Sandbox) -> None:
        sb.write("f", "free")
        with ThreadPoolExecutor(4) as pool:
            edits = [pool.submit(sb.edit, "f", "free", str(number)) for number in range(4)]
        winners = [str(number) for number, edit in enumerate(edits) if not edit.exception()]
        assert winners == [sb.read("f").text]

    def test_a_reader_never_sees_half_of_a_write(self, sb: Sandbox) -> None:
        versions = [letter * 100_000 for letter in (b"a", b"b", b"c")]
        sb.write("f", versions[0])
        sample = "[ -e stop ] || { wc -c <f >>sizes; false; }"
        watcher = sb.spawn(f"wc -c <f >sizes; {self.until(sample, nap=0.01)}")
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(functools.partial(sb.write, "f"), versions))
        sb.write("stop", "")
        watcher.wait(self.patience)
        final = sb.read_bytes("f")
        assert_same(final, (final[:1] or b"a") * 100_000)
        assert sh(sb, "sort -u sizes").split() == ["100000"]


class AsyncRules(Rules, area="async"):
    """If you implement SupportsAsync or SupportsJobs, use anyio, never block, and keep nothing
    that is tied to one event loop. Without them the core calls Connection.run from threads."""

    @on_each_loop
    async def test_async_commands_give_the_same_results(
        self, sb: Sandbox, event_loop_name: str
    ) -> None:
        result = await sb.aexecute("cat; echo 2 >&2; exit 3", stdin="1\n")
        assert (result.output, result.exit_code) == ("1\n2\n", 3)
        exact = await sb.arun(r"printf '\377'; printf '\000' >&2")
        assert (exact.stdout, exact.stderr) == (b"\xff", b"\0")

    @on_each_loop
    async def test_async_file_operations_give_the_same_results(
        self, sb: Sandbox, event_loop_name: str
    ) -> None:
        await sb.amkdir("dir")
        await sb.awrite("dir/f", "old\r\n")
        assert await sb.aedit("dir/f", "old", "new") == 1
        assert ((await sb.aread("dir/f")).text, (await sb.astat("dir/f")).size) == ("new\n", 5)
        for found in (await sb.als("dir"), await sb.aglob("*/f"), await sb.agrep("new")):
            assert names(sb, found) == ["dir/f"]
        await sb.aremove("dir/f")
        with pytest.raises(FileNotFoundError):
            await sb.aread_bytes("dir/f")

    @on_each_loop
    async def test_an_async_transfer_goes_both_ways(
        self, sb: Sandbox, tmp_path: Path, event_loop_name: str
    ) -> None:
        data = bytes(range(256)) * 500
        (tmp_path / "up").write_bytes(data)
        await sb.aupload(tmp_path / "up", "f")
        await sb.adownload("f", tmp_path / "down")
        assert_same((tmp_path / "down").read_bytes(), data)

    @on_each_loop
    async def test_an_async_process_streams_and_is_killed(
        self, sb: Sandbox, event_loop_name: str
    ) -> None:
        process = await sb.aspawn(f"echo up; {self.long_sleep}")
        async for text in process.astream():
            assert text == "up\n"
            await process.akill()
        assert await process.await_(self.patience) == 137

    @on_each_loop
    async def test_an_async_command_times_out(self, sb: Sandbox, event_loop_name: str) -> None:
        with self.promptly():
            assert (await sb.aexecute(self.long_sleep, timeout=0.2)).timed_out

    @on_each_loop
    async def test_a_waiting_command_leaves_the_loop_free(
        self, sb: Sandbox, event_loop_name: str
    ) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(sb.aexecute, f"{self.until('[ -e a ]')} && touch b")
            assert (await sb.aexecute(f"touch a; {self.until('[ -e b ]')}")).exit_code == 0

    @on_each_loop
    async def test_cancelling_kills_the_command(self, sb: Sandbox, event_loop_name: str) -> None:
        """If you implement SupportsJobs, kill the job's processes when arun_job is cancelled."""
        command = f"{self.long_sleep} & echo $$ $! >pids; wait; touch late"
        with self.promptly():
            async with anyio.create_task_group() as group:
                group.start_soon(sb.aexecute, command)
                pids = (await sb.aexecute(f"{self.until('[ -s pids ]')}; cat pids")).output
                group.cancel_scope.cancel()
        await anyio.to_thread.run_sync(self.assert_ended, sb, *pids.split())
        assert names(sb, await sb.als()) == ["pids"]

    @on_each_loop
    async def test_blocking_calls_work_inside_a_running_loop(
        self, sb: Sandbox, event_loop_name: str
    ) -> None:
        """Connection.run must not start an event loop in the caller's thread."""
        sb.write("f", "inside")
        assert sb.execute("cat f").output == "inside"
