"""Which abilities the core finds on a provider's connection, and what it makes of them."""

import threading

import anyio
import pytest

from sandplug import Capabilities, ConfigError, create_sandbox, open_sandbox
from sandplug._config import spec
from sandplug._provider.declarations import Abilities
from sandplug.provider import Connection, Options, Provider, Reply, SupportsAsyncio


@pytest.fixture
def using(local, monkeypatch):
    """Registers the provider `bare`, whose sandbox is `local`, with a connection of these bases."""

    def register(*bases, options=Options, honoured=()):
        class Plain(*bases, Connection):
            id, workdir = "only", local.workdir

            def run(self, request):
                return Reply(local.run(request.argv).stdout)

            def destroy(self):
                pass

        class Bare(Provider):
            name, options_model = "bare", options
            capabilities = Capabilities(options=frozenset(honoured))

            def create(self, launch):
                return Plain()

            attach = create

            def list(self, labels):
                return []

        monkeypatch.setattr(spec, "load_provider", lambda name: Bare)
        return Plain

    return register


class OwnAttributes:
    def __init__(self):
        self.env = {"FOR_THE_SDK": "secret"}

    def prepare(self) -> None:
        raise AssertionError("the provider's own method was called")

    def put_file(self, path):
        raise AssertionError("the provider's own method was called")

    get_file = put_file


@pytest.mark.parametrize("env", [{}, {"GIVEN": "1"}])
def test_a_connections_own_attributes_change_nothing(using, env):
    assert not Abilities.of(using(OwnAttributes)()).transfer
    with create_sandbox("bare", env=env) as made, open_sandbox(made.uri) as attached:
        for sandbox in (made, attached):
            assert sandbox.execute("echo $GIVEN$FOR_THE_SDK").output == f"{env.get('GIVEN', '')}\n"


def test_a_workdir_that_is_learnt_in_prepare_holds_for_a_later_handle(using):
    class Learning:
        def prepare(self):
            self.workdir = "/usr"

    using(Learning)
    with create_sandbox("bare") as made, open_sandbox(made.uri) as attached:
        assert made.execute("pwd").output == attached.execute("pwd").output == "/usr\n"


def test_a_provider_that_only_defines_the_methods_keeps_its_abilities(using):
    class Undeclared:
        def prepare(self):
            return Capabilities(pause=True)

        def put_file(self, path, data): ...

        def get_file(self, path, limit): ...

    assert Abilities.of(using(Undeclared)()).transfer
    with create_sandbox("bare") as sandbox:
        assert sandbox.capabilities.pause


@pytest.mark.parametrize(("loop", "native"), [("asyncio", True), ("trio", False)])
def test_an_async_run_that_needs_asyncio_is_used_only_there(using, loop, native):
    threads = []

    class OnAsyncio(SupportsAsyncio):
        async def arun(self, request):
            threads.append(threading.current_thread())
            return self.run(request)

    using(OnAsyncio)
    with create_sandbox("bare") as sandbox:
        assert anyio.run(sandbox.aexecute, "echo hi", backend=loop).output == "hi\n"
    assert threads == ([threading.current_thread()] if native else [])


def test_a_providers_own_option_keeps_its_meaning_beside_a_new_common_one(using):
    class Own(Options):
        user: str | None = None
        volumes: int = 0

    using(options=Own)
    with create_sandbox("bare?user=Jo Smith&volumes=2") as sandbox:
        assert sandbox.execute("true").exit_code == 0
    using()
    with pytest.raises(ConfigError, match="cannot honour user"):
        open_sandbox("bare?user=app")


def test_a_list_of_hosts_is_refused_where_the_network_is_all_or_nothing(using):
    using(honoured={"network"})
    with pytest.raises(ConfigError, match="no list of hosts"):
        open_sandbox("bare?network=example.com")


def test_a_user_that_was_asked_for_is_checked(using):
    using(honoured={"user"})
    with pytest.raises(ConfigError, match="no user no-such-user"):
        open_sandbox("bare?user=no-such-user")


def test_a_path_that_names_itself_gets_a_warning(local):
    with pytest.warns(UserWarning, match="not expanded"):
        assert local.execute("echo $PATH", env={"PATH": "/a:$PATH"}).output == "/a:$PATH\n"
    with pytest.warns(UserWarning, match="export PATH="):
        open_sandbox("local?env.PATH=/a:$PATH").close()


def test_a_setup_script_runs_while_its_temporary_folder_is_yet_to_be_made(tmp_path):
    (tmp_path / "setup.sh").write_text('mkdir "$TMPDIR"')
    with create_sandbox("local?env.TMPDIR=/tmp/new", setup_script_path=tmp_path / "setup.sh") as sb:
        assert sb.stat("/tmp/new").is_dir
