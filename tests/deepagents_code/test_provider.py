import importlib

import pytest

from sandplug import list_sandboxes, open_sandbox
from tests.integrations.support import NEW, OLD, SOURCE, TEST, assert_fixed


@pytest.fixture
def factory():
    yield importlib.import_module("deepagents_code.integrations.sandbox_factory")
    assert list_sandboxes("local") == []


def test_an_agent_fixes_a_failing_test_through_the_entry_point(factory):
    from deepagents import create_deep_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    path = f"{factory.get_default_working_dir('sandplug')}/calc.py"
    calls = [
        ("write_file", {"file_path": path, "content": SOURCE}),
        ("execute", {"command": TEST}),
        ("edit_file", {"file_path": path, "old_string": OLD, "new_string": NEW}),
        ("execute", {"command": TEST}),
    ]
    script = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": str(n)}])
        for n, (name, args) in enumerate(calls)
    ]
    with factory.create_sandbox("sandplug") as backend:
        agent = create_deep_agent(model=Scripted(messages=iter([*script, "Ok."])), backend=backend)
        messages = agent.invoke({"messages": "Fix it."})["messages"]
        assert backend.grep(NEW).matches[0]["path"] == backend.glob("*.py").matches[0]["path"]
    assert_fixed([each.content for each in messages if each.type == "tool"])


def test_the_folder_told_to_the_model_is_where_commands_start(factory, monkeypatch):
    monkeypatch.setenv("SANDPLUG_SANDBOX", "local?workdir=/tmp/my%20work")
    with factory.create_sandbox("sandplug") as backend:
        assert backend.execute("pwd").output == "/tmp/my work\n"
    assert factory.get_default_working_dir("sandplug") == "/tmp/my work"


def test_an_id_attaches_with_the_same_parameters(factory):
    params = {"spec": "local?ttl=5m", "env": {"WHO": "me"}}
    with factory.create_sandbox("sandplug", params=params) as first:
        with factory.create_sandbox("sandplug", sandbox_id=first.id, params=params) as second:
            second.execute("echo $WHO > a")
        assert first.execute("cat a").output == "me\n"


def test_another_process_can_delete_by_the_id_alone(factory):
    from deepagents_code.integrations.sandbox_provider import SandboxNotFoundError

    from sandplug.integrations.deepagents_code import SandplugProvider

    uri = open_sandbox("local", keep=True).uri
    SandplugProvider().delete(sandbox_id=uri)
    with pytest.raises(SandboxNotFoundError):
        SandplugProvider().get_or_create(sandbox_id=uri)


def test_an_id_that_was_attached_to_can_be_deleted(factory):
    from sandplug.integrations.deepagents_code import SandplugProvider

    provider, uri = SandplugProvider(), open_sandbox("local", keep=True).uri
    provider.delete(sandbox_id=provider.get_or_create(sandbox_id=uri).id)
    assert list_sandboxes("local") == []


def test_options_come_from_its_configuration_file(factory, home):
    (home / "config.toml").write_text(
        "[sandboxes.providers.boxed]\n"
        'class_path = "sandplug.integrations.deepagents_code:SandplugProvider"\n'
        'params = { spec = "local", env = { WHO = "me" } }\n'
    )
    with factory.create_sandbox("boxed") as backend:
        assert backend.execute("echo $WHO").output == "me\n"
