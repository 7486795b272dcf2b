"""What a container is given, and what it is denied."""

import json
import re
import shutil
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from sandplug import (
    ConfigError,
    ProviderError,
    SandboxGoneError,
    UnsupportedError,
    create_sandbox,
    delete_snapshot,
    list_sandboxes,
    list_snapshots,
    open_sandbox,
)
from tests.docker.doubles import fetch
from tests.support.backends import tool
from tests.support.cloud_faults import wait_until
from tests.support.podman import IMAGE, make_image_root


def add_program(root, name):
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", tool(name)], text=True))
    for path in (tool(name), *libraries):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])


def test_root_has_what_a_package_manager_needs_and_no_network(sandbox):
    status = sandbox.execute("cat /proc/self/status; echo links: $(ls /sys/class/net).").output
    assert re.findall(r"Cap(?:Eff|Bnd):\s+(\w+)", status) == ["00000000000000db"] * 2
    assert "links: lo." in status
    line = (
        "touch theirs; chown agent theirs; chmod 400 theirs; echo x >theirs; su agent -c 'id -un'"
    )
    assert sandbox.execute(line).output == "agent\n"
    assert "0" * 16 in sandbox.execute("grep CapEff /proc/self/status", user="agent").output


@pytest.mark.parametrize("options", [{"cap_add": "none"}, {"user": "agent"}], ids=str)
def test_otherwise_there_are_no_capabilities_and_no_way_to_gain_any(engine, options):
    with create_sandbox(engine.spec, **options) as sandbox:
        status = sandbox.execute("cat /proc/self/status").output
    assert re.findall(r"Cap(?:Eff|Bnd):\s+(\w+)", status) == ["0" * 16] * 2
    assert re.search(r"NoNewPrivs:\s+1", status)


def test_an_init_process_reaps_orphans(sandbox):
    first = sandbox.execute("tr '\\0' ' ' </proc/1/cmdline; sh -c 'sleep 0.1 & echo $! >orphan'")
    assert "init" in first.output
    wait_until(lambda: sandbox.execute("test -e /proc/$(cat orphan)").exit_code == 1)


def test_root_can_make_folders_at_the_top(sandbox):
    sandbox.write("/data/file", "x")
    assert sandbox.workdir == "/workspace"
    assert sandbox.read_bytes("/data/file") == b"x"


def test_limits_reach_the_kernel(engine):
    with create_sandbox(engine.spec, cpu=0.9, memory="48m", processes=77, cap_add="chown") as sb:
        files = "pids.max pids/pids.max cpu.max cpu/cpu.cfs_quota_us"
        seen = sb.execute(f"cd /sys/fs/cgroup; cat {files} 2>&-; grep CapEff /proc/self/status")
        assert {"77", "90000", "0000000000000001"} <= set(seen.output.split())
        hungry = sb.execute("dd if=/dev/zero of=/dev/null bs=200M count=1")
        assert (hungry.exit_code, hungry.out_of_memory) == (137, True)
        killed = sb.execute("kill -9 $$")
        assert (killed.exit_code, killed.out_of_memory) == (137, False)
        assert sb.execute("echo alive").output == "alive\n"


def test_the_images_user_and_folder_are_used_but_not_its_programs_or_labels(engine, tmp_path):
    changes = ("USER agent", "WORKDIR /srv/app", 'ENTRYPOINT ["false"]', "LABEL maker=x")
    (make_image_root(tmp_path) / "srv/app").mkdir(parents=True)
    shutil.chown(tmp_path / "srv/app", 1000)
    engine.import_image("localhost/app", tmp_path, changes)
    large = b"\xff\0" * 3 * 2**20
    with create_sandbox("docker", image="localhost/app", labels={"team": "a"}) as sb:
        sb.write("large", large)
        seen = sb.execute("pwd; echo $HOME; stat -c %U large; id -un")
        assert seen.output.split() == ["/srv/app", "/tmp", "agent", "agent"]
        assert sb.read_bytes("large") == large
        assert [each.labels for each in list_sandboxes("docker") if each.id == sb.id] == [
            {"team": "a"}
        ]
        assert engine.api("GET", f"/containers/{sb.id}/json")[1]["Config"]["Labels"]["team"] == "a"


def test_a_snapshot_keeps_the_user_and_is_not_deleted_from_under_a_sandbox(engine):
    with create_sandbox(engine.spec, user="1234:99") as first:
        first.write("kept", "x")
        snapshot = first.snapshot()
    with create_sandbox("docker", snapshot=snapshot) as second:
        with pytest.raises(ProviderError, match="in use"):
            delete_snapshot("docker", snapshot)
        assert second.execute("id -u; id -g; cat kept").output == "1234\n99\nx"
    assert snapshot in [each.id for each in list_snapshots("docker")]
    delete_snapshot("docker", snapshot)
    assert not list_snapshots("docker")


def test_a_snapshot_goes_only_with_the_image_that_it_came_from(engine, sandbox, tmp_path):
    engine.import_image("localhost/other", tmp_path)
    snapshot = sandbox.snapshot()
    with pytest.raises(ConfigError, match="not made from localhost/other"):
        open_sandbox("docker", image="localhost/other", snapshot=snapshot)
    delete_snapshot("docker", snapshot)


def test_an_ordinary_image_is_no_snapshot(engine):
    delete_snapshot("docker", IMAGE)
    assert engine.api("GET", f"/images/{IMAGE}/json")[0] == 200
    with pytest.raises(ConfigError, match="no snapshot"):
        open_sandbox("docker", snapshot=IMAGE)


def test_the_stored_name_and_record_keep_their_form(engine, sandbox):
    found = engine.api("GET", f"/containers/{sandbox.id}/json")[1]
    labels = found["Config"]["Labels"]
    assert found["Name"] == f"/{labels['sandplug-mark']}.3600"
    assert json.loads(labels["sandplug-docker"]) == {
        "version": 1,
        "user": "0",
        "workdir": "/workspace",
        "runtime": "runc",
        "labels": ["sandplug", "sandplug-mark"],
    }


def test_other_containers_are_never_listed_or_attached_to(engine, sandbox):
    labels = engine.api("GET", f"/containers/{sandbox.id}/json")[1]["Config"]["Labels"]
    spec = {"Image": IMAGE, "Cmd": ["sleep", "300"], "Labels": labels, "StopSignal": "SIGKILL"}
    other = engine.api("POST", "/containers/create", spec | {"HostConfig": {"NetworkMode": "none"}})
    other = other[1]["Id"][:12]
    try:
        assert engine.api("POST", f"/containers/{other}/start")[0] == 204
        assert [each.id for each in list_sandboxes("docker")] == [sandbox.id]
        for wrong in (other, sandbox.id[:4], "../images"):
            with pytest.raises(SandboxGoneError):
                open_sandbox(f"docker://{wrong}")
    finally:
        engine.api("DELETE", f"/containers/{other}?force=1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"runtime": "runsc"}, "runsc"),
        ({"user": "nosuch"}, "no user nosuch"),
        ({"user": "a\nRUN b"}, "a name or a uid"),
        ({"image": "Ubuntu"}, "lower case"),
        ({"image": "a/../../containers"}, "NAME"),
        ({"host": "unix:///a", "context": "b"}, "its own address"),
        ({"memory": "2m"}, "16MiB"),
        ({"cap_add": "all"}, "each capability"),
        ({"network": "https://example.com/"}, "no scheme or path"),
        ({"gpu": "a100"}, "gpu"),
    ],
)
def test_what_cannot_be_honoured_is_refused_and_leaves_nothing(engine, options, cause):
    before = engine.containers()
    with pytest.raises(ConfigError, match=cause):
        open_sandbox("docker", **options)
    assert engine.containers() == before


def test_an_image_without_a_shell_is_refused(engine, tmp_path):
    (tmp_path / "file").touch()
    engine.import_image("localhost/bare", tmp_path)
    with pytest.raises(ConfigError, match="no /bin/sh"):
        open_sandbox("docker", image="localhost/bare")


def test_ports_are_published_on_loopback_when_the_network_is_on(engine):
    with create_sandbox(engine.spec, network="on", ports=[8000]) as sb:
        sb.execute("ls /sys/class/net >index.html; httpd -p 8000")
        url = sb.endpoint(8000).url
        assert engine.in_its_network(lambda: fetch(url)) == b"eth0\nlo\n"
        ports = engine.api("GET", f"/containers/{sb.id}/json")[1]["NetworkSettings"]["Ports"]
        assert [each["HostIp"] for each in ports["8000/tcp"]] == ["127.0.0.1"]


@pytest.mark.parametrize("carrier", ["nc", "bash"])
def test_a_port_is_relayed_without_a_network(engine, tmp_path, carrier):
    root = make_image_root(tmp_path)
    if carrier == "bash":
        add_program(root, "bash")
    engine.import_image(f"localhost/{carrier}", root)
    with create_sandbox("docker", image=f"localhost/{carrier}") as sb:
        sb.execute("seq 400000 >index.html; httpd -p 127.0.0.1:8000")
        url = sb.endpoint(8000).url
        assert fetch(url).split() == [b"%d" % number for number in range(1, 400001)]

        def relays():
            found = sb.execute("ps | grep -E '[n]c 127|[/]dev/tcp'").output
            return {"bash" if "bash" in line else "nc" for line in found.splitlines()}

        with socket.create_connection(("127.0.0.1", urlsplit(url).port)):
            wait_until(lambda: relays() == {carrier})
        wait_until(lambda: not relays(), seconds=30)
    with pytest.raises(OSError, match="refused"):
        fetch(url)


def test_an_image_with_dash_is_extended_and_one_without_a_relay_is_told_so(engine, tmp_path):
    root = make_image_root(tmp_path)
    add_program(root, "dash")
    (root / "bin/nc").unlink()
    (root / "bin/sh").unlink()
    (root / "bin/sh").symlink_to(tool("dash"))
    engine.import_image("localhost/dash", root)
    with create_sandbox("docker", image="localhost/dash") as sb:
        with pytest.raises(UnsupportedError, match="network=on and ports=8000"):
            sb.endpoint(8000)
        sb.extend(3)
        wait_until(lambda: sb.id not in engine.containers())
