"""`edit`, `read`, `glob` and `grep` against plain Python models, with each kind of tools."""

import codecs
import fnmatch
import os
import re

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from sandplug import BinaryFileError, EditError, Sandbox
from tests.support.backends import TRANSPORTS, Shell, open_transport, tool


@pytest.fixture(scope="module", params=["local", "busybox", "another awk and no rg"])
def sandbox(request, tmp_path_factory):
    if request.param in TRANSPORTS:
        with open_transport(request.param) as opened:
            yield opened
    else:
        awk = tool("mawk" if os.path.samefile(tool("awk"), tool("gawk")) else "gawk")
        yield Sandbox.wrap(Shell(tmp_path_factory.mktemp("shell")).replace_tools(rg=None, awk=awk))


def texts(*atoms, min_size=0, max_size=12):
    return st.lists(st.sampled_from(atoms), min_size=min_size, max_size=max_size).map("".join)


ATOMS = ("a", "a", "b", "\n", "\n", "é", "%s", "\\", "&", " ", ".")
CONTENT = st.one_of(
    texts(*ATOMS),
    texts(*ATOMS).map(lambda text: text.replace("\n", "\r\n")),
    texts(*ATOMS, "\r\n", "\r", "\x01"),
)
SAVED_AS = st.sampled_from(
    [(b"", "utf-8")] * 3 + [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")]
)


def model_edit(content, old, new, replace_all):
    """The edited text and the count, or None and the number of matches."""
    units = re.findall(r"\r\n|.", content, re.S)
    shown = [unit[-1] for unit in units]
    starts = [at for at in range(len(units)) if shown[at : at + len(old)] == list(old)]
    if not starts or (len(starts) > 1 and not replace_all):
        return None, len(starts)
    edited, position, count = "", 0, 0
    for at in starts:
        if at >= position:
            endings = [unit for unit in units[at:] + units[:at][::-1] if unit[-1] == "\n"]
            edited += "".join(units[position:at]) + new.replace("\n", [*endings, "\n"][0])
            position, count = at + len(old), count + 1
    return edited + "".join(units[position:]), count


@given(CONTENT, SAVED_AS, st.data(), texts(*ATOMS, max_size=3), st.booleans())
def test_edit_agrees_with_the_model(sandbox, content, saved_as, data, new, replace_all):
    shown = content.replace("\r\n", "\n")
    start = data.draw(st.integers(0, len(shown)))
    old = shown[start : start + data.draw(st.integers(1, 3))] or "b"
    assume("\r\n" not in old)
    bom, codec = saved_as
    sandbox.write("edited", bom + content.encode(codec))
    expected, count = model_edit(content, old, new, replace_all)
    if expected is None:
        with pytest.raises(EditError) as refusal:
            sandbox.edit("edited", old, new, replace_all)
        assert refusal.value.matches == count
    else:
        assert sandbox.edit("edited", old, new, replace_all) == count
    wanted = content if expected is None else expected
    assert sandbox.read_bytes("edited") == bom + wanted.encode(codec)


@given(st.lists(st.sampled_from(b"a\x80\x90\xa0\xbf\xc2\xe0\xe1\xed\xf0\xf4\xf5"), max_size=5))
@example([0xF0, 0x90, 0x80, 0x80])
@example([0xF0, 0x90, 0x80, 0x80, 0x80])
@example([0xE1, 0x80, 0x80, 0xC2, 0x80])
@example([0xED, 0xA0, 0x80])
def test_a_non_ascii_edit_needs_exactly_valid_utf8(sandbox, tail):
    content = b"x " + bytes(tail)
    sandbox.write("legacy", content)
    if "\ufffd" in content.decode(errors="replace"):
        with pytest.raises(EditError, match="encoding="):
            sandbox.edit("legacy", "x", "é")
        assert sandbox.read_bytes("legacy") == content
    else:
        sandbox.edit("legacy", "x", "é")
        assert sandbox.read_bytes("legacy") == "é".encode() + content[1:]


@given(CONTENT, SAVED_AS, st.booleans(), st.integers(1, 4))
def test_pages_add_up_to_the_file(sandbox, content, saved_as, large, limit):
    content = ("p" * 40_000 + "\n") * large + content
    sandbox.write("paged", saved_as[0] + content.encode(saved_as[1]))
    lines = re.findall(r"[^\n]*\n|[^\n]+", content.replace("\r\n", "\n"))
    offset = 0
    while offset is not None:
        page = sandbox.read("paged", offset, limit)
        assert page.text == "".join(lines[offset : offset + limit])
        assert (page.total_lines, page.truncated, page.warning) == (len(lines), False, None)
        assert page.next_offset == (offset + limit if offset + limit < len(lines) else None)
        offset = page.next_offset


FOLDERS = ["a", "a/b", "a/b/a", ".h", "é", "a\n."]
NAMES = ["ab", "b.py", "é.ts", ".b", "a+b", "[a]", "a:1:b", "-", "^"]
FILES = [f"{folder}{name}" for folder in ["", *(f"{each}/" for each in FOLDERS)] for name in NAMES]
LINES = ["ab", "Ab 12", "é É", "a.b", "", "x*[y]", "привет Мир", "b\ta", "-e \\", "a€b"]
SEGMENT = st.just("**") | texts(
    *("a", "b", "é", ".", "*", "*", "?", "[ab]", "[!a]", "[à-ü]", "+", "py", "{a,b}", "{py,ts}"),
    *("^", "[[]", "[+^-]"),
    min_size=1,
    max_size=3,
).filter(lambda segment: segment.strip(".") and "**" not in segment)
PATTERNS = st.lists(SEGMENT, min_size=1, max_size=3).map("/".join)


def lines_of(name):
    start = FILES.index(name)
    return [LINES[(start + step * 3) % len(LINES)] for step in range(3)]


@pytest.fixture(scope="module")
def tree(sandbox, tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for index, name in enumerate(FILES):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = "".join(line + ("\r\n" if index % 2 else "\n") for line in lines_of(name))
        codec = "utf-16" if index == 20 else "utf-8-sig" if index % 7 == 0 else "utf-8"
        (root / name).write_bytes(text.encode(codec))
    sandbox.upload(root, "tree")
    return f"{sandbox.workdir}/tree"


def model_match(pattern, path):
    if braces := re.search(r"\{(\w+),(\w+)\}", pattern):
        return any(
            model_match(pattern.replace(braces[0], each, 1), path) for each in braces.groups()
        )

    def match(segments, names):
        if not segments or not names:
            return not segments and not names
        if segments[0] == "**":
            rest = segments[1:]
            return not rest or any(match(rest, names[skip:]) for skip in range(len(names)))
        return fnmatch.fnmatchcase(names[0], segments[0]) and match(segments[1:], names[1:])

    return match(pattern.split("/"), path.split("/"))


@given(PATTERNS)
@example("**/*.{py,ts}")
@example("a/**/?")
@example("*/?.ts")
def test_glob_agrees_with_the_model(sandbox, tree, pattern):
    expected = sorted(f"{tree}/{path}" for path in FILES + FOLDERS if model_match(pattern, path))
    assert [entry.path for entry in sandbox.glob(pattern, tree)] == expected


REGEXES = texts(
    *("a", "b", "é", "м", ".", ".*", "b?", r"\d+", r"\w", r"\W", r"\s", r"\S+", "[а-я]{2}"),
    *("[^a]", r"\.", r"\[", "(a|é|)", "(?:b|1)+?", r"[\\*-]", " "),
    min_size=1,
    max_size=3,
)
SEARCHES = st.one_of(
    st.tuples(
        st.sampled_from(["a", "É", "a.b", "*[", "-e", "\\", "мир", "b\t", ""]), st.just(False)
    ),
    st.tuples(
        st.builds("{}{}{}".format, texts("^", max_size=1), REGEXES, texts("$", max_size=1)),
        st.just(True),
    ),
)


@given(
    SEARCHES,
    st.booleans(),
    st.sampled_from([None, "*.{py,ts}", "a/*", "?"]),
    st.sampled_from([3, 1000]),
)
def test_grep_agrees_with_the_model(sandbox, tree, search, ignore_case, glob, max_count):
    pattern, regex = search
    model = re.compile(pattern if regex else re.escape(pattern), re.I * ignore_case)
    expected = [
        (f"{tree}/{name}", number, line)
        for name in sorted(FILES)
        if not glob or model_match(glob if "/" in glob else f"**/{glob}", name)
        for number, line in enumerate(lines_of(name), start=1)
        if model.search(line)
    ]
    found = sandbox.grep(
        pattern, tree, glob, regex=regex, ignore_case=ignore_case, max_count=max_count
    )
    assert [(match.path, match.line, match.text) for match in found] == expected[:max_count]
    assert found.truncated == (len(expected) > max_count)


@pytest.mark.parametrize("content", ["\0a\n", "a\0b\n", "a\n\0", "a\0"])
def test_an_edit_refuses_a_nul_wherever_it_is(sandbox, content):
    sandbox.write("binary", content)
    with pytest.raises(BinaryFileError):
        sandbox.edit("binary", "a", "b")
    assert sandbox.read_bytes("binary") == content.encode()


@pytest.mark.parametrize("ending", ["", "\n", "\n\n", "\r\n"])
def test_an_edit_of_a_file_that_is_read_in_lines_changes_only_the_match(sandbox, ending):
    content = "".join(f"{n} {'é' * 50}\n\n" for n in range(20_000)) + f"last{ending}"
    sandbox.write("large", content)
    assert sandbox.edit("large", "last", "final") == 1
    assert sandbox.read_bytes("large") == content.replace("last", "final").encode()
    sandbox.write("large", f"{content}\0")
    with pytest.raises(BinaryFileError):
        sandbox.edit("large", "last", "final")
