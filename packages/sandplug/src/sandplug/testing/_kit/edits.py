"""Rules for `edit`."""

from __future__ import annotations

import codecs
from typing import Any

import pytest

from ... import BinaryFileError, EditError, Sandbox
from .rules import Rules, assert_same, plant, sh


def edited(sb: Sandbox, before: bytes, old: str, new: str, **options: Any) -> tuple[bytes, int]:
    sb.write("f", before)
    count = sb.edit("f", old, new, **options)
    return sb.read_bytes("f"), count


def refusal(sb: Sandbox, before: bytes, old: str, new: str, **options: Any) -> EditError:
    sb.write("f", before)
    with pytest.raises(EditError) as caught:
        sb.edit("f", old, new, **options)
    assert sb.read_bytes("f") == before
    return caught.value


class EditRules(Rules, area="edits"):
    """An edit runs awk in the sandbox. Look at Connection.run, and at the image's awk."""

    def test_an_edit_replaces_one_match(self, sb: Sandbox) -> None:
        assert edited(sb, b"a = 1\nb = 2\n", "b = 2", "b = 3") == (b"a = 1\nb = 3\n", 1)

    def test_an_edit_adds_no_final_newline(self, sb: Sandbox) -> None:
        assert edited(sb, b"\n\na\nb", "a", "x") == (b"\n\nx\nb", 1)

    def test_an_edit_may_span_lines_and_empty_the_file(self, sb: Sandbox) -> None:
        assert edited(sb, b"a\n\nb\n", "a\n\nb\n", "") == (b"", 1)

    def test_text_that_is_not_there_is_refused(self, sb: Sandbox) -> None:
        assert refusal(sb, b"Value\n", "value", "x").matches == 0

    def test_several_matches_are_refused_and_counted(self, sb: Sandbox) -> None:
        assert refusal(sb, b"x x\nx\n", "x", "y").matches == 3

    def test_overlapping_matches_are_several(self, sb: Sandbox) -> None:
        assert refusal(sb, b"aaa", "aa", "b").matches == 2

    def test_empty_old_text_is_refused(self, sb: Sandbox) -> None:
        assert "empty" in str(refusal(sb, b"text", "", "x", replace_all=True))

    def test_replace_all_never_matches_its_own_result(self, sb: Sandbox) -> None:
        assert edited(sb, b"a a\na", "a", "aa", replace_all=True) == (b"aa aa\naa", 3)

    def test_old_and_new_are_literal_text(self, sb: Sandbox) -> None:
        old, new = "^a.*[b]\\n$(x)/'", '& \\1 \\\\ \\n %s $HOME `id` "'
        assert edited(sb, f"<{old}>".encode(), old, new) == (f"<{new}>".encode(), 1)

    def test_new_lines_take_the_crlf_of_the_file(self, sb: Sandbox) -> None:
        assert edited(sb, b"a\r\nb\r\n", "a", "a\nnew") == (b"a\r\nnew\r\nb\r\n", 1)

    def test_lf_matches_crlf(self, sb: Sandbox) -> None:
        assert edited(sb, b"a\r\nb\r\n", "a\nb", "x\ny") == (b"x\r\ny\r\n", 1)

    def test_a_match_in_each_style_of_ending_is_two(self, sb: Sandbox) -> None:
        assert refusal(sb, b"x\ny\nx\r\ny\r\n", "x\ny", "p\nq").matches == 2
        assert sb.edit("f", "x\ny", "p\nq", replace_all=True) == 2
        assert sb.read_bytes("f") == b"p\nq\np\r\nq\r\n"

    def test_mixed_endings_elsewhere_are_kept(self, sb: Sandbox) -> None:
        assert edited(sb, b"a\r\nb\nc\rd\r", "b", "x") == (b"a\r\nx\nc\rd\r", 1)

    def test_an_edit_keeps_a_utf8_bom(self, sb: Sandbox) -> None:
        bom = codecs.BOM_UTF8
        assert edited(sb, bom + b"old\n", "old", "né") == (bom + "né\n".encode(), 1)

    def test_an_edit_keeps_utf16_and_its_bom(self, sb: Sandbox) -> None:
        before, after = (text.encode("utf-16-be") for text in ("\ufeffé\r\n", "\ufeffç\r\nà\r\n"))
        assert edited(sb, before, "é", "ç\nà") == (after, 1)

    def test_an_ascii_edit_keeps_the_bytes_of_a_legacy_file(self, sb: Sandbox) -> None:
        text = "café crème\n".encode("latin-1")
        assert edited(sb, text + b"x = 1\n", "x = 1", "x = 2") == (text + b"x = 2\n", 1)

    def test_any_other_edit_of_a_legacy_file_asks_for_its_encoding(self, sb: Sandbox) -> None:
        assert "encoding=" in str(refusal(sb, "café x\n".encode("latin-1"), "x", "à"))

    def test_half_of_a_double_byte_character_is_never_edited(self, sb: Sandbox) -> None:
        assert "encoding=" in str(refusal(sb, "表\n".encode("shift_jis"), "\\", "/"))

    def test_an_edit_writes_the_named_encoding(self, sb: Sandbox) -> None:
        assert edited(sb, b"caf\xe9\n", "é", "€", encoding="cp1252") == (b"caf\x80\n", 1)

    def test_a_character_that_the_encoding_lacks_is_refused(self, sb: Sandbox) -> None:
        assert "日" in str(refusal(sb, b"caf\xe9\n", "caf", "日", encoding="latin-1"))

    def test_an_edit_of_a_large_file_changes_only_its_match(self, sb: Sandbox) -> None:
        sh(sb, "seq 200000 >f; seq 200000 | sed 's/^123456$/edited/' >expected")
        assert sb.edit("f", "\n123456\n", "\nedited\n") == 1
        assert len(set(sh(sb, "md5sum <f; md5sum <expected").splitlines())) == 1

    def test_a_binary_file_is_not_edited(self, sb: Sandbox) -> None:
        sb.write("f", b"old\0\1\2")
        with pytest.raises(BinaryFileError):
            sb.edit("f", "old", "new")
        assert sb.read_bytes("f") == b"old\0\1\2"

    def test_an_edit_may_hold_24000_cyrillic_letters(self, sb: Sandbox) -> None:
        old, new = "абвгдежз" * 3000, "яюэьыъщш" * 3000
        assert_same(edited(sb, f"<{old}>".encode(), old, new)[0], f"<{new}>".encode())

    def test_an_edit_keeps_mode_symlink_and_hard_link(self, sb: Sandbox) -> None:
        plant(sb, {"file": "old\n"}, "chmod 751 file; ln -s file soft; ln file hard")
        sb.edit("soft", "old", "new")
        assert sh(sb, "stat -c %a file; readlink soft; cat hard") == "751\nfile\nnew\n"

    def test_an_edit_leaves_a_script_executable_and_nothing_beside_it(self, sb: Sandbox) -> None:
        plant(sb, {"tool": "#!/bin/sh\necho old\n"}, "chmod 750 tool")
        sb.edit("tool", "old", "new")
        assert sh(sb, "ls -A; stat -c %a tool; ./tool") == "tool\n750\nnew\n"
