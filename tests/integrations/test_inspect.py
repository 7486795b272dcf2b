import shlex
import subprocess
import sys
from importlib import metadata

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxUnavailableError, SandboxUserUnsupportedError

from sandplug.integrations.inspect_ai import SandplugEnvironment
from tests.integrations.support import NEW, OLD, SOURCE, TEST, assert_fixed


def test_an_eval_fixes_a_failing_test(tmp_path, monkeypatch, census):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local").mkdir()  # Inspect takes the config for the path of this folder.
    commands = ["cp given.txt calc.py", TEST, f"sed -i 's/{OLD}/{NEW}/' calc.py", TEST]
    script = [ModelOutput.for_tool_call("m", "bash", {"command": each}) for each in commands]
    script.append(ModelOutput.from_content("m", "Done."))
    for output in script:
        output.usage = ModelUsage()  # Or Inspect downloads a tokenizer.
    task = Task(
        dataset=[Sample("Fix it.", files={"given.txt": SOURCE}, setup="test -f given.txt")],
        solver=[use_tools(bash()), generate()],
        sandbox=("sandplug", "local"),
    )
    [log] = eval(task, model=get_model("mockllm/model", custom_outputs=script), display="none")
    assert log.status == "success", log.error
    assert_fixed([each.text for each in log.samples[0].messages if each.role == "tool"])
    assert census() == []


def test_inspect_finds_the_type_through_an_entry_point():
    [entry] = metadata.entry_points(group="inspect_ai", name="sandplug")
    assert entry.load().SandplugEnvironment is SandplugEnvironment


@pytest.mark.anyio
async def test_without_root_only_the_sandboxs_own_user_is_served(local):
    environment = SandplugEnvironment(local)
    await environment.write_file("a", "x", user="sandbox")
    assert (await environment.exec(["cat", "a"], user="1000")).stdout == "x"
    with pytest.raises(SandboxUserUnsupportedError):
        await environment.read_file("a", user="root")
    with pytest.raises(SandboxUserUnsupportedError):
        await environment.write_file("a", "y", user="root")
    assert local.read_bytes("a") == b"x"


@pytest.mark.anyio
async def test_a_scripts_own_permission_problem_is_a_result(local):
    assert (await SandplugEnvironment(local).exec(["bash", "-c", "/etc/passwd"])).returncode == 126


@pytest.mark.anyio
async def test_a_lost_sandbox_is_unavailable(local):
    local.destroy()
    with pytest.raises(SandboxUnavailableError):
        await SandplugEnvironment(local).exec(["true"])


@pytest.mark.anyio
async def test_the_connection_command_opens_a_shell_in_the_sandbox(local):
    local.write("here", "yes")
    connection = await SandplugEnvironment(local).connection(user="sandbox")
    argv = [sys.executable, "-m", *shlex.split(connection.command)]
    assert subprocess.run(argv, input=b"cat here", capture_output=True).stdout == b"yes"
