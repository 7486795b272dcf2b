"""What AgentKit keeps, shares and refuses."""

import concurrent.futures

import pytest
from starlette.responses import JSONResponse

import sandplug
from sandplug import ProviderError, QuotaExceededError, SandboxGoneError, create_sandbox
from sandplug.testing.emulation import Fault
from sandplug_agentkit._options import AgentKitOptions, Service
from sandplug_agentkit._storage import own_folders
from tests.support.cloud_faults import wait_until
from tests.support.logged_services import killed_after


@pytest.mark.parametrize(("query", "status"), [("", 1), ("shared_storage=on", 0)])
def test_sessions_share_stored_files_only_if_asked(cloud, query, status):
    cloud.quirks.storage = "/data"
    with (
        create_sandbox(f"agentkit?{query}") as first,
        create_sandbox(f"agentkit?{query}") as second,
    ):
        first.write("/data/note", "mine")
        assert second.execute("test -e /data/note").exit_code == status


@pytest.mark.parametrize(
    ("path", "root"),
    [
        ("/sandbox-session/default/default", "sandbox-session"),
        ("/", "sandbox-session"),
        ("a/", "a"),
    ],
)
def test_a_sessions_folder_is_where_the_official_command_line_looks(path, root):
    mount = {"BucketName": "b", "BucketPath": path, "LocalMountPath": "/data"}
    tool = {"TosMountConfig": {"MountPoints": [mount, {**mount, "ReadOnly": True}]}}
    assert own_folders(tool, "t", "s") == [{**mount, "BucketPath": f"/{root}/tool-t/session-s/"}]


def test_a_snapshot_ends_in_any_of_the_services_words(cloud):
    with create_sandbox("agentkit") as sandbox:
        for cloud.quirks.saved_status in ("Completed", "success", "Succeeded", "Available"):
            sandplug.delete_snapshot("agentkit", sandbox.snapshot())
        cloud.quirks.saved_status = "Deleted"
        with pytest.raises(ProviderError, match="could not finish"):
            sandbox.snapshot()
    assert not sandplug.list_snapshots("agentkit")


def test_reap_deletes_the_automatic_snapshot_of_a_killed_owner_only(cloud):
    with killed_after(cloud, "agentkit") as owner, create_sandbox("agentkit", keep=True):
        assert owner.stdout.readline()
    for machine in cloud.machines.living():
        cloud.expire(machine.id)
    assert [info.labels["reason"] for info in sandplug.list_snapshots("agentkit")] == [
        "expired"
    ] * 2
    sandplug.reap("agentkit")
    (kept,) = sandplug.list_snapshots("agentkit")
    sandplug.delete_snapshot("agentkit", kept.id)


def test_at_the_cap_on_bash_sessions_a_call_waits(cloud):
    cloud.quirks.most_shells = 1
    with create_sandbox("agentkit") as sandbox, concurrent.futures.ThreadPoolExecutor() as pool:
        inside = cloud.machines.get(sandbox.id).sandbox
        first = pool.submit(sandbox.execute, "touch began; until test -e go; do sleep 0.1; done")
        wait_until(lambda: inside.execute("test -e began").exit_code == 0)
        cloud.faults.clear()
        second = pool.submit(sandbox.execute, "echo hi")
        wait_until(lambda: second.done() or cloud.faults.count("/sessions/create") > 2)
        inside.write("go", "")
        assert (first.result().exit_code, second.result().output) == (0, "hi\n")


def test_a_full_quota_is_not_retried(cloud):
    cloud.quirks.most_sessions = 0
    with pytest.raises(QuotaExceededError):
        sandplug.open_sandbox("agentkit")
    assert cloud.faults.count("CreateSession") == 1


def test_unrelated_json_is_no_empty_listing(cloud, monkeypatch):
    monkeypatch.setattr(cloud, "fault_response", lambda _: JSONResponse({"status": "ok"}))
    with create_sandbox("agentkit") as sandbox:
        cloud.faults.add(Fault("ListSessions", status=200))
        assert [info.id for info in sandplug.list_sandboxes("agentkit")] == [sandbox.id]


@pytest.mark.parametrize("reason", ["expired", "removed"])
def test_an_ended_session_says_why(cloud, monkeypatch, reason):
    cloud.quirks.snapshots = False
    with create_sandbox("agentkit") as sandbox:
        if reason == "expired":
            cloud.expire(sandbox.id)
        else:
            sandplug.open_sandbox(sandbox.uri).destroy()
        # The service forgets it a moment later.
        monkeypatch.setattr("sandplug_agentkit.emulator._state.Session.status", "Terminating")
        with pytest.raises(SandboxGoneError) as caught:
            sandbox.execute("true")
    assert caught.value.reason == reason


@pytest.mark.parametrize(
    ("variables", "region", "host"),
    [
        ({"REGION": "cn-shanghai"}, "cn-shanghai", "open.volcengineapi.com"),
        ({"REGION": "us-east-1"}, "cn-beijing", "open.volcengineapi.com"),
        ({"REGION": "cn-x", "VOLC_REGION": "cn-shanghai"}, "cn-shanghai", "open.volcengineapi.com"),
        ({"AGENTKIT_TOOL_SERVICE_CODE": "stg"}, "cn-beijing", "stg.cn-beijing.volcengineapi.com"),
        (
            {"CLOUD_PROVIDER": "byteplus", "AGENTKIT_TOOL_SERVICE_CODE": "stg", "REGION": "cn-x"},
            "ap-southeast-1",
            "stg.ap-southeast-1.byteplusapi.com",
        ),
    ],
)
def test_veadks_variables_choose_the_region_and_host(monkeypatch, variables, region, host):
    monkeypatch.setattr("os.environ", variables)
    service = Service.resolve(AgentKitOptions())
    monkeypatch.undo()
    assert (service.region, service.host) == (region, host)
