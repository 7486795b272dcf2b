"""Options, names and credentials."""

import subprocess
import sys
import threading

import anyio
import google.auth
import pytest
from google.auth.exceptions import DefaultCredentialsError, RefreshError
from google.oauth2.credentials import Credentials

from sandplug import AuthError, ConfigError, create_sandbox, list_sandboxes, open_sandbox
from sandplug_vertex import list_resources, sandplug_providers
from sandplug_vertex._account import find_account

(Vertex,) = sandplug_providers()
ENGINE = "projects/p/locations/us-east4/reasoningEngines/1"
TOKEN = "SANDPLUG_VERTEX_EMULATOR_TOKEN"


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        ("?kind=vm", "kind"),
        ("?image=python:3.12", "kind=container"),
        ("?kind=container", "needs an image"),
        ("?ports=80", "kind=container"),
        ("?language=javascript", "kind=code"),
        ("?labels.a=b", "labels"),
        ("?gpu=T4", "gpu"),
        ("?network=example.com", "list of hosts"),
        ("?kind=code&network=on", "no network"),
        ("?kind=code&cpu=8", "at most cpu=4"),
        ("?kind=code&ttl=15d", "14d"),
        ("?kind=code&warm_pool=1", "warm_pool"),
        ("?kind=code&language=javascript&env.A=1", "no env"),
        ("?kind=browser&workdir=/a", "no workdir"),
        ("?location=global", "a region"),
        ("?location=example.com/", "a region"),
        ("?project=a/b", "project"),
        ("?engine=a/b", "full name"),
        (f"?engine={ENGINE}&location=us-west1", "in us-east4"),
        ("?snapshot=latest", "sandboxEnvironmentSnapshots/ID"),
        (f"?snapshot={ENGINE}/sandboxEnvironmentSnapshots/7&cpu=2", "fixes cpu"),
        ("?credentials=key.json", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("?service_account=a/b", "email"),
        ("?psc_endpoint=http://host", "no scheme"),
        ("?start_timeout=0", "start_timeout"),
        ("://mine", "sandboxEnvironments/ID"),
        (f"://{ENGINE}", "names no sandbox"),
        (f"://{ENGINE}/sandboxEnvironments/..", "names no sandbox"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_request(tuned, rest, complaint):
    with pytest.raises(ConfigError, match=complaint):
        open_sandbox(f"vertex{rest}")
    assert not tuned.faults.count("^(POST|DELETE)")


def test_housekeeping_checks_its_options_too(emulator):
    with pytest.raises(ConfigError, match="regoin"):
        list_resources(regoin="us-east4")


def test_the_region_comes_from_the_name_the_option_or_the_environment(emulator, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west4")
    with create_sandbox("vertex", access_token=emulator.token) as sb:
        assert "/locations/europe-west4/" in sb.id
        assert sb.uri == f"vertex://{sb.id}"
        assert list_sandboxes("vertex?location=US-East4") == []
        monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "global")
        assert list_sandboxes("vertex") == []
        assert "/us-central1/" in emulator.faults.requests[-1]
        monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
        with create_sandbox(sb.uri) as again:
            assert again.execute("echo hi").output == "hi\n"
        with pytest.raises(ConfigError, match="GOOGLE_CLOUD_PROJECT"):
            open_sandbox("vertex")


def test_a_project_that_is_not_yours_is_named(tuned):
    tuned.behaviour.forbidden_projects.add("other")
    with pytest.raises(AuthError, match="project other"):
        open_sandbox("vertex?project=other")


class Refreshing(Credentials):
    def __init__(self, grant):
        super().__init__(None)
        self.grant = grant

    def refresh(self, request):
        if not self.grant:
            raise RefreshError("invalid_grant")
        self.token = self.grant


def test_given_credentials_are_refreshed_and_used(emulator, monkeypatch):
    real = Refreshing("for Google only")
    assert list_sandboxes("vertex", credentials=real) == []
    assert real.token is None, "under the emulator, its own token takes their place"
    monkeypatch.delenv(TOKEN)
    assert list_sandboxes("vertex", credentials=Refreshing(emulator.token)) == []
    with pytest.raises(AuthError, match="the option credentials"):
        list_sandboxes("vertex", credentials=Refreshing(None))


def test_default_credentials_bring_their_project(emulator, monkeypatch):
    """With no emulator in the way, so nothing here may build a client."""

    def none(scopes):
        raise DefaultCredentialsError("none")

    for name in ("SANDPLUG_VERTEX_EMULATOR_URL", "GOOGLE_CLOUD_PROJECT"):
        monkeypatch.delenv(name)
    default = Credentials("fake")
    monkeypatch.setattr(google.auth, "default", lambda scopes: (default, "theirs"))
    account = find_account(Vertex.options_model(), None)
    assert (account.credentials, account.project) == (default, "theirs")
    monkeypatch.setattr(google.auth, "default", none)
    with pytest.raises(AuthError, match="gcloud auth application-default login"):
        find_account(Vertex.options_model(), None)


def test_the_sdk_is_loaded_off_the_event_loop(emulator, monkeypatch):
    threads = []

    def watch(*arguments):
        threads.append(threading.current_thread())
        return find_account(*arguments)

    async def main():
        async with create_sandbox("vertex") as sb, create_sandbox(sb.uri):
            pass

    monkeypatch.setattr("sandplug_vertex._service.find_account", watch)
    anyio.run(main)
    assert len(threads) == 2 and threading.current_thread() not in threads


def test_the_doctor_looks_for_a_credentials_file(tuned, monkeypatch, tmp_path):
    def problems():
        return [text for works, text in Vertex(Vertex.options_model()).diagnose() if not works]

    assert not problems()
    monkeypatch.delenv("SANDPLUG_VERTEX_EMULATOR_URL")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    assert "key.json" in problems()[0]
    (tmp_path / "key.json").touch()
    assert not problems()
    assert not tuned.faults.requests


def test_an_emulated_program_starts_without_the_sdk_and_without_default_credentials():
    program = """
import os, sys, sandplug_vertex
assert os.environ["SANDPLUG_SANDBOX"] == "vertex"
assert not {"agentplatform", "google.auth", "httpx"} & set(sys.modules)
# google.auth stops at a file that is named and missing.
assert not os.path.exists(os.environ["GOOGLE_APPLICATION_CREDENTIALS"])
"""
    emulate = [sys.executable, "-m", "sandplug", "emulate", "vertex", "--"]
    subprocess.run([*emulate, sys.executable, "-c", program], check=True)
