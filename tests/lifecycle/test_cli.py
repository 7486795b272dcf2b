import json
import os
import pty
import subprocess
import sys

import pytest

from sandplug import ProviderError, Sessions, _cli, create_sandbox, list_sandboxes
from sandplug._cli import inspecting
from sandplug._lifecycle import marks, ownership
from tests.lifecycle.cloud import CloudProvider
from tests.lifecycle.helpers import leftovers

SANDPLUG = [sys.executable, "-m", "sandplug"]


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command line in this process, and gives its code, output and complaints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_cli.signal, "signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sandplug", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            _cli.main()
        return ending.value.code, *capsys.readouterr()

    return run


def test_create_ls_and_rm(cli, script, state):
    command = [*SANDPLUG, "create", "-s", "local?labels.team=a%1Bb", "--setup", script("touch up")]
    uri = subprocess.check_output(command, text=True, timeout=120).strip()
    other = json.loads(cli("create", "--json")[1])
    with create_sandbox(uri) as sb:
        assert sb.execute("ls").output == "up\n"
    heading, row, _ = map(str.split, cli("ls")[1].splitlines())
    assert heading == ["URI", "STATE", "OWNER", "AGE", "EXPIRES", "LABELS"]
    assert (row[:3], row[-1]) == ([uri, "running", "kept"], r"team=a\x1bb")
    first, second = json.loads(cli("ls", "--json")[1])
    assert (first["labels"], first["owner"]) == ({"team": "a\x1bb"}, "kept")
    assert (second["uri"], other["workdir"]) == (other["uri"], "/workspace")
    assert cli("rm", uri, other["uri"]) == (0, "", "")
    code, _, complaint = cli("rm", uri)
    assert code == 0 and "gone already" in complaint
    assert json.loads(cli("ls", "--json")[1]) == [] == leftovers(state)


def test_ls_shows_leases_and_filters_by_label(cli, local):
    def leased(*options):
        return [entry["leased"] for entry in json.loads(cli("ls", "--json", *options)[1])]

    with Sessions("local", labels={"team": "a=b"}).lease("k"):
        assert leased() == [None, True]
        assert [line.split()[-1] for line in cli("ls")[1].splitlines()] == ["LEASED", "-", "yes"]
    assert leased("-l", "team=a=b") == leased("--label", "team") == [False]
    assert leased("-l", "team=a") == leased("-l", "team", "-l", "other") == []
    assert "NAME=VALUE" in cli("ls", "-l", "=a")[2]


def test_ps_lists_what_was_spawned(cli, local):
    local.spawn("exit 3").wait()
    server = local.spawn("sleep 60\n")
    _, first, second = cli("ps", local.uri)[1].splitlines()
    assert first.split()[1:] == ["exited", "3", "exit", "3"]
    assert second.split()[:3] == [server.id, "running", "sleep"]
    assert [each["exit_code"] for each in json.loads(cli("ps", local.uri, "--json")[1])] == [
        3,
        None,
    ]
    assert "uri" in cli("ps", "local")[2]


def test_a_sandbox_whose_uri_reaches_nobody_is_destroyed(state):
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.call([*SANDPLUG, "create"], stdout=writer, timeout=120) == 141
    os.close(writer)
    assert not leftovers(state)


def test_rm_goes_on_after_a_failure_and_does_nothing_after_a_typo(cli, local):
    assert cli("rm", local.uri, local.id)[0] == 125
    assert list_sandboxes("local")
    code, _, complaint = cli("rm", "lokal://abc", local.uri)
    assert code == 125 and "Did you mean 'local'" in complaint
    assert not list_sandboxes("local")


def test_reap(cli, cloud):
    living = cloud.add(mark := marks.new_launch({}, keep=False).mark)
    orphan = cloud.add(mark.rpartition("-")[0] + "-1")
    row = cli("reap", "-s", "cloud", "--dry-run")[1].splitlines()[1].split()
    assert row[:3] == [f"cloud://{orphan}", "running", "dead"] and not cloud.ended
    assert [each["id"] for each in json.loads(cli("reap", "-s", "cloud", "--json")[1])] == [orphan]
    assert list(cloud.living) == [living]


def test_cp_both_ways(cli, local, tmp_path):
    def cp(*paths):
        assert cli("cp", "-s", local.uri, *paths) == (0, "", "")

    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/sub/a b").write_bytes(b"\0\xff")
    (tmp_path / "link").symlink_to("tree/sub/a b")
    for target in (":", ":new/", ":renamed", ":deep/er/file"):
        cp("tree/sub/a b", target)
    cp("link", ":new")
    cp("tree", ":tree")
    cp("tree", ":tree")
    files = ["a b", "deep/er/file", "new/a b", "new/link", "renamed", "tree/sub/a b"]
    assert local.execute("find * -type f | sort").output.splitlines() == files
    for paths in ((":renamed", "."), (":renamed", "out/"), (":renamed", "copy"), (":tree", "back")):
        cp(*paths)
    for path in ("renamed", "out/renamed", "copy", "back/sub/a b"):
        assert (tmp_path / path).read_bytes() == b"\0\xff"


def test_cp_copies_what_a_named_link_leads_to(cli, local, tmp_path):
    local.run("echo hi >file; mkdir d; cp file d; ln -s file a; ln -s d b; ln -s no c", check=True)
    assert cli("cp", "-s", local.uri, ":a", ".") == cli("cp", "-s", local.uri, ":b", "b")
    assert (tmp_path / "a").read_text() == (tmp_path / "b/file").read_text() == "hi\n"
    assert cli("cp", "-s", local.uri, ":c", ".")[0] == 125


def test_a_skipped_file_is_reported_once(cli, local):
    local.run("mkdir d; ln -s /etc d/out", check=True)
    code, _, complaint = cli("cp", "-s", local.uri, ":d", "d")
    assert (code, complaint.count("Skipped 1")) == (0, 1)


def test_a_sandbox_that_is_left_behind_is_reported(cli, cloud, script):
    cloud.before["destroy"] = [ProviderError("stuck")]
    code, _, complaint = cli("create", "-s", "cloud", "--setup", script("false"))
    assert code == 125 and "box1 is left to its ttl: stuck" in complaint
    (left,) = (each for each in ownership._owned if each.connection.id == "box1")
    left.close()


def test_a_plugins_bug_does_not_pass_for_the_commands_code(cli, cloud):
    cloud.before["create"] = [KeyError("oops")]
    code, _, complaint = cli("run", "-s", "cloud", "true")
    assert code == 125 and "KeyError: 'oops'" in complaint


def test_doctor_fails_if_the_default_provider_has_anything_to_fix(cli, cloud, monkeypatch):
    findings = [(True, "The SDK is installed."), (False, "No credentials.")]
    monkeypatch.setattr(inspecting, "provider_names", list)
    monkeypatch.setattr(CloudProvider, "diagnose", lambda _: findings)
    monkeypatch.setenv("SANDPLUG_SANDBOX", "cloud")
    assert cli("doctor")[0] == 1
    findings.pop()
    assert cli("doctor")[0] == 0
    monkeypatch.setenv("SANDPLUG_SANDBOX", '"cloud"')
    code, output, _ = cli("doctor")
    assert code == 1 and "$SANDPLUG_SANDBOX" in output


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cp -s URI a b", "exactly one"),
        ("cp -s URI :a :b", "exactly one"),
        ("cp -s URI missing :", "missing: No such file"),
        ("cp -s URI :missing .", "missing: No such file"),
        ("cp -s local a :b", "by its uri"),
        ("cp -s local://0123456789abcdef :a b", "is gone"),
        ("create -s URI", "Drop its id"),
        ("create --setup missing.sh", "missing.sh"),
        ("run URI -- true", "Put -s before"),
        ("run host -- true", "Put -s before"),
        ("rm local", "by its uri"),
        ("ls -s lokal", "Did you mean"),
    ],
)
def test_mistakes_exit_125_with_their_cause(cli, local, line, cause):
    code, output, complaint = cli(*line.replace("URI", local.uri).split())
    assert (code, output) == (125, "") and cause in complaint
    assert len(list_sandboxes("local")) == 1


def test_cp_shows_a_bar_on_a_terminal(local, tmp_path):
    (tmp_path / "big").write_bytes(bytes(9 * 2**20))
    ours, theirs = pty.openpty()
    command = [*SANDPLUG, "cp", "-s", local.uri, tmp_path / "big", ":"]
    subprocess.run(command, stderr=theirs, check=True, timeout=120)
    shown = b""
    while not shown.endswith(b"\n"):
        shown += os.read(ours, 2**16)
    os.close(ours)
    os.close(theirs)
    assert b"100%" in shown and b"9.0 of 9.0 MiB" in shown
    assert local.stat("big").size == 9 * 2**20
