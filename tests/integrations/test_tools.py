import json
import re
import subprocess
import sys

import anthropic.types
import jsonschema
import openai.types.chat
import openai.types.responses
import pytest
from google.genai import types as gemini
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ConfigDict, TypeAdapter

from sandplug import ConfigError, SandboxGoneError, create_sandbox
from sandplug.integrations.tools import SandboxTools
from tests.integrations.support import CALLS, SKILL, assert_fixed

NAMES = ["bash", "read", "write", "edit", "ls", "glob", "grep", "run_code", "load_skill"]
chat, responses = openai.types.chat, openai.types.responses
# For each API: the SDK's types of a declaration and of an answer, and how it makes a call.
APIS = {
    "anthropic": (
        anthropic.types.ToolParam,
        anthropic.types.ToolResultBlockParam,
        lambda name, args: anthropic.types.ToolUseBlock(
            type="tool_use", id="call-1", name=name, input=args
        ),
    ),
    "gemini": (
        gemini.Tool,
        gemini.Part,
        lambda name, args: gemini.FunctionCall(id="call-1", name=name, args=args),
    ),
    "openai": (
        responses.FunctionToolParam,
        responses.response_input_param.FunctionCallOutput,
        lambda name, args: responses.ResponseFunctionToolCall(
            type="function_call", call_id="call-1", name=name, arguments=json.dumps(args)
        ),
    ),
    "openai-chat": (
        chat.ChatCompletionFunctionToolParam,
        chat.ChatCompletionToolMessageParam,
        lambda name, args: chat.ChatCompletionMessageFunctionToolCall(
            type="function", id="call-1", function={"name": name, "arguments": json.dumps(args)}
        ),
    ),
}


@pytest.fixture
def tools(local):
    return SandboxTools(local, max_characters=1000)


@pytest.fixture(scope="module")
def shared_tools():
    with create_sandbox("local", timeout=10) as sandbox:
        yield SandboxTools(sandbox, max_characters=1000)


def validate(sdk_type, values):
    TypeAdapter(list[sdk_type], config=ConfigDict(extra="forbid")).validate_python(values)


@pytest.mark.parametrize("api", APIS)
def test_declarations_and_answers_are_the_sdks_types(tools, api):
    declaration, answer, make_call = APIS[api]
    validate(declaration, tools.declarations(api))
    assert re.findall(r'"name": "(\w+)"', json.dumps(tools.declarations(api))) == NAMES
    answers = [tools.dispatch(api, make_call(*call)) for call in CALLS]
    assert_fixed(answers)
    answers.append(tools.dispatch(api, make_call("read", {"path": "none"}).model_dump()))
    assert "No such file" in str(answers[-1])
    validate(answer, answers)
    assert all("call-1" in json.dumps(each) for each in answers)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_async_dispatch_marks_failures_but_not_exit_codes(tools, anyio_backend):
    calls = [APIS["anthropic"][2](*call) for call in [*CALLS, ("read", {})]]
    answers = [await tools.adispatch("anthropic", call) for call in calls]
    assert_fixed(answers[:4])
    assert [each["is_error"] for each in answers] == [False] * 4 + [True]


def test_schemas_are_plain_and_described(shared_tools):
    for tool in shared_tools.declarations("anthropic"):
        jsonschema.Draft202012Validator.check_schema(tool["input_schema"])
        gemini.Schema.model_validate(tool["input_schema"])
        for field in tool["input_schema"]["properties"].values():
            assert field["description"] and isinstance(field["type"], str)


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("shell", {}, "The tools are: bash, read"),
        (None, {}, "no tool None"),
        ("bash", '{"command": ', "not valid JSON"),
        ("bash", "[" * 100_000, "not valid JSON"),
        ("bash", '["ls"]', "must be a JSON object"),
        ("bash", {"cmd": "ls"}, "bash takes: command, timeout (optional)"),
        ("bash", {"command": "a\0b"}, "NUL"),
        ("bash", {"command": "ls", "timeout": 0}, "timeout: "),
        ("bash", '{"command": "ls", "timeout": NaN}', "timeout: "),
        ("read", {"path": "a", "offset": -1}, "offset: "),
        ("read", {"path": ""}, "path is empty"),
        ("read", {"path": "/etc"}, "/etc: Is a directory"),
        ("read", {"path": "/bin/sh"}, "binary"),
        ("read", {"path": "/etc/passwd", "encoding": "klingon"}, "klingon"),
        ("write", {"path": "a", "content": {"a": 1}}, "content: "),
        ("write", {"path": "/usr/a", "content": ""}, "/usr/a: "),
        ("edit", {"path": "none", "old": "a", "new": "b"}, "No such file"),
        ("grep", {"pattern": "(", "regex": True}, "Error: "),
        ("ls", {"path": "x" * 50_000}, "too long"),
        ("run_code", {"code": "1", "language": "cobol"}, "'python' or 'javascript'"),
        ("load_skill", {"name": "../x"}, "no skill"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_call_is_answered_with_what_is_wrong(shared_tools, name, arguments, said):
    result = shared_tools.call(name, arguments)
    assert result.error and said in result.text
    assert len(result.text) <= 1000


VALUES = st.one_of(
    st.text(st.sampled_from("a*[{(\\.\0\n\udc80\ud800é"), max_size=4),
    st.sampled_from([None, True, -1, 0, 2.0, 1e30, 10**30, [], {"a": 1}]),
)


@given(st.data())
def test_no_arguments_crash_a_file_tool(shared_tools, data):
    tool = data.draw(st.sampled_from(shared_tools.declarations("anthropic")[1:7]))
    schema = tool["input_schema"]
    required = dict.fromkeys(schema["required"], VALUES)
    optional = {name: VALUES for name in schema["properties"] if name not in required}
    arguments = data.draw(st.fixed_dictionaries(required, optional=optional))
    assert 0 < len(shared_tools.call(tool["name"], arguments).text.encode()) <= 4000


def test_what_models_commonly_send_is_forgiven(tools):
    tools.call("write", {"path": "a", "content": "1\n2\n3\n"})
    assert tools.call("read", {"path": "a", "offset": 2.0, "limit": "1"}).text == "3\t3"
    for arguments in (None, "", {"path": None}):
        assert tools.call("ls", arguments).text == "/workspace/a (6 bytes)"


def test_long_output_is_saved_so_that_nothing_must_run_again(tools, local):
    text = tools.call("bash", {"command": "seq 5000; exit 3"}).text
    assert len(text) <= 1000 and text.startswith("1\n2\n")
    assert "5000\n" in text and text.endswith("[exit code 3]")
    saved = local.read_bytes(re.search(r"All of it is in (\S+):", text)[1])
    assert saved.split() == [b"%d" % n for n in range(1, 5001)]
    assert "All of it" not in tools.call("bash", {"command": "seq 500000"}).text


def test_following_the_advice_reads_every_line_once(tools, local):
    local.write("a", "".join(f"line {n}\n" for n in range(300)))
    seen, offset = [], ["0"]
    while offset:
        text = tools.call("read", {"path": "a", "offset": offset[0]}).text
        assert len(text) <= 1000
        seen += re.findall(r"\tline (\d+)", text)
        offset = re.findall(r"offset=(\d+)", text)
    assert seen == [str(n) for n in range(300)]


def test_following_the_advice_shows_more_of_a_long_line(tools, local):
    line = "".join(map(str, range(2000)))
    local.write("a", f"{line}\nnext\n")
    start, cut, more = tools.call("read", {"path": "a"}).text.split("\n")
    command = re.search(r"run: (.*)\]", cut)[1].replace("FILE", "a")
    shown = start.removeprefix("1\t") + local.execute(command).output.strip()
    assert len(shown) > 1000 and line.startswith(shown) and "offset=1" in more


def test_long_listings_say_how_to_narrow_them(tools, local):
    local.execute(r"for n in $(seq 100); do echo hit > f$n; done")
    for call in (("ls", {}), ("glob", {"pattern": "f*"}), ("grep", {"pattern": "hit"})):
        text = tools.call(*call).text
        assert len(text) <= 1000 and re.search(r"\[Showing \d+ of 100\. \w+", text)
    assert tools.call("grep", {"pattern": "miss"}).text == "[No matches.]"


def test_a_name_that_is_not_utf8_can_be_sent_to_an_api(tools, local):
    local.execute(r"touch $'a\xff'")
    assert tools.call("ls").text == "/workspace/a\\udcff (0 bytes)"


def test_a_timeout_keeps_the_output_so_far(tools):
    text = tools.call("bash", {"command": "echo begun; sleep 60", "timeout": 2}).text
    assert text.startswith("begun\n[Timed out")


def test_code_keeps_its_variables(tools):
    assert "out.txt" in tools.call("run_code", {"code": "x = 6; open('out.txt', 'w').close()"}).text
    text = tools.call("run_code", {"code": "print(x * 7); 1 / 0"}).text
    assert text.startswith("42\n") and "ZeroDivisionError" in text


def test_skills_are_listed_and_loaded(local):
    local.write("/tmp/skills/tidy/SKILL.md", SKILL)
    tools = SandboxTools(local, skills=["/tmp/skills"])
    assert tools.call("load_skill").text == "tidy: Tidies tables."
    text = tools.call("load_skill", {"name": "tidy"}).text
    assert "Sort the rows" in text and "/tmp/skills/tidy/SKILL.md" in text
    assert "The skills are: tidy" in tools.call("load_skill", {"name": "tdy"}).text


def test_only_the_chosen_tools_run(local):
    result = SandboxTools(local, names=["read"]).call("write", {"path": "a", "content": ""})
    assert "The tools are: read." in result.text and local.ls() == []
    for settings in ({"names": ["rm"]}, {"max_characters": 5}):
        with pytest.raises(ConfigError):
            SandboxTools(local, **settings)
    with pytest.raises(ConfigError, match="anthropic"):
        SandboxTools(local).declarations("claude")


def test_a_lost_sandbox_never_falls_back_to_the_host(tools, local, tmp_path):
    local.destroy()
    path = str(tmp_path / "made")
    for call in (("bash", {"command": f"touch {path}"}), ("write", {"path": path, "content": ""})):
        result = tools.call(*call)
        assert isinstance(result.error, SandboxGoneError) and "gone" in result.text
    assert list(tmp_path.iterdir()) == []


def test_importing_sandplug_or_its_tools_imports_no_framework():
    program = "import sys, sandplug.integrations.tools, sandplug._cli.serving; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    frameworks = "agents anthropic deepagents google.adk google.genai inspect_ai mcp openai"
    assert set(loaded).isdisjoint([*frameworks.split(), "pydantic_ai"])
