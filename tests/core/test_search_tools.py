"""ripgrep, GNU grep and BusyBox must give the same answers, on the files where they differ most."""

import codecs
import subprocess
import sys

import pytest

from sandplug import Sandbox
from tests.support.backends import Shell, open_transport, tool


def nul_at(offset):
    return b"needle first\n".ljust(offset - 1, b"\n") + b"\n\0\nlast needle\n"


SEARCHED = {
    "little": codecs.BOM_UTF16_LE + "a\r\nneedle first\r\nlast needle".encode("utf-16-le"),
    "big": codecs.BOM_UTF16_BE + "needle first\nlast needle\n".encode("utf-16-be"),
    "latin-1": b"needle first\n\xff\xfe is no BOM here\nlast needle\n",
    "\nstarts with a newline": b"needle first\nlast needle\n",
    **{f"NUL at {offset}": nul_at(offset) for offset in (32768, 50_000, 80_000, 400_000)},
}
SKIPPED = {
    "program": b"\x7fELF\0\xff\xfe needle\n",
    "UTF-32": codecs.BOM_UTF32_LE + "needle\n".encode("utf-32-le"),
    "empty": b"",
    **{f"NUL at {offset}": nul_at(offset) for offset in (20, 32767)},
}


def script(folder, text):
    path = folder / "script"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(params=["rg", "grep", "busybox"])
def sandbox(request, tmp_path):
    if request.param == "busybox":
        with open_transport("busybox") as opened:
            yield opened
    else:
        ripgrep = tool("rg") if request.param == "rg" else None
        yield Sandbox.wrap(Shell(tmp_path).replace_tools(rg=ripgrep))


@pytest.mark.parametrize("glob", [None, "?*"], ids=["in any order", "in order"])
def test_text_is_searched_and_binary_files_are_not(sandbox, glob):
    for name, content in (SEARCHED | SKIPPED).items():
        sandbox.write(f"tree/{name}", content)
    found = sandbox.grep("needle", "tree", glob)
    assert [(match.path.rpartition("/")[2], match.text) for match in found] == [
        (name, text) for name in sorted(SEARCHED) for text in ("needle first", "last needle")
    ]
    assert not found.truncated


@pytest.mark.parametrize("glob", ["*.py", "*a.", "!a.py", "#a.py", "a b.py", "é.py", "-*"])
def test_a_glob_selects_the_same_files(sandbox, glob):
    for name in ("a.py", "!a.py", "#a.py", "a b.py", "é.py", "a.", "-a", "x.py/a.txt", ".h/.a.py"):
        sandbox.write(f"tree/{name}", "needle\n")
    sandbox.write("tree/.gitignore", "*\n")
    files = [entry.path for entry in sandbox.glob(f"**/{glob}", "tree") if not entry.is_dir]
    assert [match.path for match in sandbox.grep("needle", "tree", glob)] == files != []


def test_ignoring_case_knows_no_more_letters_with_one_tool(sandbox):
    sandbox.write("tree/a", "OK\no\N{KELVIN SIGN}\n")
    assert [match.text for match in sandbox.grep("ok", "tree", ignore_case=True)] == ["OK"]


def test_ripgrep_is_used_where_it_is_installed(tmp_path):
    noting = script(tmp_path, f'touch "$HOME/used"; exec {tool("rg")} "$@"')
    backend = Shell(tmp_path).replace_tools(rg=noting)
    (backend.workdir / "a.py").write_text("needle\n")
    (backend.workdir / "a.pyc").write_text("\0needle\n")
    assert [match.line for match in Sandbox.wrap(backend).grep("needle")] == [1]
    assert (tmp_path / "used").exists() and backend.calls == 1


@pytest.mark.parametrize(
    "fault", ["echo unknown flag >&2; exit 2", "exit 3", "echo something new", "kill -9 $$"]
)
def test_a_broken_ripgrep_is_done_without(tmp_path, fault):
    backend = Shell(tmp_path).replace_tools(rg=script(tmp_path, fault))
    (backend.workdir / "a").write_text("needle\n")
    assert [match.text for match in Sandbox.wrap(backend).grep("needle")] == ["needle"]


def test_a_disk_image_does_not_fill_the_sandboxs_memory(tmp_path):
    backend = Shell(tmp_path).replace_tools(rg=None)
    (backend.workdir / "text").write_text("needle\n")
    with (backend.workdir / "disk").open("wb") as disk:
        disk.truncate(2**30)
    sent = []
    execute = backend.execute
    backend.execute = lambda command: sent.append(command) or execute(command)
    assert len(Sandbox.wrap(backend).grep("needle")) == 1

    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    again = [sys.executable, "-c", measure, "sh", "-c", *sent]
    assert int(subprocess.check_output(again, cwd=backend.workdir, env=backend.env)) < 200_000
