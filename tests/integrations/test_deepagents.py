import asyncio
import base64

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from deepagents.backends.protocol import SandboxBackendProtocol
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage

from sandplug import SandboxGoneError, create_sandbox
from sandplug.integrations.deepagents import SandplugBackend
from tests.integrations.support import NEW, OLD, SOURCE, TEST, assert_fixed
from tests.support.backends import open_transport

TREE = ["top.py", ".env", ".hid.py", "src/a.py", "src/app/b.py", "src/c.ts", ".github/w/ci.yml"]


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


@pytest.fixture
def backend(local):
    return SandplugBackend(local)


@pytest.mark.parametrize("style", ["blocking", "async"])
def test_an_agent_fixes_a_failing_test(backend, style):
    path = "/workspace/calc.py"
    calls = [
        ("write_file", {"file_path": path, "content": SOURCE}),
        ("execute", {"command": TEST}),
        ("edit_file", {"file_path": path, "old_string": OLD, "new_string": NEW}),
        ("execute", {"command": TEST, "timeout": 60}),
    ]
    script = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": str(n)}])
        for n, (name, args) in enumerate(calls)
    ]
    agent = create_deep_agent(model=Scripted(messages=iter([*script, "Done."])), backend=backend)
    task = {"messages": "Fix it."}
    state = agent.invoke(task) if style == "blocking" else asyncio.run(agent.ainvoke(task))
    assert isinstance(backend, SandboxBackendProtocol)
    assert_fixed([each.content for each in state["messages"] if isinstance(each, ToolMessage)])


def test_glob_finds_what_deepagents_own_backend_finds(backend, tmp_path):
    reference = FilesystemBackend(tmp_path, virtual_mode=True)
    for name in TREE:
        reference.write(f"/{name}", "x")
        backend.write(f"/workspace/{name}", "x")
    patterns = ["*", "*.py", "/*.py", "**/*.py", "src/*", "src/**/*.{py,ts}", ".env", ".*"]
    for pattern in [*patterns, "*.yml", "**/*.yml", ".github/**", "[!a].py", "?.ts", "src"]:
        expected = {f"/workspace{each['path']}" for each in reference.glob(pattern, "/").matches}
        assert {each["path"] for each in backend.glob(pattern).matches} == expected, pattern
    assert backend.glob("../*").matches is None


def test_an_unreadable_folder_is_reported(backend):
    backend.execute("mkdir shut; touch a; chmod 0 shut")
    found = backend.glob("*")
    assert (len(found.matches), found.truncated, found.truncation_reason) == (1, True, "unreadable")


def test_matches_in_git_neither_show_nor_use_up_the_count(backend):
    backend.write("/workspace/.git/log", "needle\n" * 50)
    backend.write("/workspace/a.txt", "needle\n" * 3)
    exact, capped = backend.grep("needle", max_count=3), backend.grep("needle", max_count=2)
    assert [each["path"] for each in exact.matches] == ["/workspace/a.txt"] * 3
    assert (exact.truncated, capped.truncated, len(capped.matches)) == (False, True, 2)
    assert len(backend.grep("needle", "/workspace/.git").matches) == 50
    assert len(backend.grep("needle", "/workspace/a.txt").matches) == 3


def test_pages_say_where_they_are(backend):
    backend.write("/workspace/a.txt", "1\n2\n\n4\n")
    page = backend.read("/workspace/a.txt", 1, 2)
    assert page.file_data["content"] == "2\n"
    assert (page.start_line, page.end_line, page.next_offset, page.total_lines) == (2, 3, 3, 4)
    assert backend.read("/workspace/a.txt", -5, 1).file_data["content"] == "1"


def test_a_binary_file_without_a_known_suffix_reads_as_base64(backend):
    backend.upload_files([("/workspace/blob", b"\0\1")])
    assert base64.b64decode(backend.read("/workspace/blob").file_data["content"]) == b"\0\1"


def test_a_missing_path_is_an_error_and_not_an_empty_result(backend):
    results = [backend.ls("/no"), backend.glob("*", "/no"), backend.grep("x", "/no")]
    assert all("file_not_found" in each.error for each in [*results, backend.delete("/no")])


def test_a_timeout_is_a_result_with_the_output_so_far(backend):
    result = backend.execute("echo begun; sleep 60", timeout=2)
    assert result.exit_code == 124
    assert result.output.startswith("begun") and "timed out" in result.output


def test_a_lost_sandbox_raises(backend):
    backend.sandbox.destroy()
    for call in (lambda: backend.execute("true"), lambda: backend.ls("/")):
        with pytest.raises(SandboxGoneError):
            call()


def test_an_unentered_sandbox_is_refused():
    with pytest.raises(TypeError, match="with create_sandbox"):
        SandplugBackend(create_sandbox("local"))


def test_the_image_needs_no_python():
    with open_transport("busybox") as sandbox:
        backend, path = SandplugBackend(sandbox), f"{sandbox.workdir}/d/a.txt"
        backend.write(path, "one")
        assert backend.edit(path, "one", "two").occurrences == 1
        assert backend.read(path).file_data["content"] == "two"
        assert backend.grep("two", glob="*.txt").matches[0]["path"] == path
        assert backend.delete(f"{sandbox.workdir}/d").error is None
        assert backend.glob("*.txt").matches == []
