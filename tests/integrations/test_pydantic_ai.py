import anyio
import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import WorkspaceRef, WorkspaceTimeoutError, conformance

from sandplug import ConfigError
from sandplug.integrations.pydantic_ai import SandplugWorkspace
from tests.integrations.support import CALLS, assert_fixed
from tests.support.backends import make_busybox_root

pytestmark = pytest.mark.anyio


class TestPydanticSuite(conformance.WorkspaceBackendSuite):
    @pytest.fixture
    async def backend(self):
        async with SandplugWorkspace("local") as workspace:
            yield workspace

    @pytest.fixture
    def fresh_backend(self, census):
        return lambda: SandplugWorkspace("local")

    @pytest.fixture
    def attach_backend(self):
        return lambda ref: SandplugWorkspace("local", ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        return lambda backend: SandplugWorkspace("local", ref=backend.ref).destroy()

    @pytest.fixture(autouse=True)
    def nothing_is_skipped(self, monkeypatch):
        monkeypatch.setattr(pytest, "skip", pytest.fail)


def make_agent(shown):
    def model(messages, info):
        shown[:] = [p.content for m in messages for p in m.parts if p.part_kind == "tool-return"]
        if len(shown) == len(CALLS):
            return ModelResponse([TextPart("Done.")])
        return ModelResponse([ToolCallPart(*CALLS[len(shown)])])

    async def bash(ctx: RunContext, command: str) -> str:
        return str(await ctx.workspace.run(command, shell=True))

    async def write(ctx: RunContext, path: str, content: str) -> None:
        await ctx.workspace.write_text(path, content)

    async def edit(ctx: RunContext, path: str, old: str, new: str) -> None:
        await write(ctx, path, (await ctx.workspace.read_text(path)).replace(old, new))

    return Agent(FunctionModel(model), tools=[bash, write, edit])


async def test_an_agent_fixes_a_failing_test(census):
    shown = []
    async with SandplugWorkspace("local") as workspace:
        assert census() == []
        await make_agent(shown).run("Fix it.", workspace=workspace)
        assert census() == [workspace.ref.id]
    assert_fixed(shown)
    assert census() == []


async def test_a_ref_attaches_despite_options_that_only_creation_takes(census):
    settings = {"spec": "local?ttl=10m&env.WHO=me", "memory": "1g"}
    first = SandplugWorkspace(**settings)
    await first.working_dir()
    async with SandplugWorkspace(**settings, ref=first.ref) as second:
        assert (await second.run("echo $WHO", shell=True)).stdout == "me\n"
    assert census() == [first.ref.id]
    for _ in range(2):
        await first.destroy()
    assert census() == []


async def test_a_kept_workspace_can_be_entered_again(census):
    workspace = SandplugWorkspace("local", keep=True)
    async with workspace:
        await workspace.write_bytes("a", b"kept")
    async with workspace:
        assert await workspace.read_bytes("a") == b"kept"
    await workspace.destroy()
    assert census() == []


async def test_a_ref_cannot_lead_to_another_provider():
    with pytest.raises(ConfigError, match="belongs to"):
        SandplugWorkspace("local", ref=WorkspaceRef(provider="local", id="/"))
    for uri in ("host://abc", "local"):
        workspace = SandplugWorkspace("local", ref=WorkspaceRef(provider="sandplug", id=uri))
        with pytest.raises(ConfigError, match="sandbox of local"):
            await workspace.working_dir()


async def test_the_ref_survives_a_cancelled_create(census):
    workspace = SandplugWorkspace("local")
    with anyio.move_on_after(0.005):
        await workspace.run(["sleep", "60"])
    assert census() == [workspace.ref.id]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_timeout_keeps_the_output_so_far(anyio_backend):
    async with SandplugWorkspace("local") as workspace:
        with pytest.raises(WorkspaceTimeoutError) as raised:
            await workspace.run("echo begun; sleep 60", shell=True, timeout=2)
    assert raised.value.stdout == "begun\n"


async def test_the_working_directory_cannot_be_removed_by_any_way():
    async with SandplugWorkspace("local") as workspace:
        await workspace.run("touch kept; ln -s / up; ln -s /workspace here", shell=True)
        for path in ("/", "/workspace/", "/workspace/up/workspace", "/tmp/../workspace"):
            with pytest.raises(ValueError):
                await workspace.remove(path)
        await workspace.remove("/workspace/here")
        assert await workspace.exists("/workspace/kept")


async def test_realpath_needs_only_busybox(tmp_path):
    async with SandplugWorkspace("local", rootfs=make_busybox_root(tmp_path)) as workspace:
        await workspace.run(["ln", "-s", "/tmp/a b\n", "link"])
        assert await workspace.realpath("link/./x/../y") == "/tmp/a b\n/y"
        assert await workspace.realpath("/../..") == "/"
