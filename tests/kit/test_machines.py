"""What the emulators share."""

import socket

import pytest

from sandplug.testing.emulation import Machines


@pytest.fixture
def machines():
    machines = Machines()
    yield machines
    machines.close()


def test_a_volume_outlives_its_machine(machines):
    first = machines.create("first", ttl=60, volumes={"/data": "a"})
    first.sandbox.write("/data/note", "kept")
    first.end()
    second = machines.create("second", ttl=60, volumes={"/old": "a", "/new": "b"})
    assert second.sandbox.execute("cat /old/note; ls /new").output == "kept"


@pytest.mark.parametrize(
    ("online", "egress", "reaches"),
    [(False, True, False), (True, ["127.0.0.0/8"], True), (True, ["example.com", "::/0"], False)],
)
def test_a_machine_has_a_network_only_if_its_request_allows_it(machines, online, egress, reaches):
    machines.online = online
    sandbox = machines.create("one", ttl=60, egress=egress).sandbox
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = sandbox.execute(f"true >/dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert (result.exit_code == 0) == reaches
