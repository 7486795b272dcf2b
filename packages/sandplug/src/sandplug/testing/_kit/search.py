"""Rules for `ls`, `glob` and `grep`."""

from __future__ import annotations

import codecs

import pytest

from ... import ConfigError, GrepMatch, Listing, Sandbox
from .rules import Rules, names, plant, sh
from .subject import Subject

_TREE: dict[str, str | bytes] = {
    ".hidden.py": "needle\n",
    "B.txt": "Needle\nÉCOLE\n",
    "a.py": "one\nneedle two\nthree needle needle",
    "ab.ts": "needle\n",
    "é.md": "a.c\nabc\n-v x\n$(touch x) 'q' \\d\n",
    "src/b.py": "needle\n",
    "src/deep/c.py": "x = 12\n",
    "src/deep/d.ts": "needle\n",
    "odd/[x].dat": b"needle\0\1",
}


def texts(matches: Listing[GrepMatch]) -> list[str]:
    assert not matches.truncated, matches.warning
    return [match.text for match in matches]


class SearchRules(Rules, area="search"):
    """Searches run find, stat and grep in the sandbox. Look at Connection.run and
    Limits.reply_bytes, and check that the image has those from GNU or BusyBox."""

    @pytest.fixture(scope="class")
    @classmethod
    def tree(cls, subject: Subject) -> Sandbox:
        """A folder that no rule changes."""
        sb = subject.in_new_folder()
        plant(sb, _TREE, "mkdir odd/empty; ln -s .. odd/up; ln -s nowhere odd/dangling")
        return sb

    def test_ls_gives_one_level_sorted_with_hidden_names(self, tree: Sandbox) -> None:
        expected = [".hidden.py", "B.txt", "a.py", "ab.ts", "odd", "src", "é.md"]
        assert names(tree, tree.ls()) == expected

    def test_ls_gives_kinds_and_sizes(self, tree: Sandbox) -> None:
        file, folder = tree.ls("src/")
        assert (file.is_dir, file.size, folder.is_dir) == (False, 7, True)
        assert file == tree.stat("src/b.py")

    def test_ls_shows_links_even_dangling_ones(self, tree: Sandbox) -> None:
        kinds = {info.path.rpartition("/")[2]: info.is_dir for info in tree.ls("odd")}
        assert kinds == {"[x].dat": False, "dangling": False, "empty": True, "up": True}

    def test_an_empty_folder_or_no_match_is_an_empty_result(self, tree: Sandbox) -> None:
        for result in (tree.ls("odd/empty"), tree.glob("nothing/*.c"), tree.grep("haystack")):
            assert names(tree, result) == []

    def test_a_missing_path_is_never_an_empty_result(self, tree: Sandbox) -> None:
        for attempt in (tree.ls, lambda p: tree.glob("*", p), lambda p: tree.grep("x", p)):
            with pytest.raises(FileNotFoundError, match="absent"):
                attempt("absent")

    def test_ls_of_a_file_raises(self, tree: Sandbox) -> None:
        with pytest.raises(NotADirectoryError, match="a.py"):
            tree.ls("a.py")

    def test_a_closed_folder_is_never_an_empty_result(self, sb: Sandbox) -> None:
        plant(sb, {"closed/f": "needle"})
        is_root = sb.execute("chmod 000 closed; ls closed").exit_code == 0
        try:
            found = sb.grep("needle")
            assert (len(found), found.truncated) == ((1, False) if is_root else (0, True))
            if not is_root:
                with pytest.raises(PermissionError, match="closed"):
                    sb.ls("closed")
        finally:
            sh(sb, "chmod 700 closed")

    def test_2000_files_are_all_listed(self, sb: Sandbox) -> None:
        sh(sb, "seq 1000 2999 | xargs touch")
        assert names(sb, sb.ls()) == [str(number) for number in range(1000, 3000)]

    def test_a_star_stays_within_one_name(self, tree: Sandbox) -> None:
        assert names(tree, tree.glob("*.py")) == [".hidden.py", "a.py"]
        assert names(tree, tree.glob("*/*.py")) == ["src/b.py"]

    def test_two_stars_match_any_number_of_folders(self, tree: Sandbox) -> None:
        assert names(tree, tree.glob("src/**/*.py")) == ["src/b.py", "src/deep/c.py"]

    def test_a_question_mark_matches_one_character(self, tree: Sandbox) -> None:
        assert names(tree, tree.glob("?.??")) == ["a.py", "é.md"]

    def test_brackets_match_a_set_or_its_opposite(self, tree: Sandbox) -> None:
        assert names(tree, tree.glob("[a-c].*")) == ["a.py"]
        assert names(tree, tree.glob("[!a-z].*")) == ["B.txt", "é.md"]

    def test_braces_match_either_text_once(self, tree: Sandbox) -> None:
        assert names(tree, tree.glob("{a*,*.ts,src/*.py}")) == ["a.py", "ab.ts", "src/b.py"]

    def test_braces_may_nest(self, tree: Sandbox) -> None:
        pattern = ",".join(f"{name}/*.{{py,ts}}" for name in ("src", *"abcdefg"))
        assert names(tree, tree.glob(f"{{{pattern}}}")) == ["src/b.py"]

    def test_each_alternative_may_name_a_link_to_a_folder(self, tree: Sandbox) -> None:
        expected = ["odd/up/ab.ts", "src/deep/d.ts"]
        assert names(tree, tree.glob("{odd/up,src/deep,absent}/*.ts")) == expected
        assert names(tree, tree.grep("needle", glob="{odd/up,src/deep}/*.ts")) == expected

    def test_an_accent_matches_however_it_is_composed(self, sb: Sandbox) -> None:
        both = ["caf\u00e9/re\u0301sume\u0301.txt", "caf\u00e9/r\u00e9sum\u00e9.md"]
        plant(sb, dict.fromkeys(both, ""))
        assert names(sb, sb.glob("cafe\u0301/r\u00e9sum\u00e9*")) == both

    def test_a_wildcard_can_be_escaped(self, tree: Sandbox) -> None:
        assert names(tree, tree.glob(r"odd/\[x].dat")) == ["odd/[x].dat"]

    def test_glob_finds_folders_and_starts_at_its_path(self, tree: Sandbox) -> None:
        assert names(tree, tree.glob("**/d*", "src")) == ["src/deep", "src/deep/d.ts"]

    def test_a_search_does_not_follow_links_round_a_loop(self, tree: Sandbox) -> None:
        assert tree.glob("**/*.py", "odd") == [] and tree.grep("one", "odd") == []

    def test_patterns_are_never_shell_code(self, tree: Sandbox) -> None:
        assert tree.glob("$(touch x)'; touch x; '") == []
        assert texts(tree.grep("$(touch x) 'q' \\d")) == ["$(touch x) 'q' \\d"]
        assert tree.glob("x") == []

    def test_grep_gives_each_line_once_counted_from_1(self, tree: Sandbox) -> None:
        path = f"{tree.workdir}/a.py"
        expected = [GrepMatch(path, 2, "needle two"), GrepMatch(path, 3, "three needle needle")]
        assert tree.grep("needle", "a.py") == expected

    def test_grep_searches_hidden_files_but_not_binary_ones(self, tree: Sandbox) -> None:
        expected = [".hidden.py", "a.py", "a.py", "ab.ts", "src/b.py", "src/deep/d.ts"]
        assert names(tree, tree.grep("needle")) == expected

    def test_grep_is_literal_by_default(self, tree: Sandbox) -> None:
        assert texts(tree.grep("a.c")) == ["a.c"]
        assert texts(tree.grep("-v")) == ["-v x"]

    def test_grep_takes_regular_expressions_as_python_writes_them(self, tree: Sandbox) -> None:
        assert texts(tree.grep(r"^\w\s=\s\d{2}$|^(?:abc)+?$", regex=True)) == ["x = 12", "abc"]

    def test_a_word_boundary_knows_letters_beyond_ascii(self, sb: Sandbox) -> None:
        plant(sb, {"f": "un café\ncafés\nдобрый мир\nмировой\ncaf\n"})
        found = sb.grep(r"\bcafé\b|\bмир\b|\bcaf\b", regex=True)
        assert texts(found) == ["un café", "добрый мир", "caf"]

    def test_grep_can_give_the_lines_round_a_match(self, sb: Sandbox) -> None:
        text = "hit\r\n2\r\nhit\r\n--\r\n5\r\n6\r\n7\r\n8\r\nhit"
        plant(sb, {"a-1-b": text, "wide": text.encode("utf-16")})
        around = [((), ("2", "hit")), (("hit", "2"), ("--", "5")), (("7", "8"), ())]
        assert [(match.before, match.after) for match in sb.grep("hit", context=2)] == around * 2

    def test_a_bad_regular_expression_is_never_an_empty_result(self, tree: Sandbox) -> None:
        with pytest.raises(ConfigError):
            tree.grep("(", regex=True)

    def test_grep_can_ignore_case_beyond_ascii(self, tree: Sandbox) -> None:
        assert texts(tree.grep("NEEDLE", "B.txt", ignore_case=True)) == ["Needle"]
        assert texts(tree.grep("école", ignore_case=True)) == ["ÉCOLE"]

    def test_grep_and_glob_share_one_dialect(self, tree: Sandbox) -> None:
        searched = set(names(tree, tree.grep("", glob="*.{py,ts}")))
        assert searched == set(names(tree, tree.glob("**/*.{py,ts}"))) and len(searched) == 6

    def test_a_glob_with_a_slash_starts_at_the_path_of_grep(self, tree: Sandbox) -> None:
        assert names(tree, tree.grep("needle", glob="src/*")) == ["src/b.py"]

    def test_max_count_keeps_the_first_matches_and_flags_the_rest(self, tree: Sandbox) -> None:
        everything, first = tree.grep("needle", max_count=6), tree.grep("needle", max_count=5)
        assert first == everything[:5] and first.truncated and not everything.truncated

    def test_grep_shows_lines_as_read_does(self, sb: Sandbox) -> None:
        text = "key = 1\r\n"
        plant(sb, {"a": text, "b": codecs.BOM_UTF8 + text.encode(), "c": text.encode("utf-16")})
        assert texts(sb.grep("^key = 1$", regex=True)) == ["key = 1"] * 3

    def test_grep_searches_a_file_in_a_legacy_encoding(self, sb: Sandbox) -> None:
        plant(sb, {"f": b"caf\xe9 needle\n"})
        assert texts(sb.grep("needle")) == ["caf\ufffd needle"]

    def test_a_match_in_a_10_mb_line_is_small_and_flagged(self, sb: Sandbox) -> None:
        sh(sb, "head -c 10000000 /dev/zero | tr '\\0' x >f; echo needle >>f")
        found = sb.grep("needle")
        sb.remove("f")
        assert found.truncated and [len(match.text) <= 2000 for match in found] == [True]
