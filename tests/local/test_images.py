"""Sandboxes on an image: their users, their walls, their forks and their snapshots."""

import json
import os
import shutil
import socket
import urllib.request
from pathlib import Path

import pytest

from sandplug import (
    ConfigError,
    ProviderError,
    SandboxGoneError,
    create_sandbox,
    list_sandboxes,
    list_snapshots,
    open_sandbox,
)
from sandplug._local import snapshots
from sandplug.testing import ProviderContract
from tests.lifecycle.helpers import eventually, program
from tests.local.callers import USERS
from tests.local.conftest import LINES, run_as
from tests.local.images import layer, member

CHANGES = """rm /old/kept; rm -r /emptied; mkdir /emptied; echo new >/emptied/.wh.new; mkfifo /pipe
    echo x >/locked; chown 1000:50 /locked; chmod 0 /locked; ln /locked /linked; ln -s /none /link
    mkdir -p /deep/er; touch /deep/er/f; chown -R 7 /deep; chmod 0 /deep; truncate -s 3M /holes"""
SURVEY = "stat -c '%N %F %a %u %g %h %s' /old/* /emptied/.w* /pipe /l[io][nc]k* /deep/*/* /holes"
SURVEY += "; ls -A /emptied; cat /locked; stat -c %y /locked; echo $STAGE; pwd"


@pytest.fixture(params=["root", *USERS])
def user(request):
    assert os.geteuid() == 0, "these tests start sandboxes as other users, which needs root"
    return USERS.get(request.param)


def lines_on(image, user, *lines, **options):
    said = run_as(user, LINES, options={"image": image, **options}, lines=lines)
    return [(each["exit_code"], each["output"].strip()) for each in json.loads(said)]


class TestImage(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, image):
        return f"local?image={image}"


def test_root_inside_reaches_nothing_of_the_host(image, user, own_folder):
    (own_folder / "secret").write_text("secret")
    os.chown(own_folder / "secret", user or 0, user or 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        identity, seen, descriptors, *attempts = lines_on(
            image,
            user,
            "id -u; cat /proc/self/uid_map; grep -h ^Seccomp: /proc/self/status /proc/1/status",
            "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' ' '",
            "ls /proc/$$/fd; readlink /proc/1/fd/* | grep ^/",
            f"cat {own_folder}/secret",
            f"nc 127.0.0.1 {listener.getsockname()[1]}",
            "echo x >/data/secret",
            "mount -o remount,rw /data",
            "umount /data",
            "mount -t tmpfs x /tmp",
            "mknod /disk b 8 0",
            "unshare -U true",
            "hostname other",
            "ip link set lo down",
            ": >>/proc/sys/kernel/core_pattern",
            "echo 9 >/proc/sys/user/max_user_namespaces",
            "chmod 666 /dev/null",
            mounts=f"{own_folder}:/data",
        )
    words = identity[1].split()
    assert words[:2] == ["0", "0"] and words[2] != "0"
    assert words[-4:] == ["Seccomp:", "2"] * 2
    assert "STAGE=a b" in seen[1] and "hunter2" not in seen[1]
    assert set(descriptors[1].split()) <= {"0", "1", "2", "3", "10"}
    assert [output for code, output in attempts if code in (0, 127)] == []


def test_users_are_real_where_there_are_ids_and_refused_elsewhere(image, user):
    source = """
        with create_sandbox("local", image=job["image"]) as sb:
            print(sb.execute("touch f; chown agent:staff f && stat -c %u:%g f").output, end="")
            try:
                line = "id -G; echo $HOME >/dev/stdout; touch /etc/x 2>/dev/null || echo closed"
                print(sb.execute(line, user="agent").output, end="")
            except UnsupportedError as error:
                assert "/etc/subuid" in str(error)
                sys.exit()
            line = "(setsid sleep 987 &); sleep 60"
            assert sb.execute(line, user="agent", timeout=1).timed_out
            print(sb.execute("ps | grep -c '[s]leep 987'").output, end="")
    """
    real = "1000:50\n1000 50\n/tmp\nclosed\n0\n"
    assert run_as(user, source, image=image) == (
        "0:0\n" if user == USERS["ordinary user"] else real
    )


def test_forks_and_snapshots_keep_every_change_and_leave_nothing(image, user, private_state):
    source = """
        with create_sandbox("local", image=job["image"]) as sb:
            sb.run(job["changes"], check=True)
            expected, saved = sb.run(job["survey"], check=True).stdout, sb.snapshot()
            with sb.fork() as child:
                assert child.run(job["survey"]).stdout == expected
                with child.fork() as grandchild:
                    child.run("rm /locked", check=True)
                    assert grandchild.run(job["survey"]).stdout == expected
            assert sb.run(job["survey"]).stdout == expected
        with create_sandbox("local", snapshot=saved) as restored:
            delete_snapshot("local", saved)
            assert restored.run(job["survey"]).stdout == expected
        print(expected.decode())
    """
    said = run_as(user, source, image=image, changes=CHANGES, survey=SURVEY)
    assert "kept" not in said and "fresh" not in said and "/linked regular file 0" in said
    assert os.listdir(f"{private_state}/sandplug-{user or 0}/local") == []


@pytest.mark.slow
@pytest.mark.parametrize("caller", USERS)
def test_the_contract_holds_for_other_callers(image, caller):
    source = """
        from sandplug._cli import main
        sys.argv[1:] = ["check", f"local?image={job['image']}"]
        main()
    """
    run_as(USERS[caller], source, image=image)


def test_each_sandbox_has_a_root_of_its_own(image):
    with (
        create_sandbox("local", image=image) as first,
        create_sandbox("local", image=image) as second,
    ):
        first.run("echo changed >/old/kept; rm /bin/vi; echo 1.2.3.4 db >>/etc/hosts", check=True)
        assert (
            second.execute("cat /old/kept; ls /bin/vi; grep 1.2.3.4 /etc/hosts").output
            == "old/kept/bin/vi\n"
        )


def test_the_images_user_owns_a_new_workdir_and_an_option_overrides_it(layout):
    name = layout.tag(layout.extend(settings={"User": "agent", "Entrypoint": ["false"]}))
    with create_sandbox("local", image=name) as sandbox:
        sandbox.write("note", "")
        assert (
            sandbox.execute("id -un; pwd; stat -c %U note").output == "agent\n/workspace\nagent\n"
        )
        with pytest.raises(PermissionError):
            sandbox.execute("true", cwd="/root")
        with pytest.raises(ConfigError, match="no user 'typo'"):
            sandbox.execute("true", user="typo")
    with create_sandbox("local", image=name, user="4242:staff") as sandbox:
        assert sandbox.execute("id -u; id -G").output == "4242\n50\n"
    for user, message in (
        ("typo", "no user 'typo'"),
        ("agent:typo", "no group"),
        ("70000", "past"),
    ):
        with pytest.raises(ConfigError, match=message):
            open_sandbox("local", image=name, user=user)


def test_an_image_without_a_shell_says_so(layout):
    with pytest.raises(ConfigError, match="/bin/sh does not run"):
        open_sandbox("local", image=layout.tag(layout.extend(layer(member("bin/.wh.sh")))))


def test_mounts_ports_and_attaching_work(image, tmp_path):
    options = {"image": image, "mounts": f"{tmp_path}:/srv/out:rw", "processes": 50}
    with create_sandbox("local", **options) as sandbox, create_sandbox(sandbox.uri) as attached:
        attached.run("echo hi >out/index.html; httpd -p 80 -h out", check=True)
        with urllib.request.urlopen(sandbox.endpoint(80).url) as page:
            assert page.read() == b"hi\n"
        with attached.fork() as child:
            assert child.execute("cat out/index.html; echo $STAGE").output == "hi\na b\n"
    assert (tmp_path / "index.html").stat().st_uid == os.geteuid()


def test_it_ends_with_its_owner(image):
    source = "sb = open_sandbox('local', image=sys.argv[1]); print(sb.id); sys.stdin.read()"
    with program(source, image) as owner:
        name = owner.stdout.readline().strip()
        assert name in [info.id for info in list_sandboxes("local")]
    eventually(lambda: not list(Path(os.environ["SANDPLUG_STATE_DIR"]).glob(f"*/local/{name}")))
    with pytest.raises(SandboxGoneError):
        open_sandbox(f"local://{name}")


def test_a_snapshot_outlives_the_cache_and_damage_is_noticed(image, cache):
    with create_sandbox("local", image=image) as sandbox:
        sandbox.write("note", "hi")
        saved = sandbox.snapshot(labels={"step": "1"})
    assert {info.id: info.labels for info in list_snapshots("local")}[saved] == {"step": "1"}
    shutil.rmtree(cache.root)
    with create_sandbox("local", snapshot=saved) as sandbox:
        assert sandbox.read("note").text == "hi"
    os.truncate(snapshots.locate(saved), 1024)
    with pytest.raises(ProviderError, match="damaged"):
        open_sandbox("local", snapshot=saved)
    snapshots.delete(saved)
    assert not list(snapshots.folder().glob(f"{saved}*"))


def test_a_volume_keeps_its_owners_and_stays_out_of_snapshots(image):
    with create_sandbox("local", image=image, volumes={"/data": "owners"}) as sandbox:
        sandbox.run("echo kept >/data/file", user="agent", check=True)
        saved = sandbox.snapshot()
    with create_sandbox("local", snapshot=saved, volumes={"/other": "owners"}) as sandbox:
        snapshots.delete(saved)
        assert sandbox.execute("ls /data; stat -c %U /other/file").output == "agent\n"
    with create_sandbox("local", volumes={"/data": "owners"}) as sandbox:
        assert sandbox.read("/data/file").text == "kept\n"


def test_a_user_needs_no_image():
    with create_sandbox("local?user=root") as sandbox:
        assert sandbox.execute("id -un; touch a /usr/b 2>/dev/null; ls").output == "root\na\n"
        assert sandbox.execute("touch /tmp/c && id -un", user="nobody").output == "nobody\n"
