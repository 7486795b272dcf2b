"""Rules for creating, finding and destroying sandboxes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import pytest

from ... import (
    ConfigError,
    Sandbox,
    SandboxGoneError,
    SetupError,
    create_sandbox,
    open_sandbox,
)
from ..._config.plugins import load_provider
from ...provider import Connection, Launch, Provider, Reply, Request
from .rules import Rules, answers, on_each_loop, quoted, sh
from .subject import GREETING, Subject

_SETUP = """\ufeff# Saved on Windows.\r
echo "$HOME" $$ '${CONTRACT_VALUE}' >literal\r
printf %s "${CONTRACT_VALUE}" >value\r
echo "${HOME}" >home; echo x >>runs; env >variables\r
"""


class LifecycleRules(Rules, area="lifecycle"):
    """Look at Provider.create, attach and list, and at Connection.destroy. A sandbox that has
    ended must leave the listing, and make attach and run raise SandboxGoneError."""

    @pytest.fixture(scope="class")
    @classmethod
    def ended(cls, subject: Subject) -> Iterator[Sandbox]:
        """A closed handle on a sandbox whose block has been left."""
        with create_sandbox(subject.spec, **subject.options()) as sandbox:
            assert answers(sandbox)
        yield sandbox

    @pytest.fixture
    def attached(self, subject: Subject) -> Iterator[Sandbox]:
        subject.needs("attach")
        with create_sandbox(subject.shared.uri) as sandbox:
            yield sandbox

    def test_each_sandbox_is_new_and_has_its_own_id(self, subject: Subject, ended: Sandbox) -> None:
        assert ended.is_new and ended.id != subject.shared.id
        assert ended.uri.startswith(f"{ended.provider}://")

    def test_leaving_the_block_destroys_the_sandbox(self, subject: Subject, ended: Sandbox) -> None:
        subject.needs("attach")
        self.assert_gone(subject, ended.id)

    def test_a_destroyed_sandbox_cannot_be_attached(self, subject: Subject, ended: Sandbox) -> None:
        subject.needs("attach")
        self.assert_gone(subject, ended.id)
        with pytest.raises(SandboxGoneError):
            open_sandbox(ended.uri).close()

    def test_a_closed_handle_raises_and_may_be_closed_again(self, ended: Sandbox) -> None:
        ended.close()
        ended.destroy()
        with pytest.raises(SandboxGoneError):
            ended.execute("true")

    def test_a_sandbox_that_dies_under_its_handle_is_reported_gone(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """Destroy must end the sandbox and be safe to repeat. After it, Connection.run must raise
        SandboxGoneError."""
        sandbox = subject.open(cleanup)
        sandbox._state.connection.destroy()
        self.eventually(lambda: is_gone(sandbox), "calls raise SandboxGoneError")
        searches = (sandbox.ls, sandbox.glob, sandbox.grep) if sandbox.capabilities.shell else ()
        for attempt in searches:
            with pytest.raises(SandboxGoneError):
                attempt(".")
        sandbox.close()

    def test_an_error_or_ctrl_c_in_the_block_destroys_the_sandbox(self, subject: Subject) -> None:
        subject.needs("attach")
        context = create_sandbox(subject.spec, **subject.options())
        with pytest.raises(KeyboardInterrupt), context as sandbox:
            raise KeyboardInterrupt
        self.assert_gone(subject, sandbox.id)

    @on_each_loop
    async def test_cancelling_an_async_block_destroys_the_sandbox(
        self, subject: Subject, event_loop_name: str
    ) -> None:
        subject.needs("attach")
        with anyio.CancelScope() as scope:
            async with create_sandbox(subject.spec, **subject.options()) as sandbox:
                scope.cancel()
                await anyio.sleep_forever()
        await anyio.to_thread.run_sync(self.assert_gone, subject, sandbox.id)

    def test_a_create_whose_reply_is_lost_makes_one_sandbox(
        self, subject: Subject, cleanup: contextlib.ExitStack, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        """Store Launch.mark in the request that creates the sandbox, and return it from list."""
        subject.needs("attach")
        provider_class = load_provider(subject.shared.provider)
        create, made = provider_class.create, list[Connection]()

        def lose_first_reply(provider: Provider[Any], launch: Launch) -> Connection:
            made.append(create(provider, launch))
            if len(made) > 1:
                return made[-1]
            cleanup.callback(made[0].close)
            cleanup.callback(_destroy_quietly, made[0])
            raise ConnectionError("the contract lost the reply")

        monkeypatch.setattr(provider_class, "create", lose_first_reply)
        sandbox = subject.open(cleanup)
        assert answers(sandbox)
        assert [connection.id for connection in made] == [sandbox.id] * len(made)

    def test_a_new_sandbox_may_be_not_found_before_it_is_ready(
        self, subject: Subject, cleanup: contextlib.ExitStack, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        """The core asks a new sandbox again. Provider.create must not destroy it meanwhile."""
        subject.needs_provider()
        subject.needs("shell")
        connection_class = type(subject.shared._state.connection)
        if subject.shared._state.abilities.settings:
            pytest.skip("the provider declares that it readies sandboxes itself")
        run, asked, older = connection_class.run, list[str](), subject.so_far()

        def not_found_twice(connection: Connection, request: Request) -> Reply:
            if connection.id in older:  # A provider may call on those in the background.
                return run(connection, request)
            asked.append(connection.id)
            if len(asked) <= 2:
                raise SandboxGoneError("404, from the contract")
            return run(connection, request)

        monkeypatch.setattr(connection_class, "run", not_found_twice)
        sandbox = subject.open(cleanup)
        assert answers(sandbox) and set(asked) == {sandbox.id}

    def test_the_listing_shows_a_sandbox_with_its_mark_and_age(self, subject: Subject) -> None:
        """Provider.list must give Launch.mark back, and times in seconds since the epoch."""
        subject.needs("attach")
        info = self.assert_listed(subject, subject.shared.id)
        assert info.state == "running" and info.id in subject.owned()
        assert info.created is None or abs(time.time() - info.created) < 3000

    def test_the_uri_attaches_to_the_same_files(self, sb: Sandbox, attached: Sandbox) -> None:
        sb.write("note", "shared")
        assert (attached.id, attached.is_new) == (sb.id, False)
        assert attached.read(f"{sb.workdir}/note").text == "shared"

    def test_leaving_an_attached_block_only_disconnects(
        self, subject: Subject, attached: Sandbox
    ) -> None:
        """Connection.close and Provider.close must free clients, and leave the sandbox alone."""
        assert answers(attached)
        attached.close()
        assert answers(subject.shared)

    def test_attaching_restores_the_variables(self, subject: Subject, attached: Sandbox) -> None:
        subject.needs("shell")
        subject.needs_provider()
        assert sh(attached, 'printf %s "$CONTRACT_GREETING"') == GREETING

    def test_attaching_refuses_options_that_need_a_new_sandbox(self, subject: Subject) -> None:
        subject.needs("attach")
        with pytest.raises(ConfigError, match="ttl"):
            open_sandbox(subject.shared.uri, ttl=60)

    def test_a_kept_sandbox_lives_until_any_handle_destroys_it(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """With Launch.keep, the sandbox must outlive the connection that created it."""
        subject.needs("attach")
        kept = subject.open(cleanup, keep=True)
        kept.close()
        with create_sandbox(kept.uri) as again:
            assert answers(again)
            assert not kept.capabilities.shell or again.workdir == kept.workdir
            again.destroy()
        self.assert_gone(subject, kept.id)


class SetupRules(Rules, area="setup"):
    """The core runs the script, and keeps `workdir` and `env`, through Connection.run. If you
    implement SupportsSettings, keeping them is your task."""

    @pytest.fixture(scope="class")
    @classmethod
    def prepared(
        cls, subject: Subject, tmp_path_factory: pytest.TempPathFactory
    ) -> Iterator[Sandbox]:
        """A sandbox with a `workdir` of its own, in which a setup script has run."""
        script = tmp_path_factory.mktemp("setup") / "setup.sh"
        script.write_bytes(_SETUP.encode())
        workdir = f"{subject.in_new_folder().workdir}/new é/it's"
        with contextlib.ExitStack() as stack:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("CONTRACT_VALUE", GREETING + "$(touch injected)")
                sandbox = subject.open(stack, workdir=workdir, setup_script_path=script)
            yield sandbox

    def test_workdir_is_made_and_commands_start_there(self, prepared: Sandbox) -> None:
        assert prepared.workdir.endswith("/new é/it's")
        assert sh(prepared, "pwd") == f"{prepared.workdir}\n"

    def test_a_setup_script_with_a_bom_and_crlf_runs_once(self, prepared: Sandbox) -> None:
        assert sh(prepared, "cat runs") == "x\n"

    def test_a_setup_script_keeps_the_meaning_of_the_shell(self, prepared: Sandbox) -> None:
        literal, home = sh(prepared, 'cat literal; echo "$HOME"').splitlines()
        pid, quoted_text = literal.removeprefix(home).split()
        assert pid.isdigit() and quoted_text == "${CONTRACT_VALUE}"

    def test_a_variable_that_the_script_names_arrives_as_data(self, prepared: Sandbox) -> None:
        assert sh(prepared, "cat value; [ ! -e injected ]") == GREETING + "$(touch injected)"

    def test_the_home_of_the_sandbox_wins_over_the_callers(self, prepared: Sandbox) -> None:
        in_script, in_command = sh(prepared, 'cat home; echo "${HOME-unset}"').splitlines()
        assert in_command in (in_script, "unset")

    def test_no_other_variable_reaches_the_script_or_outlasts_it(self, prepared: Sandbox) -> None:
        assert sh(prepared, 'grep -c CONTRACT_SECRET variables; echo "$CONTRACT_VALUE"') == "0\n\n"

    def test_attaching_restores_workdir_and_runs_no_setup(
        self, subject: Subject, prepared: Sandbox
    ) -> None:
        subject.needs("attach")
        with create_sandbox(prepared.uri) as again:
            assert (again.workdir, sh(again, "cat runs")) == (prepared.workdir, "x\n")

    def test_isolated_sandboxes_share_no_files(
        self, subject: Subject, sb: Sandbox, prepared: Sandbox
    ) -> None:
        """Each create must make a machine of its own, or Capabilities.isolated must be false."""
        subject.needs("isolated")
        sb.write("private", "")
        assert prepared.execute(f"[ -e {quoted(sb.workdir)}/private ]").exit_code == 1

    def test_a_failed_setup_raises_and_leaves_no_sandbox(
        self, subject: Subject, tmp_path: Path
    ) -> None:
        """Look at Connection.destroy, and at whether Provider.list drops what has ended."""
        subject.needs("shell", "attach")
        before = subject.so_far()
        (script := tmp_path / "setup.sh").write_bytes(b"echo why >&2\nexit 4\n")
        with pytest.raises(SetupError, match="why") as caught:
            open_sandbox(subject.spec, **subject.options(setup_script_path=script))
        assert (caught.value.output, caught.value.exit_code) == ("why\n", 4)
        self.eventually(lambda: subject.owned() <= before, "the sandbox is destroyed")


def is_gone(sandbox: Sandbox) -> bool:
    try:
        answers(sandbox)
    except SandboxGoneError:
        return True
    return False


def _destroy_quietly(connection: Connection) -> None:
    """In case the provider's listing never showed it. Its client may be closed by now."""
    with contextlib.suppress(Exception):
        connection.destroy()
