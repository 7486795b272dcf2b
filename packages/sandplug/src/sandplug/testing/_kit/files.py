"""Rules for reading and writing files."""

from __future__ import annotations

import codecs
import random
from pathlib import PurePosixPath

import pytest

from ... import BinaryFileError, ConfigError, Sandbox
from .rules import ODD_NAMES, Rules, assert_same, names, plant, sh

_PAGE = 512 * 1024


class FileRules(Rules, area="files"):
    """File operations are shell scripts. Look at Connection.run and Limits, then at
    SupportsTransfer if you have it, and check that the image has coreutils or BusyBox."""

    def test_commands_see_what_was_written(self, sb: Sandbox) -> None:
        sb.write("note", "é\r\n$HOME `id` \\n")
        assert sh(sb, "cat note") == "é\r\n$HOME `id` \\n"

    def test_read_bytes_sees_what_commands_wrote(self, sb: Sandbox) -> None:
        plant(sb, {"data": bytes(range(256))})
        assert sb.read_bytes("data") == bytes(range(256))

    def test_a_mebibyte_of_random_bytes_comes_back(self, sb: Sandbox) -> None:
        data = random.Random(2).randbytes(2**20)
        sb.write("data", data)
        assert_same(sb.read_bytes("data"), data)

    def test_write_replaces_all_of_a_file(self, sb: Sandbox) -> None:
        plant(sb, {"a": "a long first text", "b": "another"})
        sb.write("a", "short")
        sb.write("b", b"")
        assert sh(sb, "cat a b") == "short"

    def test_write_makes_parents_and_leaves_nothing_else(self, sb: Sandbox) -> None:
        sb.write("a/b/c", "deep")
        assert sh(sb, "find . | sort") == ".\n./a\n./a/b\n./a/b/c\n"

    def test_a_new_file_is_like_one_that_a_command_makes(self, sb: Sandbox) -> None:
        """Files must be written as the user that runs commands."""
        sb.write("ours", "")
        ours, theirs = sh(sb, ": >theirs; stat -c '%a %u %g' ours theirs").splitlines()
        assert ours == theirs

    def test_write_keeps_mode_symlink_and_hard_link(self, sb: Sandbox) -> None:
        plant(sb, {"file": "old"}, "chmod 751 file; ln -s file soft; ln file hard")
        sb.write("soft", "new\n")
        assert sh(sb, "stat -c %a file; readlink soft; cat hard") == "751\nfile\nnew\n"

    def test_write_through_a_dangling_link_makes_its_target(self, sb: Sandbox) -> None:
        sh(sb, "ln -s target link")
        sb.write("link", "made\n")
        assert sh(sb, "cat target; readlink link") == "made\ntarget\n"

    def test_paths_may_be_absolute_or_path_objects(self, sb: Sandbox) -> None:
        sb.write(f"{sb.workdir}//a/./b", "found")
        assert sb.read_bytes(PurePosixPath("a/../a/b")) == b"found"

    def test_a_name_may_have_255_bytes(self, sb: Sandbox) -> None:
        name = "é" * 127 + "x"
        sb.write(name, "old")
        sb.edit(name, "old", "new")
        assert sh(sb, "ls | wc -l; cat ./*").split() == ["1", "new"]

    def test_odd_names_work_in_every_operation(self, sb: Sandbox) -> None:
        for name in ODD_NAMES:
            sb.write(name, "old\n")
            assert sb.edit(name, "old", "new") == 1
            assert sb.read(name).text == "new\n"
        assert names(sb, sb.ls()) == names(sb, sb.grep("new")) == sorted(ODD_NAMES)
        assert names(sb, sb.glob("**/*")) == sorted(ODD_NAMES)

    def test_a_folder_may_have_an_odd_name(self, sb: Sandbox) -> None:
        name = "-" + "".join(ODD_NAMES) + "\n"
        sb.mkdir(name)
        assert sb.execute("echo hit >f", cwd=name).exit_code == 0
        assert sb.stat(name).path == f"{sb.workdir}/{name}"
        assert names(sb, sb.ls(name)) == names(sb, sb.grep("hit", name)) == [f"{name}/f"]
        sb.remove(name, recursive=True)
        assert sb.ls() == []

    def test_a_dash_and_a_tilde_are_plain_names(self, sb: Sandbox) -> None:
        plant(sb, {"-": "dash", "~": "tilde", "~x": "other"})
        assert [sb.read(name).text for name in ("-", "./~", "~x")] == ["dash", "tilde", "other"]

    def test_a_leading_tilde_is_the_home_of_commands(self, sb: Sandbox) -> None:
        """Requests must get the same HOME as commands."""
        home = sh(sb, 'cd && printf %s "$PWD"')
        assert sb.stat("~").path == sb.stat("~/.").path == home

    def test_every_printable_ascii_character_works_in_names_and_content(self, sb: Sandbox) -> None:
        """The transport must not take any character, such as ~, for an escape of its own."""
        printable = "".join(map(chr, range(32, 127)))
        name, text = printable.replace("/", ""), f"~\n~.\n{printable}\n~"
        sb.write(name, text)
        assert names(sb, sb.ls()) == names(sb, sb.grep(printable)) == [name]
        assert sb.edit(name, printable, printable[::-1]) == 1
        assert sb.read(name).text == sh(sb, "cat ./*") == text.replace(printable, printable[::-1])

    def test_files_named_like_modules_or_tools_disturb_nothing(self, sb: Sandbox) -> None:
        traps = ("types.py", "json.py", "base64.py", "cat", "awk", "sh")
        plant(sb, dict.fromkeys(traps, "exit(1)\n"), "chmod +x ./*")
        sb.write("note", "old")
        sb.edit("note", "old", "new")
        assert sb.read("note").text == "new"
        assert names(sb, sb.grep("new")) == names(sb, sb.glob("n*")) == ["note"]

    def test_a_missing_file_raises_and_is_named(self, sb: Sandbox) -> None:
        for attempt in (sb.read, sb.read_bytes, sb.stat, sb.remove, lambda p: sb.edit(p, "a", "b")):
            with pytest.raises(FileNotFoundError, match="absent"):
                attempt("absent")

    def test_a_folder_is_not_a_file(self, sb: Sandbox) -> None:
        sb.mkdir("dir")
        for attempt in (
            sb.read,
            sb.read_bytes,
            lambda path: sb.write(path, "x"),
            lambda path: sb.edit(path, "a", "b"),
        ):
            with pytest.raises(IsADirectoryError, match="dir"):
                attempt("dir")

    def test_a_file_is_not_a_folder(self, sb: Sandbox) -> None:
        plant(sb, {"file": "kept"})
        for attempt in (sb.read, sb.mkdir, lambda path: sb.write(path, "x")):
            with pytest.raises(NotADirectoryError, match="file"):
                attempt("file/inner")

    def test_operations_have_the_rights_of_commands(self, sb: Sandbox) -> None:
        """Requests and commands must run as the same user."""
        if sb.execute("echo old >locked; chmod 000 locked; cat locked").exit_code == 0:
            sb.write("locked", "root may")
            assert sb.read("locked").text == "root may"
            return
        for attempt in (sb.read, sb.read_bytes, lambda path: sb.write(path, "x")):
            with pytest.raises(PermissionError, match="locked"):
                attempt("locked")
        sb.remove("locked")  # A later snapshot of this shared sandbox may have to read it.

    def test_a_named_pipe_or_a_loop_of_links_raises(self, sb: Sandbox) -> None:
        sh(sb, "mkfifo pipe; ln -s loop loop")
        for attempt, path in ((sb.read, "pipe"), (sb.read_bytes, "pipe"), (sb.read, "loop")):
            with pytest.raises(OSError, match=path):
                attempt(path)

    def test_an_empty_path_or_one_with_nul_is_refused(self, sb: Sandbox) -> None:
        for path in ("", "a\0b"):
            with pytest.raises(ConfigError):
                sb.write(path, "x")

    def test_stat_gives_path_kind_size_and_time(self, sb: Sandbox) -> None:
        plant(sb, {"dir/file": "12345"}, "TZ=UTC touch -t 200109090146.40 dir/file")
        info = sb.stat("dir/file")
        assert (info.path, info.is_dir) == (f"{sb.workdir}/dir/file", False)
        assert (info.size, info.modified) == (5, 1_000_000_000)
        assert sb.stat("dir").is_dir

    def test_mkdir_makes_parents_only_if_asked(self, sb: Sandbox) -> None:
        with pytest.raises(FileNotFoundError):
            sb.mkdir("a/b")
        sb.mkdir("a/b", parents=True)
        assert sb.stat("a/b").is_dir

    def test_mkdir_accepts_an_existing_folder_only_if_asked(self, sb: Sandbox) -> None:
        plant(sb, {"dir/file": ""})
        sb.mkdir("dir", exist_ok=True)
        with pytest.raises(FileExistsError):
            sb.mkdir("dir")
        with pytest.raises(FileExistsError):
            sb.mkdir("dir/file", exist_ok=True)

    def test_remove_takes_a_file_or_an_empty_folder(self, sb: Sandbox) -> None:
        plant(sb, {"*": "", "other": ""}, "mkdir empty")
        sb.remove("*")
        sb.remove("empty")
        assert sh(sb, "ls") == "other\n"

    def test_remove_takes_a_full_folder_only_if_recursive(self, sb: Sandbox) -> None:
        plant(sb, {"dir/sub/file": ""})
        with pytest.raises(OSError, match="dir"):
            sb.remove("dir")
        sb.remove("dir", recursive=True)
        assert sh(sb, "ls") == ""

    def test_remove_never_follows_a_link(self, sb: Sandbox) -> None:
        plant(sb, {"real/file": "kept"}, "ln -s real link; ln -s nowhere dangling")
        sb.remove("link/", recursive=True)
        sb.remove("dangling")
        assert sh(sb, "ls; cat real/file") == "real\nkept"


class ReadingRules(Rules, area="reading"):
    """Look at Connection.run and Limits.reply_bytes: a page may take several replies."""

    def test_read_gives_the_text_and_its_line_count(self, sb: Sandbox) -> None:
        plant(sb, {"f": "é\n\n  three\n"})
        page = sb.read("f")
        assert (page.text, page.total_lines, page.next_offset) == ("é\n\n  three\n", 3, None)
        assert (page.truncated, page.encoding, page.warning) == (False, "utf-8", None)

    def test_a_final_newline_and_an_empty_file_are_told_apart(self, sb: Sandbox) -> None:
        plant(sb, {"a": "x", "b": "x\n", "c": ""})
        pages = [(page.text, page.total_lines) for page in map(sb.read, "abc")]
        assert pages == [("x", 1), ("x\n", 1), ("", 0)]

    def test_offset_counts_lines_from_0(self, sb: Sandbox) -> None:
        sh(sb, "seq 0 9 >f")
        page = sb.read("f", offset=3, limit=2)
        assert (page.text, page.next_offset, page.total_lines) == ("3\n4\n", 5, 10)
        assert sb.read("f", offset=8, limit=2).next_offset is None

    def test_pages_add_up_to_a_large_file(self, sb: Sandbox) -> None:
        sh(sb, "seq 11999 >f; printf end >>f")
        pages = [sb.read("f", limit=5000)]
        while pages[-1].next_offset and len(pages) < 9:
            pages.append(sb.read("f", pages[-1].next_offset, 5000))
        assert [page.next_offset for page in pages] == [5000, 10000, None]
        expected = "".join(f"{number}\n" for number in range(1, 12000)) + "end"
        assert_same("".join(page.text for page in pages), expected)

    def test_an_offset_past_the_end_warns(self, sb: Sandbox) -> None:
        plant(sb, {"f": "one\n"})
        page = sb.read("f", offset=5)
        assert (page.text, page.total_lines, page.next_offset) == ("", 1, None) and page.warning

    def test_a_page_holds_whole_lines_up_to_512_kib(self, sb: Sandbox) -> None:
        sh(sb, "for n in 1 2; do head -c 300000 /dev/zero | tr '\\0' $n; echo; done >f")
        page = sb.read("f")
        assert_same(page.text, "1" * 300_000 + "\n")
        assert (page.next_offset, page.truncated) == (1, False)

    def test_a_huge_line_is_cut_and_flagged(self, sb: Sandbox) -> None:
        sh(sb, "head -c 20000000 /dev/zero | LC_ALL=C tr '\\0' '\\377' >f")
        page = sb.read("f", limit=1)
        size = len(page.text)
        sb.remove("f")
        assert page.truncated and page.warning and 0 < size <= _PAGE

    def test_crlf_reads_as_lf_and_nothing_else_ends_a_line(self, sb: Sandbox) -> None:
        plant(sb, {"f": "a\r\nb\rc\x0c\u2028\x85d\r\n"})
        page = sb.read("f")
        assert (page.text, page.total_lines) == ("a\nb\rc\x0c\u2028\x85d\n", 2)

    def test_a_utf8_bom_is_left_out(self, sb: Sandbox) -> None:
        plant(sb, {"f": codecs.BOM_UTF8 + b"text\n"})
        assert sb.read("f").text == "text\n"

    def test_utf16_with_a_bom_reads_as_text(self, sb: Sandbox) -> None:
        orders = ("utf-16-le", "utf-16-be")
        plant(sb, {order: "\ufeffĊਊ\r\nçà😀\r\n".encode(order) for order in orders})
        for order in orders:
            page = sb.read(order, offset=1)
            assert (page.text, page.total_lines, page.encoding) == ("çà😀\n", 2, "utf-16")

    def test_a_legacy_encoding_is_never_guessed(self, sb: Sandbox) -> None:
        plant(sb, {"f": "café\n".encode("latin-1")})
        page = sb.read("f")
        assert page.text == "caf\ufffd\n" and "encoding=" in (page.warning or "")

    def test_a_named_encoding_is_used(self, sb: Sandbox) -> None:
        plant(sb, {"f": "表示\n".encode("shift_jis")})
        page = sb.read("f", encoding="Shift-JIS")
        assert (page.text, page.warning) == ("表示\n", None)

    def test_binary_content_points_to_read_bytes(self, sb: Sandbox) -> None:
        plant(sb, {"f": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"})
        with pytest.raises(BinaryFileError, match="read_bytes"):
            sb.read("f")
