"""Rules for the common options, and for what a sandbox must not see."""

from __future__ import annotations

import contextlib
import http.server
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest

from ... import ConfigError, ProviderError, Sandbox, UnsupportedError, list_sandboxes, open_sandbox
from ..._config.plugins import load_provider
from ...provider import Options
from .rules import Rules, answers, first_program, quoted, sh
from .subject import GREETING, Subject

_SAMPLES: dict[str, Any] = {
    "image": "debian",
    "labels": {"a": "b"},
    "cpu": 1,
    "memory": "2GiB",
    "gpu": "T4",
    "network": False,
    "ports": [8000],
    "snapshot": "any",
    "ttl": 300,
    "idle_timeout": 300,
    "user": "nobody",
    "volumes": {"/data": "any"},
}
_FETCH = {
    "curl": "curl -sS -m 3 -o /dev/null {}",
    "python3": "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1], timeout=3)' {}",
    "wget": "timeout 5 wget -q -O /dev/null {}",
}


class _Greeter(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        """Nothing is logged."""


@contextlib.contextmanager
def loopback_server() -> Iterator[str]:
    with http.server.HTTPServer(("127.0.0.1", 0), _Greeter) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def reaches(sb: Sandbox, url: str) -> bool:
    return not sb.execute(_FETCH[first_program(sb, *_FETCH)].format(quoted(url))).exit_code


class OptionRules(Rules, area="options"):
    """Capabilities.options must name exactly the common options that Provider.create passes to
    the service. Refuse a value that cannot be honoured with a ConfigError; never ignore it."""

    @pytest.fixture
    def outside_url(self) -> Iterator[str]:
        """`reachable_url`, or else a server of ours, which only sandboxes on this machine see."""
        if self.reachable_url:
            yield self.reachable_url
            return
        with loopback_server() as url:
            yield url

    def test_a_misspelt_option_is_refused_with_the_nearest_name(self, subject: Subject) -> None:
        with pytest.raises(ConfigError, match="workdir"):
            open_sandbox(subject.spec, workdri="/tmp")

    def test_an_undeclared_option_is_refused(self, subject: Subject) -> None:
        spec = subject.spec
        model = load_provider(subject.shared.provider).options_model
        undeclared = {
            key: value
            for key, value in _SAMPLES.items()
            if model.is_common(key) and not subject.declares(key)
        }
        if not subject.declares("allow_list"):
            undeclared["network"] = ["example.com"]
        for name, value in {**undeclared, "no_such_option": 1}.items():
            with pytest.raises(ConfigError, match=name):
                open_sandbox(spec, **{name: value}).destroy()

    def test_env_reaches_every_command_below_its_own(self, subject: Subject, sb: Sandbox) -> None:
        subject.needs_provider()
        show = 'printf %s "$CONTRACT_GREETING"'
        assert sh(sb, show) == "".join(sb.spawn(show).stream()) == GREETING
        assert sb.execute(show, env={"CONTRACT_GREETING": "own"}).output == "own"

    def test_the_timeout_option_serves_calls_that_pass_none(self, subject: Subject) -> None:
        subject.needs("shell", "attach")
        with open_sandbox(subject.shared.uri, timeout=0.5) as hasty, self.promptly():
            assert hasty.execute(self.long_sleep).timed_out

    def test_labels_show_in_the_listing_and_narrow_it(self, subject: Subject) -> None:
        """Send Launch.labels when creating, and return them from Provider.list."""
        subject.needs("labels", "attach")
        assert self.assert_listed(subject, subject.shared.id).labels["contract"] == subject.run_id
        narrowed = list_sandboxes(subject.spec, labels={"contract": subject.run_id})
        assert [info.id for info in narrowed] == [subject.shared.id]

    def test_cpu_and_memory_are_used_to_create_the_sandbox(
        self, subject: Subject, cleanup: contextlib.ExitStack, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        """Provider.create never read an option that it declares. Services round sizes up and may
        let a sandbox exceed them, so the rule cannot measure them from inside."""
        sizes = subject.honoured(cpu=_SAMPLES["cpu"], memory=_SAMPLES["memory"])
        if not sizes:
            subject.needs("cpu")
        read = set[str]()

        def note(options: Options, name: str) -> Any:
            read.update(sizes if name in ("model_dump", "model_dump_json") else [name])
            return object.__getattribute__(options, name)

        monkeypatch.setattr(Options, "__getattribute__", note, raising=False)
        try:
            assert answers(subject.open(cleanup, **sizes))
        except UnsupportedError as refusal:  # The machine cannot, and says so.
            pytest.skip(str(refusal))
        assert sizes.keys() <= read

    def test_an_image_that_cannot_exist_is_refused(self, subject: Subject) -> None:
        self._assert_refused(subject, image="No-Such-Image!")

    def test_a_gpu_that_cannot_exist_is_refused(self, subject: Subject) -> None:
        self._assert_refused(subject, gpu="no-such-gpu")

    def test_network_off_reaches_nothing_outside(
        self, subject: Subject, cleanup: contextlib.ExitStack, outside_url: str
    ) -> None:
        subject.needs("network", "shell")
        self._assert_within_reach(subject, outside_url)
        assert not reaches(subject.open(cleanup, network=False), outside_url)

    def test_a_list_of_hosts_shuts_out_all_others(
        self, subject: Subject, cleanup: contextlib.ExitStack, outside_url: str
    ) -> None:
        subject.needs("allow_list", "shell")
        self._assert_within_reach(subject, outside_url)
        try:
            narrow = subject.open(cleanup, network=["allowed.example"])
        except ConfigError:  # Some services take only address ranges.
            narrow = subject.open(cleanup, network=["192.0.2.0/24"])
        assert not reaches(narrow, outside_url)
        if self.reachable_url:
            allowed = [urlsplit(outside_url).hostname]
            assert reaches(subject.open(cleanup, network=allowed), outside_url)

    def _assert_within_reach(self, subject: Subject, url: str) -> None:
        """A refusal proves nothing unless a sandbox with an open network gets through."""
        with contextlib.ExitStack() as stack:
            try:
                is_reached = reaches(subject.open(stack, network=True), url)
            except ConfigError as refusal:  # This kind of sandbox never has a network.
                pytest.skip(str(refusal))
        if not (is_reached or self.reachable_url):
            pytest.skip("the sandbox cannot reach this machine: give a reachable URL")
        assert is_reached, "a sandbox with network=on cannot fetch the reachable URL"

    def _assert_refused(self, subject: Subject, **option: Any) -> None:
        subject.needs(*option)
        listing = subject.owned if subject.declares("attach") else set[str]
        before = subject.so_far()
        with pytest.raises((ConfigError, ProviderError)):
            open_sandbox(subject.spec, **subject.options(**option)).destroy()
        self.eventually(lambda: listing() <= before, "no sandbox is left behind")


class PrivacyRules(Rules, area="privacy"):
    """Start the sandbox, and each command, with a fixed set of variables: never with os.environ.
    Give secret options the type SecretStr, and keep them out of Connection.id and location."""

    def test_no_variable_of_the_caller_enters_the_sandbox(
        self, subject: Subject, sb: Sandbox
    ) -> None:
        leaked = _secrets_in(sh(sb, "env") + "".join(sb.spawn("env").stream()))
        assert leaked == []

    def test_no_secret_shows_in_the_uri_or_repr(self, subject: Subject) -> None:
        subject.needs_provider()
        shown = f"{subject.shared.uri} {subject.shared!r}"
        leaked = _secrets_in(shown)
        assert leaked == []
        assert "CONTRACT_GREETING" not in shown

    def test_an_isolated_sandbox_sees_no_file_of_the_caller(
        self, subject: Subject, sb: Sandbox, tmp_path: Path
    ) -> None:
        """If commands run on the caller's machine, Capabilities.isolated must be false."""
        subject.needs("isolated")
        (tmp_path / "private").write_text(subject.run_id)
        assert sb.execute(f"cat {quoted(str(tmp_path / 'private'))}").exit_code == 1


def _secrets_in(text: str) -> list[str]:
    """Names alone, so that a failure prints no secret."""
    return [
        name
        for name, value in os.environ.items()
        if re.search("SECRET|TOKEN|API_KEY|PASSWORD", name) and len(value) >= 12 and value in text
    ]
