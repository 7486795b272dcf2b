"""The presets, lasting shells and background jobs of the tools."""

import json
import re

import anthropic.types
import anyio
import lark
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandplug import ConfigError, create_sandbox
from sandplug.integrations import _jobs
from sandplug.integrations.tools import SandboxTools
from tests.integrations.support import picture
from tests.integrations.test_tools import APIS, responses, validate

EDITOR = "str_replace_based_edit_tool"
NAMES = {
    "claude": ["bash", EDITOR],
    "codex": ["exec_command", "write_stdin", "apply_patch", "view_image"],
}
PATCH = "*** Begin Patch\n*** Add File: {}\n+one\n+\n*** End Patch\n"


@pytest.fixture(scope="module")
def sb():
    with create_sandbox("local", timeout=60) as sandbox:
        yield sandbox


def caller(sandbox, **options):
    tools = SandboxTools(sandbox, **options)
    return lambda name, /, **arguments: tools.call(name, arguments).text


@pytest.fixture
def edit(sb):
    call = caller(sb, preset="claude")
    return lambda command, path="file", **rest: call(EDITOR, command=command, path=path, **rest)


@pytest.fixture
def codex(sb):
    return caller(sb, preset="codex")


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("preset", NAMES)
def test_declarations_are_the_sdks_types(sb, preset, api):
    declared = SandboxTools(sb, preset=preset, jobs=True).declarations(api)
    unions = {"anthropic": anthropic.types.ToolUnionParam, "openai": responses.ToolParam}
    validate(unions.get(api, APIS[api][0]), declared)
    names = re.findall(r'"name": "(\w+)"', json.dumps(declared))
    assert names == [*NAMES[preset], "start_job", "check_job", "stop_job"]


def test_claudes_tools_are_declared_by_type_and_mix_with_others(sb):
    tools = SandboxTools(sb, preset="claude", names=["bash", EDITOR, "grep"])
    assert [each.get("type") for each in tools.declarations("anthropic")] == [
        "bash_20250124",
        "text_editor_20250728",
        None,
    ]
    for options in ({"preset": "gpt"}, {"shell": True}):
        with pytest.raises(ConfigError):
            SandboxTools(sb, **options)


@pytest.mark.parametrize("options", [{"preset": "claude"}, {"shell": "my shell"}])
def test_the_shell_lasts_until_it_is_restarted(sb, options):
    call = caller(sb, **options)
    call("bash", command="cd /tmp; export A=1; exit 3")
    assert call("bash", command="echo $PWD $A") == "/tmp 1\n[exit code 0]"
    assert sb.shell(options.get("shell", "default")).execute("pwd").output == "/tmp\n"
    assert call("bash", command="echo $PWD $A", restart=True) == "/workspace\n[exit code 0]"


def test_claudes_bash_restarts_alone_and_counts_in_milliseconds(sb):
    call = caller(sb, preset="claude")
    assert "restarted" in call("bash", restart=True)
    assert "Give a command" in call("bash")
    assert "Timed out" in call("bash", command="sleep 50", timeout_ms=100, description="Wait")


def test_the_editor_views_lines_and_folders(sb, edit):
    edit("create", "tree/a/file", file_text="one\n\ttwo\nthree\n")
    sb.execute("mkdir -p tree/a/b/deep tree/.git/x; touch tree/a/.hidden")
    assert edit("view", "tree/a/file", view_range=[2, -1]) == "     2\t\ttwo\n     3\tthree"
    assert edit("view", "tree/a/file", view_range=[1, 1]).startswith("     1\tone\n[Lines 1-1 of 3")
    listed = edit("view", "tree").replace("/workspace/tree/", "").splitlines()[1:]
    assert listed == ["a/", "a/b/", "a/file"]
    for wrong in ([0, 1], [3, 2], [1]):
        assert "Error" in edit("view", "tree/a/file", view_range=wrong)
    assert "create needs file_text" in edit("create")


def test_the_editor_replaces_one_match_and_shows_its_surroundings(sb, edit):
    sb.write("file", "".join(f"\tline {n}\r\n" for n in range(1, 21)))
    shown = re.findall(r"(\d+)\t\t(.*)", edit("str_replace", old_str="line 10", new_str="ten"))
    assert (shown[0], shown[4], shown[-1]) == (("6", "line 6"), ("10", "ten"), ("14", "line 14"))
    assert "occurs 10 times" in edit("str_replace", old_str="line 1", new_str="")
    edit("str_replace", old_str="\tten\n")
    assert b"\tline 9\r\n\tline 11\r\n" in sb.read_bytes("file")


@settings(max_examples=25)
@given(
    lines=st.lists(st.sampled_from(["a", "a", ""]), max_size=12),
    last=st.sampled_from(["", "z"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    argument=st.sampled_from(["insert_text", "new_str"]),
    after=st.integers(0, 13),
)
def test_the_editor_inserts_after_any_line(sb, lines, last, ending, argument, after):
    before = "".join(line + ending for line in lines) + last
    sb.write("file", before)
    arguments = {"command": "insert", "path": "file", "insert_line": after, argument: "new\n"}
    result = SandboxTools(sb, preset="claude").call(EDITOR, arguments)
    old, new = before.splitlines(), sb.read_bytes("file").decode()
    if after > len(old):
        assert "insert_line must be" in result.text and new == before
    else:
        assert new.splitlines() == [*old[:after], "new", *old[after:]]
        assert not lines or new.count("\n") == new.count(ending)


def test_a_command_is_reported_as_codex_does(codex):
    text = codex("exec_command", cmd="pwd; exit 3", workdir="/tmp", justification="Why not")
    shape = r"Chunk ID: \w{6}\nWall time: \d+\.\d{4} seconds\nProcess exited with code 3\nOutput:\n"
    assert re.fullmatch(f"{shape}/tmp\n", text)
    text = codex("exec_command", cmd="seq 1000", max_output_tokens=50)
    assert "Original token count: 974\nOutput:\n1\n" in text and "\n500\n" not in text
    assert codex("exec_command", cmd='echo $0 "it\'s"', shell="sh").endswith("sh it's\n")


def test_a_session_outlives_its_yield_and_takes_input_only_with_a_terminal(codex):
    started = codex("exec_command", cmd="read x; echo got $x", tty=True, yield_time_ms=0)
    assert "Process running with session ID 1000" in started
    text = codex("write_stdin", session_id=1000, chars="it\n", yield_time_ms=30_000)
    assert "exited with code 0" in text and text.endswith("got it\n")
    assert "1000 is unknown" in codex("write_stdin", session_id=1000)
    codex("exec_command", cmd="sleep 600", yield_time_ms=0)
    assert "tty" in codex("write_stdin", session_id=1001, chars="x")
    assert "code 130" in codex("write_stdin", session_id=1001, chars="\x03", yield_time_ms=30_000)


def test_a_patch_comes_as_raw_text_as_json_or_through_the_shell(sb, codex):
    tools = SandboxTools(sb, preset="codex")
    call = responses.ResponseCustomToolCall(
        type="custom_tool_call", call_id="1", name="apply_patch", input=PATCH.format("raw")
    )
    answer = tools.dispatch("openai", call)
    validate(responses.ResponseCustomToolCallOutputParam, [answer])
    assert answer["output"].endswith("\nA raw")
    assert codex("apply_patch", input=PATCH.format("json")).endswith("\nA json")
    command = f"cd /tmp && apply_patch <<'EOF'\n{PATCH.format('shell')}EOF\n"
    assert codex("exec_command", cmd=command).endswith("\nA /tmp/shell")
    assert sb.execute("cat raw json /tmp/shell").output == "one\n\n" * 3
    assert tools.call("apply_patch", "nonsense").error


def test_a_command_after_a_patch_is_not_taken_for_a_part_of_it(sb, codex):
    command = f"apply_patch <<'EOF'\n{PATCH.format('first')}EOF\ncat >second <<'EOF'\ntwo\nEOF\n"
    assert "not found" in codex("exec_command", cmd=command)
    assert sb.read_bytes("second") == b"two\n"


def test_the_apis_built_in_patch_tool_is_answered(sb):
    tools, answers = SandboxTools(sb, preset="codex"), []
    for kind, diff in [("create", "+a\n"), ("update", "@@\n-a\n+b\n"), ("update", "@@\n-a\n+c\n")]:
        operation = {"type": f"{kind}_file", "path": "built-in", "diff": diff}
        call = responses.ResponseApplyPatchToolCall(
            type="apply_patch_call", id="1", call_id="1", status="completed", operation=operation
        )
        answers.append(tools.dispatch("openai", call))
    validate(responses.response_input_param.ApplyPatchCallOutput, answers)
    assert [each["status"] for each in answers] == ["completed", "completed", "failed"]
    assert sb.read("built-in").text == "b\n"


@pytest.mark.parametrize("options", [{"names": "shell"}, {"preset": "codex"}])
def test_the_apis_built_in_shell_tool_is_answered(sb, options):
    def answer(*commands, **limits):
        action = {"commands": list(commands), **limits}
        call = responses.ResponseFunctionShellToolCall(
            type="shell_call", id="1", call_id="1", status="completed", action=action
        )
        answered = SandboxTools(sb, **options).dispatch("openai", call)
        validate(responses.response_input_param.ShellCallOutput, [answered])
        return answered["output"]

    first, long = answer("echo out; echo err >&2; exit 3", "seq 9999", max_output_length=500)
    exited = {"type": "exit", "exit_code": 3}
    assert first == {"stdout": "out\n", "stderr": "err\n", "outcome": exited}
    assert len(long["stdout"]) <= 500 and "\n9999\n" in long["stdout"]
    assert answer("sleep 600", timeout_ms=100)[0]["outcome"] == {"type": "timeout"}
    assert "Bad arguments" in answer()[0]["stderr"]


def test_the_built_in_shell_tool_is_declared_by_type_and_runs_only_where_commands_may(sb):
    assert SandboxTools(sb, names="shell").declarations("openai") == [{"type": "shell"}]
    assert "no tool" in SandboxTools(sb, names="read").call("shell", {"commands": ["ls"]}).text


def test_the_argument_names_of_claude_code_are_understood(sb):
    tools = SandboxTools(sb)
    assert not tools.call("write", {"file_path": "known", "content": "One\ntwo\n"}).error
    assert not tools.call("edit", {"file_path": "known", "old_string": "w", "new_string": ""}).error
    found = tools.call("grep", {"pattern": "one", "path": "known", "-i": True, "-C": 1}).text
    assert found.endswith("known-2-to")


def test_the_grammar_takes_patches_and_nothing_else(sb):
    [declared] = SandboxTools(sb, names="apply_patch").declarations("openai")
    parser = lark.Lark(declared["format"]["definition"])
    update = "*** Update File: a\n*** Move to: b\n@@ def f():\n \n-x\n+y\n@@\n+z\n*** End of File\n"
    parser.parse(PATCH.format("new").replace("*** End", f"{update}*** Delete File: c\n*** End"))
    with pytest.raises(lark.LarkError):
        parser.parse(PATCH.format("new").replace("+one", "one"))


def test_view_image_shows_only_images(sb):
    tools = SandboxTools(sb, preset="codex")
    sb.write("photo", picture("jpeg"))
    assert tools.call("view_image", {"path": "photo"}).images[0].mime == "image/jpeg"
    assert "is no PNG" in tools.call("view_image", {"path": "/etc/passwd"}).text


def test_a_job_takes_input_and_can_be_stopped(sb):
    call = caller(sb, jobs=True)
    text = call("start_job", command="python3 -q", tty=True, until=">>> ", wait=60)
    assert text == ">>> \n[Job 1000 is running.]"
    text = call("check_job", job=1000, input="6 * 7\n", until=">>> ", wait=60)
    assert text == "6 * 7\n42\n>>> \n[Job 1000 is running.]"
    assert call("stop_job", job=1000) == "[exit code 137]"
    call("start_job", command="wc -c", wait=0)
    call("check_job", job=1001, input="abc", wait=0)
    assert call("check_job", job=1001, input="\x04", wait=60) == "3\n[exit code 0]"


def test_jobs_that_have_ended_make_room_for_more(sb, monkeypatch):
    monkeypatch.setattr(_jobs, "MAX_JOBS", 1)
    call = caller(sb, jobs=True)
    call("start_job", command="sleep 600 # crowding", wait=0)
    assert "Stop some" in call("start_job", command="true")
    [process] = [each for each in sb.processes() if "crowding" in each.command]
    process.kill()
    process.wait(60)
    assert call("start_job", command="true", wait=60) == "[exit code 0]"


@pytest.mark.anyio
async def test_cancelling_the_first_wait_kills_the_command(sb):
    tools = SandboxTools(sb, jobs=True)
    async with anyio.create_task_group() as tasks:
        arguments = {"command": "touch cancelled; sleep 600", "wait": 600}
        tasks.start_soon(tools.acall, "start_job", arguments)
        await sb.aexecute("until [ -e cancelled ]; do sleep 0.05; done")
        tasks.cancel_scope.cancel()
    [process] = [each for each in sb.processes() if "cancelled" in each.command]
    assert process.wait(60) == 137
