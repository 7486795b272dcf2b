"""Rules for hidden variables, refused hosts, and the network of a fork."""

from __future__ import annotations

import contextlib

import pytest

from ... import ConfigError, UnsupportedError, open_sandbox
from .options import reaches
from .rules import Rules, sh
from .storage import can_fork
from .subject import Subject


class NetworkRules(Rules, area="network"):
    """Look at what Provider.create does with the options network and hidden_env."""

    def test_a_hidden_variable_has_a_stand_in_and_its_value_stays_outside(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """Give Options.hidden_values to the service's proxy only, and the sandbox another value."""
        subject.needs("hidden_env", "shell")
        sandbox = subject.open(cleanup, hidden_env={"CONTRACT_SECRET": "api.example.com"})
        seen = sh(sandbox, "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; :")
        # Compared outside the assertion, which would print what it is given.
        is_visible = subject.secret in seen + sandbox.uri
        assert not is_visible, "the hidden value is in the sandbox or its uri"
        assert sh(sandbox, 'printf %s "$CONTRACT_SECRET"'), "the variable has no stand-in"

    def test_a_hidden_variable_that_cannot_be_honoured_is_refused(
        self, subject: Subject, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        """Options.hidden_values refuses an unset one. Call it before anything is created."""
        monkeypatch.delenv("CONTRACT_UNSET", raising=False)
        name = "CONTRACT_UNSET" if subject.declares("hidden_env") else "CONTRACT_SECRET"
        with pytest.raises(ConfigError, match="hidden_env"):
            open_sandbox(
                subject.spec, **subject.options(hidden_env={name: "api.example.com"})
            ).destroy()

    def test_a_refused_host_is_listed_once_as_the_entry_that_would_allow_it(
        self, subject: Subject, cleanup: contextlib.ExitStack
    ) -> None:
        """Look at SupportsDeniedHosts.denied_hosts."""
        subject.needs("shell")
        if not subject.shared._state.abilities.denials:
            with pytest.raises(UnsupportedError):
                subject.shared.denied_hosts()
            return
        subject.needs("allow_list")
        sandbox = subject.open(cleanup, network=["allowed.example"])
        for host in ("refused.example", "allowed.example:8080", "refused.example"):
            assert not reaches(sandbox, f"http://{host}/")
        assert sandbox.denied_hosts() == ["refused.example", "allowed.example:8080"]

    def test_a_fork_reaches_no_more_than_its_parent(
        self, subject: Subject, cleanup: contextlib.ExitStack, outside_url: str
    ) -> None:
        """SupportsRecordedOptions.recorded_options must give the list that the parent has."""
        subject.needs("allow_list", "attach", "shell")
        if not can_fork(subject):
            subject.needs("snapshot")
        if not reaches(subject.open(cleanup, network=True), outside_url):
            pytest.skip("a refusal proves nothing, as an open network does not get through either")
        try:
            parent = subject.open(cleanup, network=["allowed.example"])
        except ConfigError:  # Some services take only address ranges.
            parent = subject.open(cleanup, network=["192.0.2.0/24"])
        with open_sandbox(parent.uri) as attached, attached.fork() as fork:
            assert not reaches(fork, outside_url), "the fork reaches a host that is not listed"
