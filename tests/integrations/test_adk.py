import pickle
from pathlib import Path

import pytest
from google.adk.agents import Agent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools.environment import EnvironmentToolset
from google.genai import types

from sandplug import ConfigError, open_sandbox
from sandplug.integrations.adk import SandplugCodeExecutor, SandplugEnvironment, SandplugToolset
from tests.integrations.support import (
    CALLS,
    NEW,
    OLD,
    SKILL,
    SOURCE,
    TEST,
    assert_fixed,
    picture,
    showing,
)

pytestmark = pytest.mark.anyio


class Scripted(BaseLlm):
    model: str = "scripted"
    steps: list = []  # noqa: RUF012
    instructions: str = ""
    last_part: object = None

    async def generate_content_async(self, llm_request, stream=False):
        self.instructions = str(llm_request.config.system_instruction)
        self.last_part = llm_request.contents[-1].parts[0]
        parts = self.steps.pop(0) if self.steps else [types.Part(text="Done.")]
        yield LlmResponse(content=types.Content(role="model", parts=parts))


def call(name, /, **arguments):
    return [types.Part.from_function_call(name=name, args=arguments)]


def code(source):
    return [types.Part(text=f"```python\n{source}\n```")]


class Chat:
    def __init__(self, app="app", **settings):
        self.model = Scripted()
        agent = Agent(name="coder", model=self.model, **settings)
        self.runner = InMemoryRunner(agent, app_name=app)

    async def turn(self, *steps, user="ann", session="1", attached=()):
        """The results of the model's steps."""
        self.model.steps = list(steps)
        if not await self.session(user, session):
            await self.runner.session_service.create_session(**self.key(user, session))
        message = types.Content(role="user", parts=[types.Part(text="Go."), *attached])
        events = self.runner.run_async(user_id=user, session_id=session, new_message=message)
        parts = [part async for event in events if event.content for part in event.content.parts]
        results = [part.function_response or part.code_execution_result for part in parts]
        return [getattr(each, "response", each) for each in results if each]

    def key(self, user="ann", session="1"):
        return {"app_name": self.runner.app_name, "user_id": user, "session_id": session}

    async def session(self, user="ann", session="1"):
        return await self.runner.session_service.get_session(**self.key(user, session))


async def test_the_toolset_fixes_a_failing_test(census):
    toolset = SandplugToolset("local")
    chat = Chat(tools=[toolset])
    [refused] = await chat.turn(call("bash", cmd="ls"))
    assert "bash takes: command" in refused["error"] and census() == []
    assert_fixed(await chat.turn(*(call(name, **arguments) for name, arguments in CALLS)))
    await chat.runner.close()
    assert len(census()) == 1
    await toolset.release(await chat.session())
    assert census() == []


async def test_each_app_user_and_session_has_its_own_sandbox(census):
    toolset = SandplugToolset("local")
    chat, count = Chat(tools=[toolset]), call("bash", command="echo >> n; wc -l < n")
    results = [
        *await chat.turn(count),
        *await chat.turn(count, user="bob"),
        *await chat.turn(count, session="2"),
        *await Chat("other", tools=[toolset]).turn(count),
        *await Chat(tools=[pickle.loads(pickle.dumps(toolset))]).turn(count),
    ]
    assert [each["output"][0] for each in results] == list("11112")


async def test_parallel_calls_all_run_in_one_sandbox(census):
    chat = Chat(tools=[SandplugToolset("local")])
    results = await chat.turn([call("bash", command="echo >> n; wc -l < n")[0] for _ in range(4)])
    assert sorted(each["output"][0] for each in results) == list("1234")


async def test_the_model_is_told_once_that_its_sandbox_was_replaced(census):
    chat = Chat(tools=[SandplugToolset("local")])
    await chat.turn(call("ls"))
    open_sandbox(*census()).destroy()
    first, second = await chat.turn(call("ls"), call("ls"))
    assert "has ended" in first["output"] and "has ended" not in second["output"]


@pytest.mark.parametrize(
    ("on_gone", "said"), [("replace", "sandbox has ended"), ("raise", "sandbox is gone")]
)
async def test_listing_skills_does_not_hide_a_lost_sandbox(census, on_gone, said):
    chat = Chat(tools=[SandplugToolset("local", skills=["/tmp"], on_gone=on_gone)])
    await chat.turn(call("ls"))
    open_sandbox(*census()).destroy()
    assert said in str(await chat.turn(call("ls")))


async def test_running_code_does_not_hide_a_lost_sandbox_from_the_tools(census):
    chat = Chat(code_executor=SandplugCodeExecutor("local"), tools=[SandplugToolset("local")])
    await chat.turn(code("pass"), call("ls"))
    open_sandbox(*census()).destroy()
    assert "has ended" in str(await chat.turn(call("ls")))


async def test_the_environments_next_command_tells_what_a_file_call_could_not(census):
    chat = Chat(tools=[EnvironmentToolset(environment=SandplugEnvironment("local"))])
    write, command = call("WriteFile", path="a", content="x"), call("Execute", command="cat a")
    await chat.turn(write)
    open_sandbox(*census()).destroy()
    _, first, second = await chat.turn(write, command, command)
    assert "has ended" in str(first) and "has ended" not in str(second)


async def test_a_lost_sandbox_can_be_an_error_instead(census):
    chat = Chat(tools=[SandplugToolset("local", on_gone="raise")])
    await chat.turn(call("ls"))
    open_sandbox(*census()).destroy()
    assert "gone" in (await chat.turn(call("ls")))[0]["error"] and census() == []


async def test_skills_are_named_in_the_instructions_and_loaded_on_demand(tmp_path, census):
    script = tmp_path / "setup.sh"
    script.write_text(f"mkdir -p /tmp/s/tidy; printf %s '{SKILL}' > /tmp/s/tidy/SKILL.md")
    toolset = SandplugToolset(
        "local", skills=["/tmp/s"], setup_script_path=script, tool_name_prefix="box"
    )
    chat = Chat(tools=[toolset])
    [loaded] = await chat.turn(call("box_load_skill", name="tidy"))
    assert "Sort the rows" in loaded["output"] and "Sort the rows" not in chat.model.instructions
    assert "tidy: Tidies tables." in chat.model.instructions
    await chat.turn(call("box_edit", path="/tmp/s/tidy/SKILL.md", old="tables", new="lists"))
    await chat.turn()
    assert "tidy: Tidies lists." in chat.model.instructions


async def test_the_environment_fixes_a_failing_test(census):
    environment = SandplugEnvironment("local")

    async def release(tool_context):
        """Ends the sandbox."""
        await environment.release(tool_context)
        return {"released": True}

    chat = Chat(tools=[EnvironmentToolset(environment=environment), release])
    *results, refused = await chat.turn(
        call("WriteFile", path="calc.py", content=SOURCE),
        call("Execute", command=TEST),
        call("EditFile", path="calc.py", old_string=OLD, new_string=NEW),
        call("Execute", command=TEST),
        call("EditFile", path="/tmp", old_string=OLD, new_string=NEW),
    )
    assert_fixed(results)
    assert "Is a directory" in refused["error"] and len(census()) == 1
    await chat.turn(call("release"))
    assert census() == []
    assert "has ended" not in str(await chat.turn(call("Execute", command="true")))


async def test_the_environment_works_outside_a_run(census):
    environment = SandplugEnvironment("local")
    await environment.write_file(Path("a"), b"\xff")
    assert await environment.read_file(Path("a")) == b"\xff"
    assert (await environment.execute("sleep 60", timeout=0.5)).timed_out
    await environment.close()
    assert census() == []


async def test_the_executor_fixes_a_failing_test(census):
    run = code("exec(open('calc.py').read())")
    results = await Chat(code_executor=SandplugCodeExecutor("local")).turn(
        code(f"source = {SOURCE!r}; open('calc.py', 'w').write(source)"),
        run,
        code(f"open('calc.py', 'w').write(source.replace({OLD!r}, {NEW!r}))"),
        run,
    )
    assert_fixed(results)
    assert results[1].outcome == types.Outcome.OUTCOME_FAILED


async def test_the_executor_keeps_variables_and_saves_files_as_artifacts(census):
    executor = SandplugCodeExecutor("local", timeout_seconds=60)
    chat = Chat(code_executor=executor, tools=[SandplugToolset("local")])
    [warned] = await chat.turn(code("import sys; x = b'\\xff'; print('note', file=sys.stderr)"))
    assert warned.outcome == types.Outcome.OUTCOME_OK and "note" in warned.output
    _, listed = await chat.turn(code("open('p.png', 'wb').write(x)"), call("ls"))
    assert "p.png" in listed["output"]
    artifact = await chat.runner.artifact_service.load_artifact(**chat.key(), filename="p.png")
    assert (artifact.inline_data.data, artifact.inline_data.mime_type) == (b"\xff", "image/png")
    await executor.release(await chat.session())
    [lost] = await chat.turn(code("x"))
    assert "has ended" in lost.output and "NameError" in lost.output


async def test_the_executor_gets_attached_data_files(census):
    chat = Chat(code_executor=SandplugCodeExecutor("local", optimize_data_file=True))
    table = types.Part.from_bytes(data=b"a,b\n1,2\n", mime_type="text/csv")
    results = await chat.turn(code("print(open('data_1_2.csv').read())"), attached=[table])
    assert "a,b\n1,2" in results[-1].output


@pytest.mark.parametrize("adapter", [SandplugCodeExecutor, SandplugEnvironment, SandplugToolset])
def test_a_bad_spec_is_refused_at_once(adapter):
    with pytest.raises(ConfigError, match="local"):
        adapter("locl")


async def test_images_reach_the_model_or_become_artifacts(census):
    chat = Chat(code_executor=SandplugCodeExecutor("local"), tools=[SandplugToolset("local")])
    await chat.turn(call("run_code", code=showing(picture())))
    [part] = chat.model.last_part.function_response.parts
    assert (part.inline_data.mime_type, part.inline_data.data) == ("image/png", picture())
    assert "no network access" in chat.model.instructions
    await chat.turn(code(showing(picture())))
    artifacts = chat.runner.artifact_service
    [name] = await artifacts.list_artifact_keys(**chat.key())
    assert (
        await artifacts.load_artifact(**chat.key(), filename=name)
    ).inline_data.data == picture()


async def test_a_shell_and_a_job_last_from_lease_to_lease(census):
    toolset = SandplugToolset("local", shell="work", jobs=True)
    _, started, checked = await Chat(tools=[toolset]).turn(
        call("bash", command="cd /tmp"),
        call("start_job", command="pwd; read x; echo got $x", until="/tmp\n", wait=60),
        call("check_job", job=1000, input="it\n", wait=60),
    )
    assert started["output"] == "/tmp\n[Job 1000 is running.]"
    assert checked["output"] == "got it\n[exit code 0]"
    pickle.dumps(toolset)


async def test_a_uri_gives_every_session_that_sandbox_and_it_lives_on(local):
    executor, toolset = SandplugCodeExecutor(local.uri), SandplugToolset(local.uri, skills=[])
    chat = Chat(code_executor=executor, tools=[toolset])
    await chat.turn(code("open('made', 'w').close()"))
    await executor.release(await chat.session())
    [listed] = await chat.turn(call("ls"), user="bob")
    assert "made" in listed["output"] and "has ended" not in listed["output"] and local.ls()
    assert "There are no skills" in chat.model.instructions
