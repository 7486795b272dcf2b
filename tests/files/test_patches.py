"""`apply_patch` against real `git diff`, and on what models write."""

import os
import random
import re
import shutil
import subprocess

import pytest

from sandplug import BinaryFileError, EditError, Sandbox
from sandplug.testing._kit.patches import codex
from sandplug.testing._kit.transfer import contents, fill
from tests.support.backends import tool

ROUNDS = int(os.environ.get("SANDPLUG_TEST_EXAMPLES", 60)) // 4
LINES = ["a", "a", "b", "", "", " ", "-- x", "++ y", "@@ -1 +1 @@", "é", "\\ no", "- ", "\ta", "\f"]
NAMES = ["a.py", "b", "x y.txt", "é", 'q"t', "a/b", "b/a/c d", "-", "~/t", "t\tab"]


def random_lines(rng, most):
    return [rng.choice([*LINES, f"line {rng.random()}"] * 2) for _ in range(rng.randint(0, most))]


def changed_lines(rng, lines):
    lines = lines[:]
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(lines))
        lines[at : at + rng.randint(0, 2)] = random_lines(rng, 2)
    return lines


def random_trees(rng):
    before, after = {}, {}
    names = rng.sample([name for name in NAMES if name != rng.choice(["b", "b/a/c d"])], 7)
    names = [name for name in names if name != "b" or "b/a/c d" not in names]
    for name in names[1:]:
        ending, bom = rng.choice(["\n", "\n", "\r\n"]), rng.choice(["", "", "\ufeff"])
        lines = [*random_lines(rng, 30), name]
        old, new = (
            (bom + ending.join(each) + rng.choice([ending, ending, ""])).encode()
            for each in (lines, changed_lines(rng, lines))
        )
        action = rng.choice(["edit", "edit", "edit", "add", "delete", "move", "empty"])
        if action != "add":
            before[name] = old
        if action != "delete":
            after[names[0] if action == "move" else name] = b"" if action == "empty" else new
    return before, after


def state(root):
    return {name: (data, os.access(root / name, os.X_OK)) for name, data in contents(root).items()}


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_what_git_diff_prints_gives_the_same_tree(backend, sandbox, git, tmp_path, seed):
    rng, repository = random.Random(seed), tmp_path / "repository"
    before, after = random_trees(rng)
    outside = (f"--git-dir={tmp_path}/git", f"--work-tree={repository}")
    git(fill(repository, before), *outside, "init", "--template=")
    git(repository, *outside, "add", "-A")
    git(repository, *outside, "commit", "-m", "before")
    shutil.rmtree(repository)
    (fill(repository, after) / rng.choice(sorted(after))).chmod(0o755)
    git(repository, *outside, "add", "-A")
    git(repository, *outside, "commit", "-m", "after\n\n- a list\n- in the message")
    command = rng.choice([["diff", "HEAD~"], ["show"], ["format-patch", "-1", "--stdout"]])
    options = [rng.choice(["-U1", "-U3", "-U3"]), rng.choice(["-M", "-C", "--no-renames"])]
    patch = git(repository, *outside, *command, *options).decode()

    fill(backend.workdir, before)
    sandbox.apply_patch(patch)
    assert state(backend.workdir) == state(repository), patch


@pytest.mark.parametrize("seed", range(ROUNDS // 2))
def test_wrong_numbers_and_codex_form_give_the_same_file(backend, sandbox, git, tmp_path, seed):
    rng = random.Random(seed)
    old = [f"line {number}\n" for number in range(60)]
    new = [line.upper() * rng.randint(0, 2) if rng.random() < 0.1 else line for line in old] + [
        "!\n"
    ]
    fill(tmp_path, {"a/f": "".join(old).encode(), "b/f": "".join(new).encode()})
    diff = git(tmp_path, "diff", "--no-index", "--no-prefix", "a/f", "b/f").decode()
    hunks = diff[diff.index("@@") :]
    for patch in (
        re.sub(
            r"(?m)^@@.*", lambda _: "@@ -{},{} +{},{} @@".format(*rng.sample(range(99), 4)), diff
        ),
        codex("*** Update File: f", re.sub(r"(?m)^@@.*", "@@", hunks)),
        f"Here it is:\n```diff\n{diff}```\nDone.",
    ):
        fill(backend.workdir, {"f": "".join(old).encode()})
        sandbox.apply_patch(patch)
        assert (backend.workdir / "f").read_text() == "".join(new), patch


@pytest.mark.parametrize("last", ["-c\n", "-d\n", "+C\n", "+C"])
def test_a_diff_that_ends_in_the_middle_of_a_change_is_refused(backend, sandbox, last):
    whole = "--- a/f\n+++ b/f\n@@ -1,5 +1,6 @@\n a\n b\n-c\n-d\n+C\n+D\n+E\n e\n"
    fill(backend.workdir, {"f": b"a\nb\nc\nd\ne\n"})
    with pytest.raises(EditError, match="cut short"):
        sandbox.apply_patch(whole[: whole.index(last) + len(last)])
    sandbox.apply_patch(whole.removesuffix(" e\n"))  # Only context is missing.
    assert contents(backend.workdir) == {"f": b"a\nb\nC\nD\nE\ne\n"}


def test_a_patch_with_old_macintosh_endings_is_told_so(sandbox):
    with pytest.raises(EditError, match="CR alone"):
        sandbox.apply_patch("--- a/f\r+++ b/f\r@@ -1 +1 @@\r-a\r+b\r")


def test_what_diff_prints_applies(backend, sandbox, tmp_path):
    fill(tmp_path, {"old/f": b"a\nb\n", "new/f": b"a\nc", "new/added": b"x\n"})
    patch = subprocess.run([tool("diff"), "-ruN", "old", "new"], cwd=tmp_path, capture_output=True)
    fill(backend.workdir, {"f": b"a\nb\n"})
    sandbox.apply_patch(patch.stdout.decode())
    assert contents(backend.workdir) == contents(tmp_path / "new") and backend.calls == 2


@pytest.mark.parametrize(
    ("before", "hunk", "after"),
    [
        ("f:\n x\ng:\n x\n", ["@@ g:", "- x", "+ y"], "f:\n x\ng:\n y\n"),
        ("A\n f\n x\nB\n f\n x\n", ["@@ B", "@@ f", "- x"], "A\n f\n x\nB\n f\n"),
        ("g:\n x\n", ["@@ g:", " g:", "- x"], "g:\n"),
        ("x\nx\n", ["-x", "+y"], "y\nx\n"),
        ("x\nx\n", ["-x", "+y", "*** End of File"], "x\ny\n"),
        ("a\nb\n", ["@@ a", "+c"], "a\nb\nc\n"),
        ("a\r\nb", ["+c"], "a\r\nb\r\nc"),
        ("x \nx\n", ["-x"], "x \n"),
        ("\ta \nb\n", ["   a", "-b"], "\ta \n"),
        ("\u201cq\u201d\u00a0\u2014\nb\n", [' "q" -', "-b"], "\u201cq\u201d\u00a0\u2014\n"),
        ("a\n\nb\n", [" a", "", "-b", "+c", " "], "a\n\nc\n"),
        ("a\r\nb\nc\r\n", ["-b", "+1", "+2"], "a\r\n1\n2\nc\r\n"),
        ("*** End Patch\nb\n", [" *** End Patch", "-b"], "*** End Patch\n"),
    ],
)
def test_a_codex_hunk_lands_where_codex_puts_it(backend, sandbox, before, hunk, after):
    fill(backend.workdir, {"f": before.encode()})
    sandbox.apply_patch(f"apply_patch <<'EOF'\n{codex('*** Update File: f', *hunk)}EOF")
    assert contents(backend.workdir) == {"f": after.encode()}


HEADER = "--- a/f\n+++ b/f\n"


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("", "not a patch"),
        ("@@ -1 +1 @@\n-a\n+b\n", "not a patch"),
        (codex(), "changes no file"),
        ("*** Begin Patch\n*** Update File: f\n-a\n+b\n", r"expected \*\*\* End Patch"),
        (codex("*** Update File: f"), "lines to change in f"),
        (codex("*** Change File: f", "-a"), "Line 2"),
        (codex("*** Add File: n", "+a", "b"), "Line 4.*starts with \\+"),
        (codex("*** Add File: n/", "+a"), "not the name of a file"),
        (codex("*** Update File: f", "a", "-b"), "Line 3"),
        (codex("*** Update File: f", "@@ absent", "-b"), "no line 'absent'"),
        (codex("*** Update File: f", "-b", "@@", "-a"), "in the file's order"),
        (codex("*** Update File: f", "-a", "*** Update File: link", "-b"), "are one file"),
        (codex("*** Update File: f", "*** Move to: link", "+c"), "are one file"),
        (codex("*** Delete File: f", "*** Delete File: link"), "are one file"),
        (codex("*** Update File: link", "*** Move to: n"), "cannot move a link"),
        (codex("*** Update File: legacy", "+é"), "encoding="),
        (HEADER + "@@ -1,2 +1,2 @@\n-a\nb\n+c\n", "Line 5.*'b'"),
        (HEADER + "@@ -1 +1 @@\n", "Line 4"),
        ("--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+x\n", "there already"),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "has more lines"),
        ("diff --git a/f b/f\nindex 1..2 100644\nBinary files a/f and b/f differ\n", "binary"),
        ("diff --git a/n b/n\nnew file mode 120000\n", "links"),
    ],
)
def test_a_bad_patch_names_its_fault_and_changes_nothing(backend, sandbox, patch, message):
    (fill(backend.workdir, {"f": b"a\nb\n", "legacy": b"\xe9\n"}) / "link").symlink_to("f")
    before = contents(backend.workdir)
    with pytest.raises(EditError, match=message):
        sandbox.apply_patch(patch)
    assert contents(backend.workdir) == before


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("*** Update File: bad/absent\n-a", FileNotFoundError),
        ("*** Delete File: bad/absent", FileNotFoundError),
        ("*** Delete File: bad", IsADirectoryError),
        ("*** Update File: bad/binary\n+a", BinaryFileError),
    ],
)
def test_a_file_that_cannot_be_patched_is_named(backend, sandbox, line, error):
    fill(backend.workdir, {"bad/binary": b"\0"})
    with pytest.raises(error, match="bad"):
        sandbox.apply_patch(codex("*** Add File: new", "+a", line))
    assert set(contents(backend.workdir)) == {"bad/binary"}


def test_a_folder_can_take_the_name_of_a_deleted_file(backend, sandbox):
    fill(backend.workdir, {"a": b"x\n"})
    sandbox.apply_patch(codex("*** Update File: a", "*** Move to: a/b"))
    assert contents(backend.workdir) == {"a/b": b"x\n"}


def test_files_whose_names_share_a_lock_can_change_together(backend, sandbox):
    names = ["x" * 200, "y" * 200]
    fill(backend.workdir, dict.fromkeys(names, b"a\n"))
    sandbox.apply_patch(codex(*(f"*** Update File: {name}\n+b" for name in names)))
    assert contents(backend.workdir) == dict.fromkeys(names, b"a\nb\n")


def test_a_failure_at_the_last_rename_puts_everything_back(backend, tmp_path):
    mv = tmp_path / "mv"
    mv.write_text('#!/bin/sh\ncase $3 in */z) exit 1 ;; esac\nexec /bin/mv "$@"\n')
    mv.chmod(0o755)
    sandbox = Sandbox.wrap(backend.replace_tools(mv=mv))
    files = {"a": b"a long first text\n", "b": b"b\n", "c": b"c\n"}
    os.link(fill(backend.workdir, files) / "c", tmp_path / "hard")
    patch = codex(
        *("*** Update File: a", "-a long first text", "*** Delete File: b"),
        *("*** Update File: c", "+more", "*** Add File: d/e/f", "+f", "*** Add File: z", "+z"),
    )
    with pytest.raises(OSError, match="/z"):
        sandbox.apply_patch(patch)
    assert contents(backend.workdir) == files and len(os.listdir(backend.workdir)) == 3
    assert (tmp_path / "hard").read_bytes() == b"c\n"


def test_the_deletion_of_an_empty_file_spares_one_that_has_been_filled(backend, sandbox):
    patch = "diff --git a/f b/f\ndeleted file mode 100644\nindex e69de29..0000000\n"
    fill(backend.workdir, {"f": b"new work\n"})
    with pytest.raises(EditError, match="more lines"):
        sandbox.apply_patch(patch)
    assert contents(backend.workdir) == {"f": b"new work\n"}
    sandbox.write("f", "")
    sandbox.apply_patch(patch)
    assert contents(backend.workdir) == {}


def test_stray_spaces_after_a_name_or_a_hunk_change_nothing(backend, sandbox):
    fill(backend.workdir, {"f": b"a\nb\n"})
    added = "--- /dev/null \n+++ b/g \n@@ -0,0 +1 @@\n+g\n"
    sandbox.apply_patch(f"{added}--- a/f \n+++ b/f \n@@ -1,2 +1,2 @@\n-a\n+c\n b\n   \n")
    assert contents(backend.workdir) == {"f": b"c\nb\n", "g": b"g\n"}
