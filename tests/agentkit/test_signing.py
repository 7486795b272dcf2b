"""Signatures, keys and the choice of service."""

import json
import logging

import pytest

from sandplug import AuthError, ConfigError, create_sandbox, list_sandboxes, open_sandbox
from sandplug_agentkit._credentials import KeyChain, Keys
from sandplug_agentkit._options import AgentKitOptions, Service
from sandplug_agentkit._provider import AgentKitProvider
from sandplug_agentkit._signing import signed_headers

VECTOR_TIME = 1767323045  # 2026-01-02 03:04:05 UTC


@pytest.fixture
def bare(emulator, monkeypatch):
    """No variable of AgentKit's. Nothing may send a request then."""
    for name in emulator.variables().keys() - {"SANDPLUG_AGENTKIT_ROLE_FILE"}:
        monkeypatch.delenv(name)


@pytest.fixture
def keyless(cloud, monkeypatch):
    monkeypatch.delenv("VOLCENGINE_ACCESS_KEY")
    monkeypatch.delenv("VOLCENGINE_SECRET_KEY")


def write_role(path, name):
    role = {"access_key_id": name, "secret_access_key": f"{name}-secret", "session_token": "sts"}
    path.write_text(json.dumps(role))


@pytest.mark.parametrize(
    ("token", "signature"),
    [
        ("", "09637935ee44e5d7eb67e7eed1b856e79f107deb6a6d5a17af1c05b933eb6c29"),
        ("fake-token", "5257aa86c5d814a8b1508dd4bd69f4bd73dfcef67d9e31ba89eae23e3c71aa75"),
    ],
)
def test_the_test_vectors(bare, token, signature):
    headers = signed_headers(
        Service.resolve(AgentKitOptions()),
        Keys("test", "ak", "sk-fake", token),
        {"Version": "2025-10-30", "Action": "GetTool"},
        b'{"ToolId":"t-1"}',
        VECTOR_TIME,
    )
    assert headers["authorization"].endswith(f"Signature={signature}")


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({}, {}, ("cn-beijing", "open.volcengineapi.com", "https", "agentkit")),
        (
            {"CLOUD_PROVIDER": " BytePlus "},
            {},
            ("ap-southeast-1", "agentkit.ap-southeast-1.byteplusapi.com", "https", "agentkit"),
        ),
        (
            {
                "AGENTKIT_TOOL_REGION": "cn-shanghai",
                "VOLCENGINE_REGION": "loses",
                "AGENTKIT_TOOL_HOST": "localhost:1",
                "AGENTKIT_TOOL_SCHEME": "HTTP",
                "AGENTKIT_TOOL_SERVICE_CODE": "agentkit_stg",
            },
            {},
            ("cn-shanghai", "localhost:1", "http", "agentkit_stg"),
        ),
        (
            {"CLOUD_PROVIDER": "byteplus", "AGENTKIT_TOOL_REGION": "loses"},
            {"cloud": "Volcengine", "region": "cn-shanghai"},
            ("cn-shanghai", "open.volcengineapi.com", "https", "agentkit"),
        ),
    ],
)
def test_the_service_follows_options_then_variables(
    bare, monkeypatch, variables, options, expected
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    service = Service.resolve(AgentKitOptions(**options))
    assert (service.region, service.host, service.scheme, service.code) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CLOUD_PROVIDER", "aws"),
        ("AGENTKIT_TOOL_HOST", "http://x/"),
        ("AGENTKIT_TOOL_REGION", "a/b"),
    ],
)
def test_a_bad_variable_is_named(bare, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=name):
        Service.resolve(AgentKitOptions())


def test_keys_come_from_arguments_function_environment_and_role(bare, monkeypatch, tmp_path):
    def found(cloud="volcengine", **options):
        return KeyChain(AgentKitOptions(role_file=tmp_path / "role", **options), cloud).find()

    write_role(tmp_path / "role", "role")
    assert (found().access_key, found().token) == ("role", "sts")
    for prefix in ("VOLCENGINE", "BYTEPLUS"):
        monkeypatch.setenv(f"{prefix}_ACCESS_KEY", prefix)
        monkeypatch.setenv(f"{prefix}_SECRET_KEY", "secret\n")
        assert found("byteplus").access_key == prefix
    assert (found().access_key, found().secret_key, found().token) == ("VOLCENGINE", "secret", "")
    assert found(credentials=lambda: None).access_key == "VOLCENGINE"
    assert found(credentials=lambda: ("called", "s")).access_key == "called"
    assert found(credentials=lambda: 1 / 0, access_key="own", secret_key="s").access_key == "own"


@pytest.mark.parametrize("returned", ["ab", ("only", ""), ("a b", "secret"), ("a",)])
def test_bad_keys_do_not_fall_through_to_another_account(cloud, returned):
    with pytest.raises(AuthError, match="credentials function"):
        list_sandboxes("agentkit", credentials=lambda: returned)
    assert not cloud.faults.requests


def test_the_role_file_may_rotate(cloud, keyless, monkeypatch, tmp_path):
    role = tmp_path / "role"
    monkeypatch.setitem(cloud.accounts, "first", ("first-secret", "sts"))
    write_role(role, "first")
    with create_sandbox("agentkit", role_file=role) as sandbox:
        role.write_text('{"access_key_id": "sec')
        sandbox.extend(600)
        monkeypatch.delitem(cloud.accounts, "first")
        monkeypatch.setitem(cloud.accounts, "second", ("second-secret", "sts"))
        write_role(role, "second")
    assert not cloud.machines.living()


def test_a_role_file_that_is_of_no_use_is_named(keyless, tmp_path):
    with pytest.raises(AuthError, match="absent"):
        list_sandboxes("agentkit", role_file=tmp_path / "absent")


def test_keys_that_expire_on_the_way_are_fetched_again(cloud, monkeypatch):
    monkeypatch.setitem(cloud.accounts, "fresh", ("secret", "sts"))
    keys = iter([("stale", "secret", "sts"), ("fresh", "secret", "sts")])
    assert list_sandboxes("agentkit", credentials=keys.__next__) == []
    assert cloud.faults.count("ListSessions") == 2


@pytest.mark.parametrize("status", [None, 200, 500])
def test_errors_are_read_at_any_status(cloud, status, caplog):
    caplog.set_level(logging.DEBUG)
    cloud.quirks.error_status = status
    with pytest.raises(AuthError, match="access_key") as caught:
        open_sandbox("agentkit", access_key="AKLT-unknown", secret_key="very-secret")
    assert "AKLT-unknown" not in str(caught.value)
    assert "very-secret" not in caplog.text
    with pytest.raises(ConfigError, match="no Tool 't-typo' in cn-beijing"):
        open_sandbox("agentkit?tool_id=t-typo")


def test_byteplus_signs_for_its_own_region(cloud):
    with create_sandbox("agentkit?cloud=byteplus") as sandbox:
        assert "region=ap-southeast-1" in sandbox.uri
        assert list_sandboxes("agentkit") == []
        with create_sandbox(sandbox.uri) as again:
            assert again.execute("echo hi").output == "hi\n"


def test_the_doctor_sends_nothing(cloud, monkeypatch):
    assert [works for works, _ in AgentKitProvider(AgentKitOptions()).diagnose()] == [True, True]
    monkeypatch.delenv("AGENTKIT_TOOL_ID")
    monkeypatch.delenv("VOLCENGINE_SECRET_KEY")
    assert [works for works, _ in AgentKitProvider(AgentKitOptions()).diagnose()] == [False, False]
    assert not cloud.faults.requests
