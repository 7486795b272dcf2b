"""Inputs on which file operations once missed something, or grew faster than the work."""

import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from sandplug import ConfigError, EditError, Sandbox, create_sandbox
from sandplug._cli.copying import cp
from sandplug._wire import envelope
from sandplug.testing._kit.transfer import contents, fill
from tests.support.backends import Shell, open_transport, tool

PIECE = 512 * 1024  # As in edit.awk.


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_the_home_is_that_of_commands(backend, sandbox, tmp_path):
    sandbox.write("~/.gitconfig", "old")
    sandbox.edit("~/.gitconfig", "old", "new")
    assert (tmp_path / ".gitconfig").read_text() == "new" and not os.listdir(backend.workdir)
    assert [entry.path for entry in sandbox.glob("~/.git*")] == [f"{tmp_path}/.gitconfig"]
    with pytest.raises(ConfigError, match=r"\./~"):
        sandbox.remove("~/", recursive=True)
    del backend.env["HOME"]
    assert sandbox.stat("~").path == os.path.expanduser(f"~{os.environ.get('USER', 'root')}")


def test_word_boundaries_agree_with_python(backend, sandbox):
    rng = random.Random(0)
    words = [
        "café",
        "cafés",
        "caf",
        "мир",
        "мировой",
        "a",
        "é",
        "_",
        "1",
        " ",
        " ",
        "-",
        "—",
        "日本",
    ]
    lines = ["".join(rng.choices(words, k=rng.randint(1, 4))) for _ in range(300)]
    fill(backend.workdir, {"a": "\n".join(lines).encode(), "b": "\n".join(lines).encode("utf-16")})
    atoms = [
        *words,
        r"\b",
        r"\b",
        r"\B",
        r"\w+",
        r"\W?",
        ".*",
        "(a|é)",
        r"(?:\bмир|\s)+",
        "[а-я]{3}",
    ]
    for _ in range(25):
        pattern = "".join(rng.sample([r"\b", *rng.choices(atoms, k=rng.randint(1, 3))], 2))
        pattern += rng.choice(["", r"\b", "$"])
        expected = [line for line in lines if re.search(pattern, line)] * 2
        assert [match.text for match in sandbox.grep(pattern, regex=True)] == expected, pattern


def test_lines_that_only_seem_to_match_never_use_up_max_count(backend, sandbox):
    fill(backend.workdir, {"f": ("мировой\n" * 2000 + "мир\n").encode()})
    found = sandbox.grep(r"\bмир\b", regex=True, max_count=1)
    assert [match.line for match in found] == [2001] and not found.truncated


@pytest.mark.parametrize("program", ["xargs", "cut"])
def test_a_program_that_cannot_start_never_hides_a_utf16_file(backend, tmp_path, program):
    failing = script(tmp_path / program, "echo 'sh: Cannot fork' >&2; exit 2")
    sandbox = Sandbox.wrap(backend.replace_tools(**{program: failing}))
    fill(backend.workdir, {"wide": "hit\n".encode("utf-16")})
    try:
        found = sandbox.grep("h.t", regex=True)
    except OSError as error:
        assert "Cannot fork" in str(error)
    else:
        assert "Cannot fork" in (found.warning or "")


@pytest.mark.parametrize("token", ["1234e67890123456", "0000e67890123456", "1234567890123456"])
def test_busybox_searches_whatever_number_the_requests_token_spells(token, monkeypatch):
    with open_transport("busybox") as sandbox:
        sandbox.write("text", "needle\n")
        sandbox.write("binary", "0\n\0needle\n")
        monkeypatch.setattr(envelope, "os", SimpleNamespace(urandom=lambda _: bytes.fromhex(token)))
        assert [match.path for match in sandbox.grep("needle")] == [f"{sandbox.workdir}/text"]


def test_busybox_stops_early_and_starts_no_process_for_each_file(backend, tmp_path):
    noting = f'echo "$0" >>{tmp_path}/started; exec {tool("busybox")} "${{0##*/}}" "$@"'
    names = ("grep", "head", "awk", "find")
    backend.replace_tools(rg=None, **{name: script(tmp_path / name, noting) for name in names})
    fill(backend.workdir, {f"{number:04}": b"import a\n" * 9 for number in range(1500)})
    found = Sandbox.wrap(backend).grep("import", max_count=5)
    assert [(match.path[-4:], match.line) for match in found] == [("0000", n) for n in range(1, 6)]
    started = (tmp_path / "started").read_text()
    # There are six batches of files. A pipe holds the matches of one and a half.
    assert found.truncated and started.count("awk") <= 2 and started.count("\n") < 30


@pytest.mark.parametrize("awk", ["mawk", "gawk", "busybox"])
def test_an_edit_finds_what_lies_across_two_pieces(backend, awk):
    sandbox = Sandbox.wrap(backend.replace_tools(awk=tool(awk)))
    file = backend.workdir / "f"
    for cut in range(1, 6):
        start = b"x" * (PIECE - cut)
        file.write_bytes(start + "é\r\nab\r\n€".encode())
        assert sandbox.edit("f", "é\nab", "1\n€") == 1
        assert file.read_bytes() == start + "1\r\n€\r\n€".encode()
    assert backend.calls == 5
    file.write_bytes(b"x" * (PIECE - 2) + b"aaa")
    with pytest.raises(EditError, match="2 matches"):
        sandbox.edit("f", "aa", "b")


def test_a_60_mb_file_is_edited_in_little_memory():
    with create_sandbox("local", memory="128MiB") as sandbox:
        sandbox.run("yes 'a line of the log' | head -c 60000000 >log; echo end >>log", check=True)
        assert sandbox.edit("log", "end\n", "over\n") == 1
        assert sandbox.execute("wc -c <log; tail -c 5 log").output == "60000005\nover\n"


def test_concurrent_edits_of_utf16_repeat_no_work(backend, sandbox):
    fill(backend.workdir, {"f": "".join(f"<{n}>" for n in range(20)).encode("utf-16")})
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda number: sandbox.edit("f", f"<{number}>", "x"), range(20)))
    assert (backend.workdir / "f").read_text("utf-16") == "x" * 20 and backend.calls <= 3 * 20


def test_the_draft_of_a_private_file_is_private(backend, tmp_path):
    awk = script(tmp_path / "awk", f'stat -c %a "$DRAFT" >{tmp_path}/mode; exec /usr/bin/awk "$@"')
    (fill(backend.workdir, {"key": b"old"}) / "key").chmod(0o600)
    Sandbox.wrap(backend.replace_tools(awk=awk)).edit("key", "old", "new")
    assert (tmp_path / "mode").read_text() == "600\n"


@pytest.mark.parametrize("tar", ["tar", "busybox tar"])
@pytest.mark.parametrize("reply_bytes", [2**22, 2**17], ids=["one reply", "spooled"])
def test_a_file_rewritten_while_its_tree_is_packed_arrives_as_one_version(
    tmp_path, tar, reply_bytes
):
    """The pipe holds tar up in the middle of the file, which is then written over in place."""
    rewrite = "head -c 1000000 /dev/zero | tr '\\0' \"$(($$ % 10))\" 1<>big"
    rewriting = f'/usr/bin/{tar} "$@" | {{ dd bs=512 count=8 2>/dev/null; {rewrite}; cat; }}'
    backend = Shell(tmp_path).replace_tools(
        tar=script(tmp_path / "tar", f'[ "$1" = -cf ] || exec /usr/bin/tar "$@"\n{rewriting}')
    )
    fill(backend.workdir, {"big": b"a" * 1_000_000, "small": b"s"})
    Sandbox.wrap(backend, max_reply_bytes=reply_bytes).download(".", tmp_path / "down")
    assert contents(tmp_path / "down") == contents(backend.workdir)


@pytest.mark.parametrize(
    ("front", "description"),
    [
        ("x: &t Does it\nname: a\ndescription: *t", "Does it"),
        ("name: !!str a\ndescription: !!str Does it", "Does it"),
        ("  name: a\n  description: Does it", "Does it"),
        ("{name: a, description: Does it}", "Does it"),
        ('name: a\ndescription: "\\x41\\u00e9" # Why', "Aé"),
        ("name: a\ndescription: >-\n  One\n  line\n\n  Two", "One line\nTwo"),
        ("name: a\ndescription: 1.10", "1.10"),
        # These are not YAML.
        ("name: a\ndescription: Use when: it's\n  asked # Why", "Use when: it's asked"),
        ("name: a\ndescription: `cmd` and @x", "`cmd` and @x"),
        ("name: a\nhint: [x] [y]\ndescription: |\n\tKept", "Kept"),
    ],
)
def test_front_matter_reads_as_yaml_or_as_it_was_meant(backend, sandbox, front, description):
    fill(backend.workdir, {".agents/skills/a/SKILL.md": f"---\n{front}\n---\nSteps".encode()})
    listed = sandbox.list_skills()
    assert [(skill.name, skill.description) for skill in listed] == [("a", description)], listed


def test_skills_may_be_in_the_home(sandbox, tmp_path):
    fill(tmp_path, {"skills/a/SKILL.md": b"---\nname: a\ndescription: b\n---\nSteps"})
    assert sandbox.load_skill("a", ["~/skills"]) == "Steps"


def test_cp_can_leave_files_out(tmp_path):
    fill(tmp_path / "up", {".gitignore": b"*.log", "a.log": b"", "b.o": b"", "c": b"", "d": b""})
    with create_sandbox("local") as sandbox:
        for words in (
            ["--gitignore", "--exclude", "*.o", f"{tmp_path}/up", ":~/tree"],
            ["--exclude", ".*", "--exclude", "d", ":~/tree", f"{tmp_path}/down"],
        ):
            done = CliRunner().invoke(cp, ["-s", sandbox.uri, *words])
            assert done.exit_code == 0, done.output
    assert os.listdir(tmp_path / "down") == ["c"]
