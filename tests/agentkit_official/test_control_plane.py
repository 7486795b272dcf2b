"""Our signer against the official one, and the official SDK against the emulator."""

import json
import time
from calendar import timegm

import pytest
from agentkit.sdk.tools import types
from agentkit.sdk.tools.client import AgentkitToolsClient
from volcengine.auth.SignerV4 import SignerV4
from volcengine.base.Request import Request
from volcengine.Credentials import Credentials

import sandplug
from sandplug_agentkit import Delegate
from sandplug_agentkit._control import ControlPlane
from sandplug_agentkit._credentials import Keys
from sandplug_agentkit._options import Service
from sandplug_agentkit._signing import signed_headers


@pytest.mark.parametrize("token", ["", "sts/token+="])
@pytest.mark.parametrize("host", ["open.volcengineapi.com", "example.com:443", "localhost:8080"])
@pytest.mark.parametrize("body", ["{}", '{"Name": "沙箱 & more"}'])
def test_our_signature_is_the_official_one(token, host, body):
    query = {"Version": "2025-10-30", "Action": "List Sessions~/"}
    request = Request()
    request.method, request.path, request.query, request.body = "POST", "/", query, body
    request.headers = {"Host": host, "Content-Type": "application/json"}
    SignerV4.sign(request, Credentials("ak", "sk", "agentkit", "cn-shanghai", token))

    now = timegm(time.strptime(request.headers["X-Date"], "%Y%m%dT%H%M%SZ"))
    service = Service("volcengine", "cn-shanghai", host, "https", "agentkit", "t-1")
    ours = signed_headers(service, Keys("test", "ak", "sk", token), query, body.encode(), now)
    assert ours["authorization"] == request.headers["Authorization"]


def client_for(access_key, secret_key):
    return AgentkitToolsClient(access_key=access_key, secret_key=secret_key, region="cn-beijing")


def test_the_official_sdk_runs_a_session_through_its_life(emulator, keys):
    client, tool = client_for(*keys), {"ToolId": "t-skill"}

    def status():
        return client.get_session(types.GetSessionRequest(**session)).status

    def wait_until_ready():
        deadline = time.monotonic() + 60
        while status() != "Ready":
            assert time.monotonic() < deadline

    assert client.get_tool(types.GetToolRequest(**tool)).tool_type == "Skill"
    ttl = {"Ttl": 10, "TtlUnit": "minute"}
    made = client.create_session(types.CreateSessionRequest(**tool, **ttl, UserSessionId="mine"))
    session = {**tool, "SessionId": made.session_id}
    wait_until_ready()
    for rule, count in (({"Name": "UserSessionId"}, 0), ({"NameContains": "UserSessionId"}, 1)):
        request = types.ListSessionsRequest(**tool, Filters=[{**rule, "Values": ["min"]}])
        assert len(client.list_sessions(request).session_infos) == count
    assert client.set_session_ttl(types.SetSessionTtlRequest(**session, **ttl)).expire_at

    client.pause_session(types.PauseSessionRequest(**session))
    assert status() == "Paused"
    client.resume_session(types.ResumeSessionRequest(**session, **ttl))
    wait_until_ready()

    saved = client.create_session_snapshot(types.CreateSessionSnapshotRequest(**session))
    snapshot = {**tool, "SnapshotId": saved.snapshot_id}
    found = client.get_session_snapshot(types.GetSessionSnapshotRequest(**snapshot))
    assert found.snapshot.session_id == made.session_id
    assert client.list_session_snapshots(types.ListSessionSnapshotsRequest(**tool)).total_count == 1
    request = types.ResumeSessionFromSnapshotRequest(**snapshot, Ttl=60, CreateNewInstance=True)
    restored = client.resume_session_from_snapshot(request)
    client.delete_session_snapshot(types.DeleteSessionSnapshotRequest(**snapshot))
    for session_id in (made.session_id, restored.session_id):
        client.delete_session(types.DeleteSessionRequest(**tool, SessionId=session_id))
        assert not emulator.machines.get(session_id).alive


def test_the_emulator_refuses_a_wrong_secret(keys):
    with pytest.raises(Exception, match="SignatureDoesNotMatch"):
        client_for(keys[0], "wrong").get_tool(types.GetToolRequest(ToolId="t-code"))


def test_we_and_the_emulator_use_only_fields_that_the_sdk_knows(emulator, monkeypatch):
    """The SDK's models ignore unknown keys, so each message must survive a round trip."""
    send, actions = ControlPlane._send, set()

    def checked(self, action, body, keys):
        result = send(self, action, body, keys)
        for suffix, message in (("Request", json.loads(body)), ("Response", result)):
            model = getattr(types, action + suffix).model_validate(message)
            assert model.model_dump(by_alias=True, exclude_unset=True) == message
        actions.add(action)
        return result

    monkeypatch.setattr(ControlPlane, "_send", checked)
    Delegate().run("hello")
    with sandplug.Sessions("agentkit?agent_env.A=1").lease("key") as sandbox:
        sandbox.extend(600)
        sandbox.pause()
        sandbox.resume()
        snapshot = sandbox.snapshot()
        sandbox.destroy()
    sandplug.open_sandbox("agentkit", snapshot=snapshot).close()
    sandplug.delete_snapshot("agentkit", snapshot)
    assert len(actions) == 13, sorted(actions)
