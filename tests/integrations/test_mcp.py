import base64
import json
import os
import signal
import subprocess
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters

from sandplug import open_sandbox
from tests.integrations.support import CALLS, assert_fixed, picture
from tests.support.cloud_faults import wait_until

SERVE = ["-m", "sandplug", "mcp"]


def connect(*arguments, **settings):
    server = StdioServerParameters(
        command=sys.executable, args=[*SERVE, *arguments], env=dict(os.environ)
    )
    return Client(server, **settings)


async def say(client, name, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text


@pytest.mark.anyio
async def test_the_sandbox_starts_at_first_use_and_ends_with_the_server(census):
    async with connect("-s", "local") as client:
        tools = {each.name: each for each in (await client.list_tools()).tools}
        assert len(tools) == 9 and tools["grep"].annotations.read_only_hint
        refused = await client.call_tool("bash", {"cmd": "ls"})
        assert refused.is_error and "bash takes: command" in refused.content[0].text
        assert census() == []
        async with anyio.create_task_group() as tasks:
            for _ in range(4):
                tasks.start_soon(say, client, "ls")
        assert_fixed([await say(client, name, **arguments) for name, arguments in CALLS])
        [uri] = census()

        open_sandbox(uri).destroy()
        assert "next call starts a new" in await say(client, "ls")
        assert await say(client, "ls") == "[The folder is empty.]"
    assert census() == []


@pytest.mark.anyio
async def test_a_sandbox_that_was_attached_to_lives_on_and_cancelling_kills(local):
    async with connect("-s", local.uri, "--tool", "bash", mode="legacy") as client:
        assert [each.name for each in (await client.list_tools()).tools] == ["bash"]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                client.call_tool, "bash", {"command": "echo $$ >p; mv p pid; sleep 99"}
            )
            await anyio.to_thread.run_sync(wait_until, lambda: local.glob("pid"))
            tasks.cancel_scope.cancel()
        await anyio.to_thread.run_sync(
            wait_until, lambda: local.execute("kill -0 $(cat pid)").exit_code
        )
    assert local.glob("pid")


@pytest.mark.anyio
async def test_a_failed_start_is_told_to_the_model(tmp_path, census):
    (tmp_path / "setup.sh").write_text("echo no such package; exit 1")
    async with connect("--setup", str(tmp_path / "setup.sh")) as client:
        text = await say(client, "bash", command=f"touch {tmp_path}/ran")
    assert "no such package" in text and "nothing ran" in text
    assert not (tmp_path / "ran").exists() and census() == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, None])
def test_ending_the_server_during_a_command_destroys_the_sandbox(census, ending):
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    call = {"name": "bash", "arguments": {"command": "sleep 600"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": call},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, *SERVE], **pipes) as server:
        try:
            for message in messages:
                print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            wait_until(census)
            server.send_signal(ending) if ending else server.stdin.close()
            assert server.wait(60) == (128 + ending if ending else 0)
        finally:
            server.kill()
    assert census() == []


@pytest.mark.parametrize(
    "mistake",
    [
        ["-s", "locl"],
        ["--tool", "rm"],
        ["--setup", "none.sh"],
        ["-s", "local://0123456789abcdef", "--copy", "."],
    ],
)
def test_a_mistake_stops_the_server_at_once(mistake):
    done = subprocess.run(
        [sys.executable, *SERVE, *mistake], input="", capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (125, "")
    assert (mistake[1] if len(mistake) == 2 else "overwrite") in done.stderr


@pytest.mark.anyio
async def test_a_project_is_copied_in_and_worked_on_with_a_preset(tmp_path, census):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/logo.png").write_bytes(picture())
    options = ["--preset", "claude", "--shell", "work", "--copy", str(tmp_path / "app")]
    async with connect(*options, mode="legacy") as client:
        assert "no network" in client.instructions and "in app, as a copy" in client.instructions
        await say(client, "bash", command="cd app; touch new")
        [uri] = census()
        with open_sandbox(uri) as sandbox:
            assert sandbox.shell("work").execute("ls").output == "logo.png\nnew\n"
        view = {"command": "view", "path": "app/logo.png"}
        _, image = (await client.call_tool("str_replace_based_edit_tool", view)).content
        assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", picture())
    assert not (tmp_path / "app/new").exists() and census() == []
