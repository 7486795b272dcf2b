"""Stored formats. A later release must read these samples as they stand: add, never change."""

import hashlib
import io
import json
import re
import socket
import tarfile

import pytest

from sandplug import (
    ProviderError,
    Sessions,
    create_sandbox,
    list_sandboxes,
    list_snapshots,
    open_sandbox,
)
from sandplug._lifecycle import marks
from sandplug._local import snapshots, state
from tests.lifecycle.helpers import leftovers

DIGEST = "c072950f76b61ff5f5dc73e671eb131e36f45bc6"


@pytest.mark.parametrize(
    ("mark", "holder"),
    [
        ("sp1-0123456789abcdef-o-00112233aabb-4321-1f2e", "process"),
        ("sp1-0123456789abcdef-k", "kept"),
        (f"sp1-0123456789abcdef-s-{DIGEST}", "session"),
        ("sp2-whatever-comes", "unknown"),
    ],
)
def test_marks_are_read(mark, holder):
    assert marks.is_ours(mark) and marks.holder_of(mark) == holder


def test_marks_and_labels_are_written():
    assert hashlib.sha256(b"7:default3:app4:zo\xc3\xab").hexdigest()[:40] == DIGEST
    assert marks.session_digest("default", ("app", "zo\xeb")) == DIGEST
    bound = marks.new_launch({"team": "a"}, keep=False, session=DIGEST)
    assert re.fullmatch(f"sp1-[0-9a-f]{{16}}-s-{DIGEST}", bound.mark) and len(bound.mark) == 63
    ours = {"sandplug": "1", "sandplug-mark": bound.mark, "sandplug-session": DIGEST}
    assert bound.labels == {"team": "a", **ours}
    assert re.fullmatch("sp1-[0-9a-f]{16}-k", marks.new_launch({}, keep=True).mark)
    owned = marks.new_launch({}, keep=False).mark
    assert re.fullmatch(r"sp1-[0-9a-f]{16}-o-[0-9a-f]{12}-\d+-[0-9a-f]+", owned)


def test_a_uri(cloud):
    cloud.living["a/b c"] = cloud.living.pop(cloud.add("sp1-0123456789abcdef-k"))
    uri = "cloud://a/b%20c?region=far%20%26%20wide"
    assert [info.uri for info in list_sandboxes("cloud", region="far & wide")] == [uri]
    with create_sandbox(uri) as sb:
        assert (sb.id, sb.uri) == ("a/b c", uri)


def test_a_store_record_a_lock_and_a_note(cloud, state):
    sample = {f"sandplug:cloud:{DIGEST}": '{"version": 1, "id": "box1"}'}
    store = {}
    with Sessions("cloud", store=store).lease("app", "zo\xeb") as sb:
        assert store == sample
        assert f"cloud-{DIGEST}" in [path.name for path in leftovers(state)]
        creator, ready = sb.execute("cat ~/.sandplug-session.21df3653491bd9f7").output.split()
        assert (marks.holder_of(creator), ready) == ("process", "ready")
    with Sessions("cloud", store=sample).lease("app", "zo\xeb") as sb:
        assert (sb.id, sb.is_new) == ("box1", False)


def test_the_settings_record(cloud):
    path = "/var/tmp/.sandplug-settings.21df3653491bd9f7"
    with create_sandbox("cloud", workdir="/tmp/w", env={"A": "1"}) as sb:
        assert sb.read(path).text == '{"version": 1, "workdir": "/tmp/w", "env": {"A": "1"}}'
        sb.write(path, '{"version": 1, "workdir": "/usr", "env": {"B": "\\u00e9"}}')
        with create_sandbox(sb.uri) as again:
            assert again.execute("echo $PWD $A$B").output == "/usr \xe9\n"
        sb.write(path, '{"version": 2}')
        with pytest.raises(ProviderError, match="newer"):
            open_sandbox(sb.uri)


def test_a_local_snapshot():
    snapshots.folder().mkdir()
    with tarfile.open(snapshots.folder() / "0123456789abcdef.v1.tar", "w") as archive:
        for name in ("./workspace/note", "./home/sandbox/.rc"):
            member = tarfile.TarInfo(name)
            member.size = 2
            archive.addfile(member, io.BytesIO(b"hi"))
    assert [info.id for info in list_snapshots("local")] == ["0123456789abcdef"]
    with create_sandbox("local?snapshot=0123456789abcdef") as sb:
        assert sb.execute("cat note ~/.rc").output == "hihi"
        saved = sb.snapshot()
    with tarfile.open(snapshots.folder() / f"{saved}.v1.tar") as archive:
        names = ["./workspace", "./workspace/note", "./home/sandbox", "./home/sandbox/.rc"]
        assert archive.getnames() == names


def converse(sb, name, message, descriptors=()):
    with state.connect(f"{state.state_folder('local')}/{sb.id}", name) as peer:
        socket.send_fds(peer, [message], descriptors)
        return peer.recv(2**16)


def test_the_keepers_record_and_control_messages():
    sb = open_sandbox("local", env={"A": "1"}, keep=True)
    reply = converse(sb, "control", b"\0\0\0\x0cextend\x00600.\0")
    assert int.from_bytes(reply[:4]) == len(reply) - 4
    assert converse(sb, "control", b"\0\0\0\x07status\0") == reply
    record, expires, init_pid, _ = reply[4:].split(b"\0")
    assert init_pid.isdigit()
    record = json.loads(record)
    assert 600 <= float(expires) - record.pop("created") < 900
    assert record.pop("labels") == {"sandplug": "1", "sandplug-mark": record.pop("mark")}
    assert (record.pop("options")["network"], record.pop("features")) == (False, ["terminal"])
    saved = ["./workspace", "./home/sandbox"]
    assert record == {"version": 1, "workdir": "/workspace", "env": {"A": "1"}, "saved": saved}
    assert converse(sb, "control", b"\0\0\0\x08destroy\0") == b""
    assert not list_sandboxes("local")


def test_the_keepers_call_messages(local):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        reply = converse(local, "calls", b"\0\0\0\x0bforward\x0080\0", [listener.fileno()])
        assert reply[4:] == b"%d\0" % listener.getsockname()[1]
    with state.connect(f"{state.state_folder('local')}/{local.id}", "calls") as peer:
        peer.sendall(b"\0\0\0\x26run\0\0/\x003\0shell\0-c\0echo $A; exit 7\0A=1\0")
        message, (output,), *_ = socket.recv_fds(peer, 10, 3)
        assert message == b"\0\0\0\x06pipes\0"
        assert peer.recv(99) == b"\0\0\0\x07exit\x007\0"
        with open(output, "rb", buffering=0) as pipe:
            assert pipe.read(99) == b"1\n"
