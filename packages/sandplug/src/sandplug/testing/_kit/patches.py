"""Rules for `apply_patch`."""

from __future__ import annotations

import codecs
from concurrent.futures import ThreadPoolExecutor

import pytest

from ... import EditError, FileChange, Sandbox
from .rules import ODD_NAMES, Rules, plant, sh


def codex(*lines: str) -> str:
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])


class PatchRules(Rules, area="patches"):
    """A patch reads its files in one request and writes them in another. Look at Connection.run
    and Limits, then at SupportsTransfer if you have it."""

    def test_a_patch_adds_changes_moves_and_deletes_files(self, sb: Sandbox) -> None:
        plant(sb, {"a": "1\n2\n", "b": "b\n", "c": "c\n"}, "chmod 750 a b")
        changes = sb.apply_patch(
            codex(
                *("*** Add File: new/é", "+$(é)", "*** Update File: a", "@@", " 1", "-2", "+3"),
                *("*** Update File: b", "*** Move to: d", "-b", "+d", "*** Delete File: c"),
            )
        )
        assert changes == [
            FileChange(f"{sb.workdir}/new/é", "added"),
            FileChange(f"{sb.workdir}/a", "modified"),
            FileChange(f"{sb.workdir}/d", "moved", f"{sb.workdir}/b"),
            FileChange(f"{sb.workdir}/c", "deleted"),
        ]
        seen = sh(sb, "ls -A; cat new/* a d; stat -c %a a d").split()
        assert seen == ["a", "d", "new", "$(é)", "1", "3", "d", "750", "750"]

    def test_the_line_numbers_of_a_diff_are_only_hints(self, sb: Sandbox) -> None:
        plant(sb, {"src/f": "x\na\nx\nb\nx\n"})
        sb.apply_patch(
            "--- a/f\n+++ b/f\n@@ -3 +3 @@\n-x\n+y\n@@ -90,7 +90,9 @@\n b\n-x\n+z\n", cwd="src"
        )
        assert sb.read_bytes("src/f") == b"x\na\ny\nb\nz\n"

    def test_a_patch_with_lines_that_are_not_there_changes_nothing(self, sb: Sandbox) -> None:
        plant(sb, {"a": "a\n", "second": "b\n"})
        text = codex("*** Update File: a", "-a", "+x", "*** Update File: second", "-absent", "+y")
        with pytest.raises(EditError, match=r"(?s)second.*absent"):
            sb.apply_patch(text)
        assert sh(sb, "ls -A; cat a second") == "a\nsecond\na\nb\n"

    def test_a_patch_that_cannot_write_one_file_changes_nothing(self, sb: Sandbox) -> None:
        plant(sb, {"a": "a\n", "b": "b\n", "z": "z\n"})
        with pytest.raises(NotADirectoryError, match="z/inner"):
            sb.apply_patch(
                codex(
                    *("*** Update File: a", "-a", "+x", "*** Delete File: b"),
                    *("*** Add File: new/deep/f", "+f", "*** Add File: z/inner", "+i"),
                )
            )
        assert sh(sb, "ls -A; cat a b") == "a\nb\nz\na\nb\n"

    def test_a_patch_keeps_endings_encodings_and_links(self, sb: Sandbox) -> None:
        kinds = {"bom": "utf-8-sig", "wide": "utf-16", "legacy": "latin-1"}
        files = {name: "one\r\ntwo\r\ncafé".encode(codec) for name, codec in kinds.items()}
        plant(sb, files, "ln -s bom soft; ln wide hard")
        hunk = (" one", "-two", "+2", "+3")
        names = ("soft", "wide", "legacy")
        sb.apply_patch(codex(*(line for n in names for line in (f"*** Update File: {n}", *hunk))))
        for name, codec in zip(("bom", "hard", "legacy"), kinds.values(), strict=True):
            assert sb.read_bytes(name) == "one\r\n2\r\n3\r\ncafé".encode(codec)

    def test_a_patch_may_be_saved_with_a_bom_and_crlf(self, sb: Sandbox) -> None:
        plant(sb, {"f": "a\n"})
        bom = codecs.BOM_UTF8.decode()
        sb.apply_patch(bom + "--- a/f\n+++ b/f\n@@ -1 +1,2 @@\n a\n+b\n".replace("\n", "\r\n"))
        sb.apply_patch(bom + codex("*** Update File: f", " b", "+c").replace("\n", "\r\n"))
        assert sb.read_bytes("f") == b"a\nb\nc\n"

    def test_names_in_a_patch_are_never_shell_code(self, sb: Sandbox) -> None:
        odd = [name for name in ODD_NAMES if name == name.strip() and "\n" not in name]
        sb.apply_patch(codex(*(line for n in odd for line in (f"*** Add File: {n}", f"+{n}"))))
        assert [match.text for match in sb.grep("")] == sorted(odd)

    def test_concurrent_patches_all_land(self, sb: Sandbox) -> None:
        plant(sb, dict.fromkeys("ab", "0\n1\n2\n3\n"))

        def patch(number: int) -> None:
            names, hunk = "ab" if number % 2 else "ba", (f"-{number}", "+x")
            sb.apply_patch(codex(*(x for n in names for x in (f"*** Update File: {n}", *hunk))))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(patch, range(4)))
        assert sh(sb, "ls -A; cat a b").split() == ["a", "b", *"x" * 8]
