"""Real clients reach what a list allows, with no proxy variables."""

import hashlib
import os
import shutil
import socket
import subprocess
import zipfile

import pytest

from tests.egress import site
from tests.egress.clients import converse, curl, peak_memory, python
from tests.egress.world import PRIVATE, gateway_of
from tests.support.backends import tool


@pytest.mark.parametrize(
    "url",
    [
        "http://api.test",
        "https://api.test",
        "https://Api.Test.:8443",
        "https://a.wild.test",
        "http://b.a.wild.test",
        "http://loop.test:8080",
        "http://localhost:8080",
        f"https://{PRIVATE}:8443",
    ],
)
def test_an_allowed_host_answers(listed, url):
    assert curl(listed, url).output == "hello"


def test_a_name_may_lead_to_an_ipv6_server(world, listed):
    world.serve(8006, site.Site, family=socket.AF_INET6, address="::1")
    assert curl(listed, "http://six.test:8006").output == "hello"


@pytest.mark.slow
def test_nodes_fetch_works(listed):
    tool("node")
    code = "fetch('https://api.test').then(reply => reply.text()).then(console.log)"
    assert listed.run(["node", "--no-warnings", "-e", code]).stdout == b"hello\n"


def test_a_raw_socket_works_whichever_side_speaks_or_finishes_first(listed):
    assert converse(listed, "db.test", 5432, b"GET key\r\n") == b"ready\nGET KEY\r\n"
    code = "import socket; print(socket.create_connection(('db.test', 5432)).recv(9).decode())"
    assert python(listed, code) == "ready"


@pytest.fixture(scope="module")
def index(world):
    (folder := world.folder / "files/greeting").mkdir()
    with zipfile.ZipFile(folder / "greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "")
        about = "greeting-1.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{about}/RECORD", "")
    return "https://api.test/files"


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["listed", "hiding"])
def test_uv_installs_from_an_index(request, index, sandbox):
    sandbox = request.getfixturevalue(sandbox)
    sandbox.upload(os.path.realpath(tool("uv")), "/tmp/uv")
    done = sandbox.execute(f"/tmp/uv pip install --target by-uv -i {index} greeting; ls by-uv")
    assert "greeting.py" in done.output.split(), done.output


def test_pip_installs_from_an_index(hiding, index):
    import ensurepip

    bundled = os.path.join(os.path.dirname(ensurepip.__file__), "_bundled")
    folder = bundled if os.path.isdir(bundled) else "/usr/share/python-wheels"
    wheel = next(name for name in os.listdir(folder) if name.startswith("pip-"))
    hiding.upload(f"{folder}/{wheel}", "/tmp/pip.whl")
    pip = "python3 /tmp/pip.whl/pip --disable-pip-version-check"
    done = hiding.execute(f"{pip} install --target by-pip -i {index} greeting; ls by-pip")
    assert "greeting.py" in done.output.split(), done.output


@pytest.mark.slow
@pytest.mark.parametrize(("sandbox", "scheme"), [("listed", "http"), ("hiding", "https")])
def test_apt_downloads_a_package(request, world, tmp_path, sandbox, scheme):
    sandbox = request.getfixturevalue(sandbox)
    (tmp_path / "DEBIAN").mkdir(mode=0o755)
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n"
    (tmp_path / "DEBIAN/control").write_text(control)
    package = world.folder / "files/greeting.deb"
    subprocess.run([tool("dpkg-deb"), "-b", tmp_path, package], check=True, capture_output=True)
    digest, size = hashlib.sha256(package.read_bytes()).hexdigest(), package.stat().st_size
    listing = f"{control}Filename: greeting.deb\nSize: {size}\nSHA256: {digest}\n"
    (world.folder / "files/Packages").write_text(listing)
    sandbox.write("apt/etc/apt/sources.list", f"deb [trusted=yes] {scheme}://api.test/files ./\n")
    apt = "apt-get -o Dir=$PWD/apt -o Dir::State::status=/dev/null"
    done = sandbox.execute(
        f"mkdir -p apt/var/lib/apt/lists/partial; {apt} update && {apt} download greeting"
    )
    assert sandbox.execute("sha256sum *.deb").output.startswith(digest), done.output


WAYS = [("listed", "http"), ("listed", "https"), ("hiding", "https")]


@pytest.fixture(params=WAYS, ids=["plain", "tunnelled", "intercepted"])
def way(request):
    return request.getfixturevalue(request.param[0]), f"{request.param[1]}://api.test"


@pytest.mark.parametrize(
    "framing", ["-T upload", "-T - <upload", pytest.param("-0 -T upload", marks=pytest.mark.slow)]
)
def test_a_large_upload_arrives_whole(way, framing):
    sandbox, url = way
    digest = sandbox.execute("head -c 5000000 /dev/urandom | tee upload | sha256sum").output
    assert curl(sandbox, f"{url}/digest {framing}").output == digest.split()[0]


def test_an_answer_that_comes_before_the_upload_ends_is_heard(way):
    sandbox, url = way
    sandbox.execute("head -c 5000000 /dev/zero >upload")
    assert curl(sandbox, f"{url}/full -T upload").output == "no room"


@pytest.mark.slow
def test_a_download_that_is_read_slowly_takes_no_memory(way):
    sandbox, url = way
    curl(sandbox, f"{url}/zeros/1 | wc -c")
    before = peak_memory(gateway_of(sandbox))
    assert curl(sandbox, f"{url}/zeros/64 | (sleep 0.3; wc -c)").output == f"{64 * 2**20}\n"
    assert peak_memory(gateway_of(sandbox)) - before < 16 * 2**20


def test_a_connection_is_kept_alive_at_both_ends(way, seen):
    sandbox, url = way
    twice = f"-w '%{{num_connects}}' {url}/zeros/1 -o /dev/null {url}"
    assert curl(sandbox, twice).output == "1hello0"
    assert len({each.peer for each in seen}) == 1
    assert curl(sandbox, f"-I {url} {url}").output.count("Content-Length: 5") == 2


def test_an_event_arrives_before_the_next_is_sent(way):
    sandbox, url = way
    output = sandbox.spawn(f"curl -sSN {url}/events").stream()
    assert next(output) == "data: first\n\n"
    site.released.release()
    assert "".join(output) == "data: second\n\n"


def test_a_response_that_is_cut_short_does_not_look_whole(way):
    sandbox, url = way
    assert curl(sandbox, f"{url}/cut").exit_code != 0
    unframed = curl(sandbox, f"{url}/unframed")
    assert (unframed.exit_code, unframed.output[:10]) in [(0, "to the end"), (56, "to the end")]


def test_a_websocket_works(way, seen, tmp_path):
    import websockets

    sandbox, url = way
    skipped = shutil.ignore_patterns("*.so", "__pycache__", "legacy", "asyncio")
    shutil.copytree(websockets.__path__[0], tmp_path / "websockets", ignore=skipped)
    sandbox.upload(tmp_path / "websockets", "websockets")
    code = """
        import os, sys, websockets.sync.client as client
        login = {"Authorization": "Bearer " + os.environ.get("API_TOKEN", "of a test")}
        with client.connect(sys.argv[1], additional_headers=login) as socket:
            print(socket.recv())
            socket.send("ends as a token starts: tok")
            print(socket.recv())
    """
    said = python(sandbox, code, f"ws{url.removeprefix('http')}/socket").splitlines()
    sent = seen[0].headers["Authorization"]
    assert said == [sent.replace(site.TOKEN, "*" * len(site.TOKEN)), "ends as a token starts: tok"]


def test_pipelined_requests_are_answered_in_order(listed):
    requests = b"".join(
        b"GET %b HTTP/1.1\r\nHost: api.test\r\n\r\n" % path for path in (b"/zeros/1", b"/")
    )
    said = converse(listed, "api.test", 80, requests)
    assert said.count(b"\0") == 2**20
    assert said.endswith(b"\r\n\r\nhello")


def test_two_hundred_connections_hold_at_once(listed):
    code = """
        import http.client
        clients = [http.client.HTTPConnection("api.test") for _ in range(200)]
        for turn in range(2):
            for each in clients:
                each.request("GET", "/")
            print(sum(each.getresponse().read() == b"hello" for each in clients))
    """
    assert python(listed, code) == "200\n200"


def test_the_sandboxs_own_servers_can_have_any_port(listed):
    code = """
        import socket, urllib.request
        servers = [socket.create_server(("0.0.0.0", port)) for port in (80, 443, 5432, 53)]
        socket.create_connection(("localhost", 80)).sendall(b"mine")
        print(servers[0].accept()[0].recv(4), urllib.request.urlopen("http://api.test").read())
    """
    assert python(listed, code) == "b'mine' b'hello'"


def test_a_server_that_is_down_is_explained(listed):
    said = curl(listed, "http://db.test:81 -w '%{http_code}'").output
    assert said == "sandplug: cannot connect to db.test on port 81: Connection refused\n502"
    assert "db.test:81" not in listed.denied_hosts()
