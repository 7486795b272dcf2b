"""What holds alike for the providers that stand on a vendor's SDK and need only a key."""

import os
import pkgutil
import random
import subprocess
import sys
import time
import traceback
import uuid
from dataclasses import dataclass

import httpx
import pytest
from starlette.responses import Response

from sandplug import (
    AuthError,
    ConfigError,
    ProviderError,
    create_sandbox,
    list_sandboxes,
    open_sandbox,
)
from sandplug._config.plugins import load_provider
from sandplug.testing.emulation import Fault
from tests.daytona import test_faults as daytona
from tests.langsmith import test_faults as langsmith
from tests.modal import test_faults as modal
from tests.runloop import test_faults as runloop
from tests.support.cloud_faults import CloudFaults, wait_until


@dataclass(frozen=True)
class Cloud:
    """`keywords` are the options that stand in for credentials, with the secret last."""

    name: str
    routes: type[CloudFaults]
    sdk: str
    keywords: tuple[str, ...] = ("api_key",)

    def credentials(self):
        return {name: os.environ[f"{self.name}_{name}".upper()] for name in self.keywords}

    def diagnose(self):
        kind = load_provider(self.name)
        return list(kind(kind.options_model()).diagnose())


CLOUDS = [
    Cloud("daytona", daytona.TestDaytonaFaults, "daytona"),
    Cloud("langsmith", langsmith.TestLangSmithFaults, "langsmith"),
    Cloud("runloop", runloop.TestRunloopFaults, "runloop_api_client"),
    Cloud("modal", modal.TestModalFaults, "modal", ("token_id", "token_secret")),
]
over_http = pytest.mark.parametrize(
    "cloud", [each for each in CLOUDS if each.name != "modal"], ids=lambda c: c.name, indirect=True
)
pytestmark = pytest.mark.usefixtures("nothing_left")

FORKING = """
import os, signal, sandplug
from tests.support import guard

def connected():
    found = set()
    with open("/proc/self/net/tcp") as table:
        established = {f"socket:[{row[9]}]" for row in map(str.split, table) if row[3] == "01"}
    for number in os.listdir("/proc/self/fd"):
        try:
            found |= {os.readlink(f"/proc/self/fd/{number}")} & established
        except FileNotFoundError:
            pass
    return found

with sandplug.create_sandbox() as sb:
    sb.endpoint(80)  # Unlike a command, this leaves a connection open on every provider.
    parents = connected()
    if not os.fork():
        signal.alarm(100)
        sb.endpoint(80)
        print("own connection" if connected() - parents else "shared connection")
        print(sb.execute("echo inherited").output, end="")
        with sandplug.create_sandbox(sb.uri) as attached:
            print(attached.execute("echo attached").output, end="", flush=True)
        sb.close()
        os._exit(len(guard.escapes))
    assert os.wait()[1] == 0
    print(sb.execute("echo parent").output, end="")
"""


@pytest.fixture(scope="module", params=CLOUDS, ids=lambda cloud: cloud.name)
def cloud(request):
    return request.param


@pytest.fixture(scope="module")
def emulator(cloud):
    kind = pkgutil.resolve_name(load_provider(cloud.name).emulator)
    with kind() as emulator, emulator.activated():
        yield emulator


def test_the_sdk_is_imported_only_on_use(cloud):
    program = f"import sys, sandplug_{cloud.name}; assert {cloud.sdk!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_credentials_may_be_keywords_and_stay_out_of_the_uri(cloud, shared, monkeypatch):
    given = {name: secret + "\n" for name, secret in cloud.credentials().items()}
    monkeypatch.delenv(cloud.routes.credentials)
    with create_sandbox(shared.uri, **given) as again:
        assert again.uri == f"{cloud.name}://{shared.id}"


@pytest.mark.parametrize("secret", ["hush\nhush", "hushé"])
@pytest.mark.parametrize("source", ["keyword", "variable"])
def test_a_malformed_secret_is_never_shown(cloud, monkeypatch, source, secret):
    given = {}
    if source == "keyword":
        given = {**cloud.credentials(), cloud.keywords[-1]: secret}
    else:
        monkeypatch.setenv(cloud.routes.credentials, secret)
    with pytest.raises(AuthError, match="malformed" if given else None) as caught:
        open_sandbox(cloud.name, **given)
    assert "hush" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("blank", [None, " \n"])
def test_the_doctor_names_missing_credentials(cloud, monkeypatch, blank):
    assert all(works for works, _ in cloud.diagnose())
    monkeypatch.delenv(cloud.routes.credentials)
    if blank:
        monkeypatch.setenv(cloud.routes.credentials, blank)
    (problem,) = [text for works, text in cloud.diagnose() if not works]
    assert cloud.routes.credentials in problem


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("image=a&snapshot=b", "image.*snapshot"),
        ("image=a%0ARUN id", "white space"),
        ("network=https://example.com/", "scheme"),
        ("network=example.com:443", "example.com:443"),
        ("network=example.com/path", "example.com/path"),
    ],
)
def test_bad_options_are_refused_without_a_request(cloud, emulator, query, words):
    with pytest.raises(ConfigError, match=words):
        open_sandbox(f"{cloud.name}?{query}")
    assert not emulator.faults.requests


def test_a_missing_snapshot_is_named(cloud):
    with pytest.raises(ConfigError, match="absent"):
        open_sandbox(f"{cloud.name}?snapshot=absent")


def test_an_operation_takes_one_request_at_most(emulator, shared):
    shared.execute("true")  # This may open a stream.
    for operation in (
        lambda: shared.execute("echo hi"),
        lambda: shared.write("note", "hi"),
        lambda: shared.read("note"),
    ):
        emulator.faults.clear()
        operation()
        assert len(emulator.faults.requests) <= 1


def test_a_port_needs_its_token(shared):
    shared.write("page", "hello")
    server = shared.spawn("busybox httpd -f -p 8000")
    wait_until(lambda: shared.execute("echo >/dev/tcp/127.0.0.1/8000").exit_code == 0)
    endpoint = shared.endpoint(8000)
    assert httpx.get(endpoint.url + "/page", headers=endpoint.headers).text == "hello"
    assert httpx.get(endpoint.url + "/page").status_code == 401
    assert endpoint.expires is None or endpoint.expires > time.time()
    server.kill()


@pytest.mark.parametrize("status", [404, 409])
def test_a_refused_create_is_not_a_sandbox_that_has_gone(cloud, emulator, status):
    emulator.faults.add(Fault(cloud.routes.create_route, status=status, times=99))
    with pytest.raises((ConfigError, ProviderError), match="Injected"):
        open_sandbox(cloud.name)


@pytest.mark.parametrize(("status", "paused"), [(404, False), (409, False), (409, True)])
def test_a_refused_destroy_of_a_living_sandbox_is_asked_again(cloud, emulator, status, paused):
    with create_sandbox(cloud.name) as sandbox:
        if paused and sandbox.capabilities.pause:
            sandbox.pause()
        fault = emulator.faults.add(Fault(cloud.routes.destroy_route, status=status))
    assert fault.times == 0
    assert not emulator.machines.get(sandbox.id).alive


def test_a_forked_child_uses_the_sandbox_on_connections_of_its_own(emulator, request):
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING],
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == ["own connection", "inherited", "attached", "parent"]


@over_http
def test_large_files_go_through_the_file_api(emulator, shared):
    data = random.Random(0).randbytes(9 * 2**20)
    lost = [emulator.faults.add(Fault(name, after=True)) for name in ("/upload", "/download")]
    shared.write("large", data)
    assert shared.read_bytes("large") == data
    assert [fault.times for fault in lost] == [0, 0]


@over_http
def test_a_pause_keeps_files_and_settings_despite_lost_replies(cloud, emulator):
    def states():
        return {info.id: info.state for info in list_sandboxes(cloud.name)}

    with create_sandbox(f"{cloud.name}?env.A=1") as sandbox:
        sandbox.write("note", "kept")
        routes = (f"/{sandbox.id}/(pause|stop|suspend)$", f"/{sandbox.id}/(resume|start)$")
        lost = [emulator.faults.add(Fault(route, after=True)) for route in routes]
        sandbox.pause()
        sandbox.pause()
        wait_until(lambda: sandbox.id in states())  # Listings may lag.
        assert states()[sandbox.id] == "paused"
        with create_sandbox(sandbox.uri) as again:
            assert again.execute("cat note; echo $A").output == "kept1\n"
        assert [fault.times for fault in lost] == [0, 0]
        sandbox.pause()


@pytest.fixture(params=["text/html", "application/json", "unrelated"])
def unreadable(request, emulator, monkeypatch):
    """Makes the fault for a request that takes effect, but whose reply a proxy replaces."""
    if request.param != "unrelated":
        page = Response("<p>One moment", media_type=request.param)
        monkeypatch.setattr(emulator, "fault_response", lambda status: page)
    return lambda route: emulator.faults.add(Fault(route, status=200, after=True))


@over_http
def test_an_unreadable_reply_to_a_command_is_asked_for_again(cloud, shared, unreadable):
    fault, log = unreadable(cloud.routes.command_route), uuid.uuid4().hex
    assert shared.execute(f"echo x >> {log}; cat {log}").output == "x\n"
    assert fault.times == 0


@over_http
def test_an_unreadable_reply_to_a_create_makes_one_sandbox(cloud, emulator, unreadable):
    fault = unreadable(cloud.routes.create_route)
    with create_sandbox(cloud.name) as sandbox:
        assert (fault.times, len(emulator.machines.living())) == (0, 2)
        assert sandbox.execute("echo hi").output == "hi\n"


@over_http
@pytest.mark.parametrize("unreadable", ["text/html", "application/json"], indirect=True)
def test_an_unreadable_listing_is_not_an_empty_one(cloud, shared, unreadable):
    wait_until(lambda: shared.id in [info.id for info in list_sandboxes(cloud.name)])
    fault = unreadable(cloud.routes.list_route)
    assert shared.id in [info.id for info in list_sandboxes(cloud.name)]
    assert fault.times == 0
