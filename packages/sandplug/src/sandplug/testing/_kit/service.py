"""Rules for how a provider talks to its service, and for what it assumes of that."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pkgutil
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from ... import (
    AuthError,
    ProviderError,
    QuotaExceededError,
    SandboxGoneError,
    UnsupportedError,
    list_sandboxes,
    open_sandbox,
)
from ..._config.plugins import load_provider
from ..._config.spec import resolve
from ...provider import Request
from .._checks import ProviderChecks
from .rules import Rules
from .subject import Subject


def checks_class(provider_name: str) -> type[ProviderChecks]:
    name = load_provider(provider_name).checks
    found: type[ProviderChecks] = pkgutil.resolve_name(name) if name else ProviderChecks
    return found


def assumptions_of(checks: type[ProviderChecks]) -> list[str]:
    return [name.removeprefix("check_") for name in dir(checks) if name.startswith("check_")]


@contextlib.contextmanager
def broken_network() -> Iterator[list[socket.socket]]:
    """This thread's connections are reset as it uses them. Gives those that were."""
    thread, reset = threading.get_ident(), list[socket.socket]()

    def failing(method: Callable[..., Any]) -> Callable[..., Any]:
        def fail(sock: socket.socket, *arguments: Any) -> Any:
            is_network = sock.family in (socket.AF_INET, socket.AF_INET6)
            if threading.get_ident() != thread or not is_network:
                return method(sock, *arguments)
            reset.append(sock)
            with contextlib.suppress(OSError):  # Some clients ignore the error and await a reply.
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
            raise ConnectionResetError("the contract reset the connection")

        return fail

    with pytest.MonkeyPatch.context() as patch:
        for cls in (ssl.SSLSocket, socket.socket):
            for name in ("connect", "send", "sendall"):
                patch.setattr(cls, name, failing(getattr(cls, name)))
        yield reset


class _WithChecks(Rules):
    @pytest.fixture
    def checks(self, subject: Subject, cleanup: contextlib.ExitStack) -> ProviderChecks:
        spec, sandbox = subject.spec, subject.shared
        opener = functools.partial(subject.open, cleanup)
        return checks_class(sandbox.provider)(spec, sandbox, opener)


class ServiceRules(_WithChecks, area="service"):
    """Turn the service's errors into ours in one place, with translating and error_for_status."""

    def test_the_listing_goes_past_the_first_page(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """Provider.list must follow the service's pages to the last. Sessions and reap lose any
        sandbox that it leaves out."""
        subject.needs_provider()
        subject.needs("attach")
        made = {subject.shared.id}
        try:
            # Those of other rules count too, which saves making as many.
            while len(made | subject.listed().keys()) < self.listed_at_once:
                made.add(subject.open(cleanup).id)
        except QuotaExceededError:
            pytest.skip(f"the account's quota is below {self.listed_at_once} sandboxes")
        self.eventually(lambda: made <= subject.listed().keys(), "every sandbox is listed")

    def test_attach_itself_finds_out_that_a_sandbox_has_ended(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """Provider.attach must ask the service about the id, and raise SandboxGoneError."""
        subject.needs_provider()
        subject.needs("attach")
        ended = subject.open(cleanup)
        ended.destroy()
        self.assert_gone(subject, ended.id)
        provider = cleanup.enter_context(contextlib.closing(resolve(ended.uri, {}).provider))
        with pytest.raises(SandboxGoneError):
            provider.attach(ended.id).close()

    def test_refused_credentials_are_an_auth_error(
        self, subject: Subject, checks: ProviderChecks, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        """Raise AuthError for a 401 or 403, as error_for_status does, and never quote the key. If
        the settings were not wrong for this provider, override ProviderChecks.wrong_credentials."""
        settings = dict(checks.wrong_credentials())
        if not settings:
            pytest.skip("no option is a secret, and ProviderChecks.wrong_credentials names none")
        options = load_provider(subject.shared.provider).options_model.model_fields
        for name in settings.keys() - options.keys():
            monkeypatch.setenv(name, settings.pop(name))
        with pytest.raises(AuthError):
            open_sandbox(subject.spec, **subject.options(**settings)).destroy()
        if subject.declares("attach"):
            with pytest.raises(AuthError):
                list_sandboxes(subject.spec, **settings)

    def test_a_broken_connection_is_worth_another_try(self, subject: Subject) -> None:
        """Raise ProviderError(..., retryable=True) for your client's connection errors and
        timeouts, such as httpx.TransportError. The core then asks again."""
        subject.needs_provider()
        subject.needs("shell")
        connection = subject.shared._state.connection
        with broken_network() as reset:
            try:
                connection.run(Request(command="true", timeout=self.patience))
            except ProviderError as error:
                assert error.retryable, f"{error!r} is not retryable"
            except (ConnectionError, TimeoutError):
                pass
        if not reset:
            pytest.skip("the provider uses no network connection from the calling thread")


class AssumptionRules(_WithChecks, area="assumptions"):
    """The provider assumes something of its service that does not hold. Tell its authors, with
    the file that `sandplug check SPEC --report FILE` writes."""

    @pytest.fixture
    def assumptions(self, checks: ProviderChecks) -> list[str]:
        """`sandplug check` gives each a verdict of its own instead."""
        return assumptions_of(type(checks))

    def test_the_service_is_as_assumed(
        self, checks: ProviderChecks, assumptions: list[str], request: pytest.FixtureRequest
    ) -> None:
        skipped = []
        for name in assumptions:
            check = getattr(checks, f"check_{name}")
            try:
                note = check()
            except UnsupportedError as error:
                skipped.append(str(error))
                continue
            except Exception as error:
                error.add_note(f"In check_{name}. {inspect.getdoc(check) or ''}".strip())
                raise
            if note:
                request.node.user_properties.append(("note", str(note)))
        if len(skipped) == len(assumptions):
            pytest.skip("; ".join(skipped) or "the provider has no checks of its own")
