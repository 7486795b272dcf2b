import io
import json
import tarfile
from pathlib import Path

import pytest
from agents import RunConfig, Runner
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.capabilities import Filesystem, Shell
from agents.sandbox.entries import File
from agents.sandbox.snapshot import LocalSnapshotSpec, NoopSnapshotSpec
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall

from sandplug import open_sandbox
from sandplug.integrations.openai_agents import SandplugSandboxClient
from tests.integrations.support import NEW, OLD, SOURCE, TEST, assert_fixed

pytestmark = pytest.mark.anyio
SPEC = "local?ttl=10m"


def command(line, call_id):
    arguments = {"cmd": line, "yield_time_ms": 60_000}
    return [function_call("exec_command", arguments, call_id=call_id)]


def patch(body, call_id):
    text = f"*** Begin Patch\n{body}*** End Patch\n"
    kind = "custom_tool_call"
    return [ResponseCustomToolCall(type=kind, name="apply_patch", input=text, call_id=call_id)]


def make_agent(*steps, **settings):
    model = ScriptedModel([*steps, [assistant_message("Done.")]])
    settings = {"capabilities": [Shell(), Filesystem()], **settings}
    return SandboxAgent(name="coder", model=model, **settings)


def config(snapshot):
    sandbox = SandboxRunConfig(client=SandplugSandboxClient(SPEC), snapshot=snapshot)
    return RunConfig(tracing_disabled=True, sandbox=sandbox)


def outputs(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def stored(state):
    """What another process would get."""
    client = SandplugSandboxClient(SPEC)
    text = json.dumps(client.serialize_session_state(state))
    return client.deserialize_session_state(json.loads(text))


@pytest.fixture
async def session():
    async with await SandplugSandboxClient(SPEC).create() as session:
        yield session


async def test_an_agent_fixes_a_failing_test(census):
    added = "".join(f"+{line}\n" for line in SOURCE.splitlines())
    agent = make_agent(
        patch(f"*** Add File: calc.py\n{added}", "1"),
        command(TEST, "2"),
        patch(f"*** Update File: calc.py\n@@\n-    return {OLD}\n+    return {NEW}\n", "3"),
        command(TEST, "4"),
    )
    assert_fixed(outputs(await Runner.run(agent, "Fix it.", run_config=config(NoopSnapshotSpec()))))
    assert census() == []


async def test_a_run_that_waited_for_approval_resumes_with_its_files(tmp_path, census):
    def ask_before_cat(tools):
        async def is_cat(context, arguments, call_id):
            return arguments["cmd"].startswith("cat")

        tools.exec_command.needs_approval = is_cat

    steps = command("echo $((6 * 7)) > a", "1"), command("cat a", "2")
    agent = make_agent(*steps, capabilities=[Shell(configure_tools=ask_before_cat)])
    settings = config(LocalSnapshotSpec(base_path=tmp_path))
    paused = await Runner.run(agent, "Go.", run_config=settings)
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert outputs(await Runner.run(agent, state, run_config=settings))[-1].endswith("\n42\n")
    assert census() == []


async def test_resume_attaches_to_a_sandbox_that_still_runs(census):
    client = SandplugSandboxClient(SPEC)
    first = await client.create(manifest=Manifest(entries={"a": File(content=b"given")}))
    await first.start()
    await first.exec("echo changed > a; sleep 600 & echo $! > pid")
    async with await client.resume(stored(first.state)) as second:
        assert (await second.exec("kill -0 $(cat pid) && cat a")).stdout == b"changed\n"
        assert len(census()) == 1
    assert census() == []


async def test_resume_restores_the_snapshot_in_a_new_sandbox(tmp_path, census):
    client = SandplugSandboxClient(SPEC)
    manifest = Manifest(
        root="/tmp/project",
        entries={"secret": File(content=b"x", ephemeral=True)},
        environment={"value": {"WHO": "me"}},
    )
    snapshot = LocalSnapshotSpec(base_path=tmp_path)
    async with await client.create(manifest=manifest, snapshot=snapshot) as first:
        await first.write(Path("d/run"), io.BytesIO(b"#!/bin/sh\necho $WHO $PWD"))
        await first.exec("chmod +x d/run; ln -s /bin/sh shell")
        with tarfile.open(fileobj=await first.persist_workspace()) as archive:
            assert "./secret" not in archive.getnames()
    async with await client.resume(stored(first.state)) as second:
        assert (await second.exec("./shell -c d/run")).stdout == b"me /tmp/project\n"
    await client.delete(second)
    assert census() == []


async def test_a_file_that_is_being_written_does_not_fail_the_snapshot(session):
    await session.exec("head -c 8000000 /dev/zero > log; echo kept > a")
    await session.exec("while :; do echo line >> log; done >/dev/null 2>&1 &")
    for _ in range(3):
        with tarfile.open(fileobj=await session.persist_workspace()) as archive:
            assert archive.extractfile("./a").read() == b"kept\n"


async def test_a_file_that_cannot_be_read_fails_the_snapshot(session):
    await session.exec("touch a; chmod 0 a")
    with pytest.raises(errors.WorkspaceArchiveReadError):
        await session.persist_workspace()


async def test_the_default_root_is_the_sandboxs_working_directory():
    async with await SandplugSandboxClient("local?workdir=/tmp/w").create() as session:
        assert (await session.exec("pwd")).stdout == b"/tmp/w\n"


async def test_a_sandbox_that_the_spec_attached_to_lives_on(local):
    async with await SandplugSandboxClient(local.uri).create() as session:
        await session.exec("touch made")
    assert local.glob("made")


async def test_failures_are_the_sdks_errors(session):
    with pytest.raises(errors.WorkspaceReadNotFoundError):
        await session.read(Path("missing"))
    with pytest.raises(errors.ExecTimeoutError):
        await session.exec("sleep 60", timeout=0.5)
    with pytest.raises(errors.WorkspaceArchiveWriteError):
        await session.hydrate_workspace(io.BytesIO(b"not an archive"))
    with pytest.raises(errors.WorkspaceArchiveWriteError):
        await session.write(Path("a"), io.BytesIO(b"x"), user="nobody-here")
    await session.exec("ln -s /etc out")
    with pytest.raises(errors.InvalidManifestPathError):
        await session.read(Path("out/passwd"))

    open_sandbox(session.state.uri).destroy()
    assert not await session.running()
    with pytest.raises(errors.ExecTransportError):
        await session.exec("true")


async def test_a_model_types_into_a_terminal(census):
    start = {"cmd": "test -t 0 && read x && echo got $x", "tty": True, "yield_time_ms": 250}
    keys = {"session_id": 1000, "chars": "it\n", "yield_time_ms": 30_000}
    agent = make_agent(
        [function_call("exec_command", start, call_id="1")],
        [function_call("write_stdin", keys, call_id="2")],
        [function_call("write_stdin", keys, call_id="3")],
        [function_call("exec_command", {"cmd": "sleep 600", "yield_time_ms": 250}, call_id="4")],
        [function_call("write_stdin", {**keys, "session_id": 1001}, call_id="5")],
    )
    result = await Runner.run(agent, "Go.", run_config=config(NoopSnapshotSpec()))
    started, answered, ended, _, refused = outputs(result)
    assert "session ID 1000" in started and "code 0" in answered and "got it" in answered
    assert "not found" in ended and "tty=true" in refused and census() == []


async def test_a_user_needs_no_sudo(session):
    assert (await session.exec("id -un", user="sandbox")).stdout == b"sandbox\n"
    await session.write(Path("mine"), io.BytesIO(b"x"), user="sandbox")
    assert (await session.read(Path("mine"), user="sandbox")).read() == b"x"
    refused = await session.exec("true", user="root")
    assert refused.exit_code == 1 and b"cannot become" in refused.stderr
