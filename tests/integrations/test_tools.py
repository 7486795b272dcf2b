import base64
import json
import re
import subprocess
import sys
from collections.abc import Iterable

import anthropic.types
import jsonschema
import openai.types.chat
import openai.types.responses
import pytest
from google.genai import types as gemini
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ConfigDict, TypeAdapter

from sandplug import ConfigError, Output, SandboxGoneError, create_sandbox
from sandplug.integrations.tools import SandboxTools
from tests.integrations.support import CALLS, SKILL, assert_fixed, picture, showing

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
def shared():
    with create_sandbox("local", timeout=60) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def shared_tools(shared):
    return SandboxTools(shared, max_characters=1000)


def validate(sdk_type, values):
    adapter = TypeAdapter(list[sdk_type], config=ConfigDict(extra="forbid"))
    # pydantic checks a field of type Iterable only as it is read.
    exhaust(adapter.validate_python(values))


def exhaust(value):
    if isinstance(value, dict):
        value = value.values()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        for each in value:
            exhaust(each)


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
    assert tools.call("write", {"path": "a\\udcff", "content": "x"}).error is None
    for name in ("/workspace/a\\udcff", "a\udcff"):
        assert tools.call("read", {"path": name}).text == "1\tx"
    assert len(local.ls()) == 1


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


@pytest.mark.parametrize("api", APIS)
def test_images_go_in_each_apis_own_form(tools, local, api):
    _, answer, make_call = APIS[api]
    image = picture()
    local.write("misnamed.jpg", image)
    calls = [
        make_call("read", {"path": "misnamed.jpg"}),
        make_call("run_code", {"code": showing(image)}),
    ]
    answers = tools.dispatch_all(api, calls)
    validate(answer, answers[:2])
    sent = repr(image) if api == "gemini" else base64.b64encode(image).decode()
    assert str(answers).count(sent) == str(answers).count("image/png") == 2
    if api == "openai-chat":
        validate(chat.ChatCompletionUserMessageParam, [answers.pop()])
        assert "cannot show you images" in tools.dispatch(api, calls[0])["content"]
    assert len(answers) == 2


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("png", {}),
        ("jpeg", {"progressive": True}),
        ("gif", {}),
        ("webp", {}),
        ("webp", {"lossless": True}),
        ("webp", {"exif": b"extended"}),
    ],
)
def test_an_image_that_an_api_would_refuse_is_not_sent(shared, shared_tools, kind, settings):
    def read(data):
        shared.write("image", data)
        return shared_tools.call("read", {"path": "image"})

    whole = picture(kind, (8000, 1), **settings)
    assert read(whole).images == (Output(f"image/{kind}", whole),)
    for data, said in [
        (picture(kind, (1, 8001), **settings), "1x8001"),
        (whole[:-9], "cut short"),
        (whole[:22], "cut short"),
        (whole + bytes(4_000_000), "Scale it down"),
    ]:
        result = read(data)
        assert result.error and said in result.text and not result.images


def test_code_shows_its_value_and_says_which_images_are_left_out(shared_tools):
    code = f"for _ in range(12): display({showing(picture())})\ndisplay('shown'); 6 * 7"
    result = shared_tools.call("run_code", {"code": code})
    assert result.text.startswith("'shown'\n42\n") and "not shown: 2" in result.text
    assert len(result.images) == 10


def test_a_stale_module_is_named_with_the_way_to_restart(shared, shared_tools):
    call = {"code": "import m; m.n"}
    shared.write("m.py", "n = 1")
    assert shared_tools.call("run_code", call).text == "1"
    shared.write("m.py", "n = 22")
    assert re.fullmatch(r"1\n.*stale: m\. Set restart.*", shared_tools.call("run_code", call).text)
    assert shared_tools.call("run_code", {**call, "restart": True}).text == "22"


@pytest.mark.parametrize(
    ("codec", "ending", "said"),
    [
        ("utf-8", "\r\n", "CRLF"),
        ("utf-8-sig", "\n", "BOM"),
        ("utf-16", "\r\n", "utf-16"),
        ("utf-8", "\n", "styled."),
    ],
)
def test_writing_a_file_again_keeps_what_read_hides(shared, shared_tools, codec, ending, said):
    shared.write("styled", f"é{ending}b{ending}".encode(codec))
    assert shared_tools.call("read", {"path": "styled"}).text == "1\té\n2\tb"
    assert said in shared_tools.call("write", {"path": "styled", "content": "é\nc\n"}).text
    assert shared.read_bytes("styled") == f"é{ending}c{ending}".encode(codec)


def test_write_takes_an_encoding_and_says_when_it_changes_one(shared, shared_tools):
    call = {"path": "old", "content": "é"}
    shared_tools.call("write", {**call, "encoding": "cp1252"})
    assert "klingon" in shared_tools.call("write", {**call, "encoding": "klingon"}).text
    assert shared.read_bytes("old") == b"\xe9"
    assert "is now UTF-8" in shared_tools.call("write", call).text


@pytest.mark.parametrize(
    ("content", "old", "said"),
    [
        (
            "a\nwalk 10\xa0km today\n",
            "10 km",
            "line 2: the file has '\\xa0' (U+00A0 NO-BREAK SPACE)",
        ),
        (
            "if a:\n\tgo()\n",
            "if a:\n    go()",
            "line 2: the file has a tab where you have 4 spaces",
        ),
        ("one \ntwo\n", "one\ntwo", "line 1: the file has a space where you have nothing"),
        ("say(‘hello there’)\n", "say('hello there')", "LEFT SINGLE QUOTATION MARK"),
        ("x = total + 1\ny = 2\n", "x = total + 2", "the file has '1' where you have '2'"),
        ("b\nend()\na\nend()\n", "a\nEnd()", "line 4: the file has 'e' where you have 'E'"),
        ("z" * 100_000 + "10\xa0km", "10 km", "NO-BREAK SPACE"),
    ],
    ids=lambda value: value[:12],
)
def test_a_failed_edit_names_the_difference(shared, shared_tools, content, old, said):
    shared.write("near", content)
    result = shared_tools.call("edit", {"path": "near", "old": old, "new": ""})
    assert result.error and said in result.text
    assert result.text.splitlines()[-1] in content == shared.read("near").text


def test_a_failed_edit_offers_nothing_unrelated(shared, shared_tools):
    shared.write("far", "import os\n")
    assert (
        "nearest" not in shared_tools.call("edit", {"path": "far", "old": "zebra", "new": ""}).text
    )


@pytest.mark.parametrize(
    ("redraw", "left"),
    [
        (r"\r\033[32m%s%%\033[0m\033[K", "1500%"),
        (r"\033]0;title\007\033[2K\033[1G%s", "1500"),
        (r"\b\b\b\b%4s", "1500"),
        (r"\na %s\nb\033[2A", None),
    ],
)
def test_a_progress_bar_leaves_its_last_state(shared_tools, redraw, left):
    bar = f"printf '{redraw}' $(seq 1500); echo" + ("" if left else "; echo; echo")
    text = shared_tools.call("bash", {"command": f"{bar}; echo warning; {bar}"}).text
    left = left or "\na 1500\nb"
    assert text == f"{left}\nwarning\n{left}\n[exit code 0]"


def test_an_empty_search_hints_at_the_likely_cause(tools, local):
    local.write("src/a.py", "foo\n")
    assert "set regex" in tools.call("grep", {"pattern": "foo|bar"}).text
    assert "a|b" in tools.call("grep", {"pattern": r"foo\|bar", "regex": True}).text
    assert "use **/*.py" in tools.call("glob", {"pattern": "*.py"}).text


def test_ignored_files_are_left_out_and_the_result_says_so(tools, local):
    local.execute("mkdir .venv; for n in $(seq 50); do echo hit >.venv/$n.py; done; echo hit >z.py")
    assert tools.call("glob", {"pattern": "**/*.py"}).text.startswith("/workspace/z.py")
    local.write(".gitignore", ".venv\n")
    for name, arguments in (("glob", {"pattern": "**/*.py"}), ("grep", {"pattern": "hit"})):
        found, note = tools.call(name, arguments).text.split("\n")
        assert found.startswith("/workspace/z.py") and "include_ignored" in note
        assert ".venv/1.py" in tools.call(name, {**arguments, "include_ignored": True}).text


def test_grep_gives_context_or_only_the_files(shared, shared_tools):
    shared.write("/tmp/g", "a\nhit\nhit\nb\nc\nd\nhit\n")
    call = {"pattern": "hit", "path": "/tmp/g"}
    text = shared_tools.call("grep", {**call, "context": 1}).text.replace("/tmp/g", "")
    assert text.split() == ["-1-a", ":2:hit", ":3:hit", "-4-b", "--", "-6-d", ":7:hit"]
    assert shared_tools.call("grep", {**call, "output": "files"}).text == "/tmp/g:3"


def test_a_tilde_is_the_home_folder(tools, local):
    tools.call("write", {"path": "~/.gitconfig", "content": "mine"})
    assert local.execute("cat ~/.gitconfig; ls").output == "mine"


def test_the_instructions_tell_the_folder_the_system_and_the_network(shared_tools):
    text = shared_tools.instructions()
    assert "directory is /workspace." in text and "you are sandbox" in text
    assert "python3" in text and "no network access" in text


def test_the_model_is_told_that_a_hidden_variables_host_can_be_reached(monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    with create_sandbox("local?hidden_env.TOKEN=api.invalid") as sandbox:
        assert sandbox.network == ("api.invalid:443",)
        assert "only these hosts: api.invalid:443." in SandboxTools(sandbox).instructions()


def test_the_model_is_told_the_allowed_hosts_and_what_was_refused():
    with create_sandbox("local?network=allowed.invalid") as sandbox:
        tools = SandboxTools(sandbox)
        assert "only these hosts: allowed.invalid." in tools.instructions()
        text = tools.call("bash", {"command": "curl -s http://refused.invalid/"}).text
        assert "network rules refused refused.invalid." in text
        assert tools.call("bash", {"command": "true"}).text == "[exit code 0]"
