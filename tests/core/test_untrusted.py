"""A sandbox's replies and archives cannot harm the caller."""

import base64
import contextlib
import os
import re
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandplug import OutputLimitError, ProviderError, Sandbox, SandboxError, UnsupportedError
from sandplug._wire import client
from sandplug._wire.frames import Answer, Garbled, find_frame
from tests.support.backends import Shell, reply

TOKEN = "0123456789abcdef"


def framed(fields, token=TOKEN):
    body = base64.encodebytes(f"\n{token}\n".encode().join([*fields, b"0 "])).rstrip()
    return b"\n<%s %d\n%s\n%s>\n" % (token.encode(), len(body), body, token.encode())


def parsed(output):
    frame = find_frame(output, TOKEN)
    return Answer.parse(frame.page, TOKEN, raw=frame.raw).fields


FIELDS = st.lists(st.binary(max_size=200), min_size=1, max_size=3)


@given(FIELDS, st.binary(), st.binary(), st.booleans())
def test_noise_around_a_frame_changes_nothing(fields, before, after, crlf):
    output = before + framed(fields) + after
    assert parsed(output.replace(b"\n", b"\r\n") if crlf else output) == fields


@given(FIELDS, st.data(), st.sampled_from([b"", b"AAAA", b"\n[clipped]\n"]))
def test_a_damaged_frame_never_passes_for_another_result(fields, data, marker):
    output = framed(fields)
    start, end = sorted(data.draw(st.tuples(*[st.integers(0, len(output))] * 2)))
    if end - start != len(marker):
        with contextlib.suppress(Garbled):
            assert parsed(output[:start] + marker + output[end:]) == fields


class Lying:
    """Answers every request with a well-formed frame of its own choosing."""

    id = "lying"

    def __init__(self, fields):
        self.fields, self.calls = fields, 0

    def execute(self, command):
        self.calls += 1
        assert self.calls < 50, "the client keeps asking"
        return reply(framed(self.fields, re.search(r"token=(\w+)", command)[1]).decode())


LIES = [
    b"",
    b"/",
    b"-1",
    b"9" * 30,
    b"1 1",
    b"tree",
    b"file",
    b"5 644 1 1 x",
    b"replaced 1 1",
    b"\xff\0",
]
LIES += [b"finished exit.0", b"out 0", b"out-size 99", b"=d 1 1 .//..//\n", b"./a\x001:b\n"]


@given(st.lists(st.sampled_from(LIES), min_size=1, max_size=5))
def test_any_answer_gives_a_result_or_a_typed_error(tmp_path, fields):
    for operation in (
        lambda sb: sb.read("a"),
        lambda sb: sb.read_bytes("a"),
        lambda sb: sb.write("a", bytes(200_000)),
        lambda sb: sb.edit("a", "b", "c"),
        lambda sb: sb.ls(),
        lambda sb: sb.stat("a"),
        lambda sb: sb.grep("a"),
        lambda sb: sb.list_skills(["/a"]),
        lambda sb: sb.download("a", tmp_path / "inside/target"),
        lambda sb: sb.execute("true", timeout=1) if fields[0].startswith(b"finished") else None,
    ):
        with contextlib.suppress(SandboxError, OSError):
            operation(Sandbox.wrap(Lying(fields)))
    assert set(os.listdir(tmp_path)) <= {"inside"}


def test_a_file_without_an_end_is_cut_off(tmp_path):
    class Endless(Lying):
        def execute(self, command):
            self.fields = [bytes(2**22), b"0 644 1 1 x"] if self.calls else [b"file"]
            return super().execute(command)

    with pytest.raises(OutputLimitError):
        Sandbox.wrap(Endless([])).download("a", tmp_path / "a", max_bytes=2**24)
    assert os.listdir(tmp_path) == []


def entry(name, kind=tarfile.REGTYPE, link="", data=b"", mode=0o644, size=None):
    header = tarfile.TarInfo(name)
    header.type, header.linkname, header.mode = kind, link, mode
    header.size = len(data) if size is None else size
    return header.tobuf(tarfile.GNU_FORMAT) + data + bytes(-len(data) % 512)


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    yield tmp_path / "outside"
    assert sorted(os.listdir(tmp_path)) == ["outside", "target"]
    assert {path.name: path.read_text() for path in tmp_path.glob("outside/*")} == {
        "secret": "secret"
    }
    for folder, folders, files in os.walk(tmp_path / "target"):
        for name in folders + files:
            assert os.path.realpath(f"{folder}/{name}").startswith(str(tmp_path / "target"))


def download(outside, *entries):
    target = outside.parent / "target"
    Sandbox.wrap(Lying([b"tree", b"".join(entries) + bytes(1024), b""])).download("a", target)
    return target


@pytest.mark.parametrize(
    "entries",
    [
        [entry("../outside/new")],
        [entry("a/../../outside/secret", data=b"x")],
        [entry("/absolute")],
        [entry("copy", tarfile.LNKTYPE, "../outside/secret")],
        [entry("out", tarfile.SYMTYPE, "../outside"), entry("copy", tarfile.LNKTYPE, "out/secret")],
        [entry("name", tarfile.GNUTYPE_LONGNAME, size=2**40)],
        [entry("pax", tarfile.XHDTYPE, size=2**40)],
        [entry("cut", size=10**6)],
        [b"not an archive".ljust(512)],
    ],
)
def test_a_hostile_archive_is_refused(outside, entries):
    with pytest.raises(ProviderError, match="cannot be trusted"):
        download(outside, *entries)


@pytest.mark.parametrize(
    "entries",
    [
        [entry("out", tarfile.SYMTYPE, "../outside"), entry("out/secret", data=b"x")],
        [entry("out", tarfile.SYMTYPE, "/etc")],
        [entry("d/up", tarfile.SYMTYPE, ".."), entry("out", tarfile.SYMTYPE, "d/up/../outside")],
        [entry("out", tarfile.SYMTYPE, "later/.."), entry("later", tarfile.SYMTYPE, ".")],
        [entry("here", tarfile.SYMTYPE, "."), entry("here/out", tarfile.SYMTYPE, "../outside")],
        [entry("disk", tarfile.BLKTYPE), entry("pipe", tarfile.FIFOTYPE)],
    ],
)
def test_links_that_lead_outside_and_devices_are_skipped_with_a_warning(outside, entries):
    with pytest.warns(UserWarning, match="Skipped"):
        target = download(outside, *entries, entry("kept", data=b"kept", mode=0o6755))
    assert (target / "kept").stat().st_mode & 0o7777 == 0o755


def test_links_that_are_in_the_target_already_are_replaced_and_not_followed(outside):
    target = outside.parent / "target"
    target.mkdir()
    (target / "folder").symlink_to(outside)
    (target / "file").symlink_to(outside / "secret")
    os.link(outside / "secret", target / "hard")
    download(outside, *(entry(name, data=b"x") for name in ("folder/secret", "file", "hard")))
    assert (target / "folder/secret").read_text() == (target / "file").read_text() == "x"


def test_an_archive_cannot_claim_more_than_max_bytes(outside):
    with pytest.raises(OutputLimitError, match="max_bytes"):
        download(outside, entry("bomb", size=2**50))


def test_a_dead_sandbox_gives_errors_and_never_an_empty_list(monkeypatch):
    class Dead:
        id = "dead"

        def execute(self, command):
            return reply("container is not running", 1)

    monkeypatch.setattr(client, "_PAUSES", (0, 0))
    sandbox = Sandbox.wrap(Dead())
    for listing in (sandbox.ls, lambda: sandbox.glob("*"), lambda: sandbox.grep("a")):
        with pytest.raises(ProviderError, match="not running"):
            listing()


@pytest.mark.parametrize("missing", ["find", "grep", "xargs", "base64"])
def test_a_missing_tool_is_named(tmp_path, missing):
    class Lacking(Shell):
        def execute(self, command):
            return super().execute(command.replace("$PATH:/usr/bin:/bin", str(tmp_path / "bin")))

    (tmp_path / "bin").mkdir()
    for name in set(os.listdir("/usr/bin")) - {missing}:
        (tmp_path / "bin" / name).symlink_to(f"/usr/bin/{name}")
    backend = Lacking(tmp_path)
    (backend.workdir / "a.txt").write_text("a")
    sandbox = Sandbox.wrap(backend)
    with pytest.raises(UnsupportedError, match=f"no `{missing}`"):
        sandbox.grep("a", glob="?.txt")
