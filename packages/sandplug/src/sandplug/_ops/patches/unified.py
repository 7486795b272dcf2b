"""Reads unified diffs, as git and `diff -u` write them, and as models do: with wrong numbers."""

from __future__ import annotations

import codecs
import re

from ..._errors import EditError
from ..._wire.scripts import to_bytes, to_text
from .model import FilePatch, Hunk, malformed

_NUMBERS = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+\d+(?:,(\d{1,12}))? @@")
_GIT_FIELD = re.compile(
    r"(old mode|new mode|new file mode|deleted file mode|rename from|rename to|copy from|copy to"
    r"|index|similarity index|dissimilarity index) (.+)"
)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_COMMIT = re.compile(r"(?:From|commit) [0-9a-f]{7,64}\b")
_BINARY = re.compile(r"GIT binary patch|Binary files .* differ")
_USUAL_CONTEXT = 3
_NO_FILE = "/dev/null"
_EMPTY_BLOBS = ("e69de29", "473a0f4")  # git's ids of an empty file, in SHA-1 and SHA-256.
_SIGNATURE = "-- "  # git format-patch ends with it.


def parse(lines: list[str]) -> list[FilePatch]:
    """Text round the files is passed over, unless it looks like a stray part of a hunk."""
    patches: list[FilePatch] = []
    index, in_message = 0, True
    while index < len(lines):
        line = lines[index]
        if starts_file(lines, index):
            patch, index = _read_file(lines, index)
            patches.append(patch)
            in_message = False
            continue
        if _BINARY.fullmatch(line):
            raise _unsupported(line, "binary files")
        in_message = in_message or bool(_COMMIT.match(line))
        if line.startswith("@@"):
            raise malformed(lines, index, "a file's --- and +++ lines")
        if line.startswith(("+", "-")) and line != _SIGNATURE and not in_message:
            stray = max(at for at in range(index) if lines[at][:1] not in " +-")
            raise malformed(lines, stray, "a line that starts with a space, -, + or @@")
        index += 1
    return patches


def starts_file(lines: list[str], index: int) -> bool:
    starts = [line[:4] for line in lines[index : index + 3]]
    has_names = starts[:2] == ["--- ", "+++ "] and starts[-1].startswith("@@")
    return has_names or lines[index].startswith("diff --git ")


def _read_file(lines: list[str], index: int) -> tuple[FilePatch, int]:
    first, fields, names = index, {}, None
    if lines[index].startswith("diff --git "):
        names = _git_names(lines[index].removeprefix("diff --git "))
        index += 1
        while index < len(lines) and (found := _GIT_FIELD.fullmatch(lines[index])):
            fields[found[1]] = found[2]
            index += 1
    if [line[:4] for line in lines[index : index + 2]] == ["--- ", "+++ "]:
        old, new = (_header_name(line) for line in lines[index : index + 2])
        index += 2
        if old == _NO_FILE:
            fields.setdefault("new file mode", "")
        if new == _NO_FILE:
            fields.setdefault("deleted file mode", "")
        names = names or (old, new)

    patch = _describe(fields, names)
    if not patch:
        raise malformed(lines, first, "the name of one file")
    if index < len(lines) and _BINARY.fullmatch(lines[index]):
        raise _unsupported(patch.path, "binary files")
    while index < len(lines) and lines[index].startswith("@@"):
        index = _read_hunk(lines, index, patch)
    if patch.action == "delete" and fields.get("index", "").startswith(_EMPTY_BLOBS):
        patch.hunks.append(Hunk(first))  # So that a file which has been filled since is kept.
    if patch.action == "update" and not patch.hunks and patch.executable is None:
        raise malformed(lines, index, f"a hunk for {patch.path}, starting with @@")
    return patch, index


def _describe(fields: dict[str, str], names: tuple[str, str] | None) -> FilePatch | None:
    if "rename from" in fields and "rename to" in fields:
        patch = FilePatch("move", _literal(fields["rename to"]), _literal(fields["rename from"]))
    elif "copy from" in fields and "copy to" in fields:
        patch = FilePatch("copy", _literal(fields["copy to"]), _literal(fields["copy from"]))
    elif not names or not (path := _target(*names)):
        return None
    elif "new file mode" in fields:
        patch = FilePatch("add", path)
    else:
        patch = FilePatch("delete" if "deleted file mode" in fields else "update", path)
    if any(value.endswith(("120000", "160000")) for key, value in fields.items() if "mode" in key):
        raise _unsupported(patch.path, "links and submodules")
    if fields.get("index", "").endswith((" 120000", " 160000")):
        raise _unsupported(patch.path, "links and submodules")
    if mode := fields.get("new mode") or fields.get("new file mode"):
        patch.executable = mode.endswith("755")
    return patch


def _git_names(both: str) -> tuple[str, str] | None:
    """Names may hold spaces. Unless the file is renamed, they are of one length."""
    if quoted := re.fullmatch(f"({_QUOTED}) ({_QUOTED})", both):
        return _name(quoted[1]), _name(quoted[2])
    old, new = both[: len(both) // 2], both[len(both) // 2 + 1 :]
    return (old, new) if old.partition("/")[2] == new.partition("/")[2] and new else None


def _header_name(line: str) -> str:
    """git and diff end a name that has spaces with a tab. Without one, final spaces are stray."""
    written, tab, _ = line[4:].partition("\t")
    return _name(written if tab else written.rstrip(" "))


def _name(written: str) -> str:
    if re.fullmatch(_QUOTED, written):
        try:
            return to_text(codecs.escape_decode(to_bytes(written[1:-1]))[0])
        except ValueError:
            raise EditError(f"The name {written} in the patch has a faulty escape.") from None
    return written


def _literal(written: str) -> str:
    return _without_home(_name(written))


def _without_home(path: str) -> str:
    """In git's paths, `~` is a name like any other."""
    return f"./{path}" if path.startswith("~") else path


def _target(old: str, new: str) -> str:
    """The path, less the first folder where that only tells the two sides apart, as a/ and b/."""
    (old_side, _, old_rest), (new_side, _, new_rest) = old.partition("/"), new.partition("/")
    if _NO_FILE in (old, new):
        path, side = (new, "b/") if old == _NO_FILE else (old, "a/")
        return "" if old == new else _without_home(path[2:]) if path.startswith(side) else path
    if old_side != new_side and old_rest == new_rest != "" and old_side and new_side:
        return _without_home(new_rest)
    return old if new.startswith(old) else new  # As in "f" and "f.new", or "f.orig" and "f".


def _read_hunk(lines: list[str], start: int, patch: FilePatch) -> int:
    hunk, numbers = Hunk(start), _NUMBERS.match(lines[start])
    end = numbers and _end_by_counts(lines, start + 1, int(numbers[2] or 1), int(numbers[3] or 1))
    end = end or _end_by_sight(lines, start + 1)
    unterminated = set()
    for line in lines[start + 1 : end]:
        if not line.startswith("\\"):
            hunk.lines.append(line if line not in ("", "\r") else f" {line}")
        elif hunk.lines:  # "\ No newline at end of file"
            unterminated.add(hunk.lines[-1][0])
    if not hunk.lines:
        raise malformed(lines, start + 1, "a line that starts with a space, - or +")
    if numbers and not any(lines[end:]) and _is_cut_short(hunk, numbers):
        raise EditError(
            f"The patch seems to be cut short: its last hunk, at line {start + 1}, lacks lines "
            f"that {numbers[0]} announces. If it is whole, correct the numbers or leave them out."
        )
    if unterminated:
        hunk.at_end, hunk.final_newline = True, unterminated == {"-"}
    if numbers:
        hunk.hint = max(int(numbers[1]) - (1 if hunk.old else 0), 0)
    patch.hunks.append(hunk)
    while end < len(lines) and not lines[end].strip():
        end += 1
    return end


def _is_cut_short(hunk: Hunk, numbers: re.Match[str]) -> bool:
    """It ends in the middle of a change, and the counts are right if only that change's rest and
    the context after it are missing. Counts that are merely wrong seldom fit that."""
    marks = [line[0] for line in hunk.lines]
    old = int(numbers[2] or 1) - (len(marks) - marks.count("+"))
    new = int(numbers[3] or 1) - (len(marks) - marks.count("-"))
    lacks_a_change = new > old if marks[-1] == "+" else marks[-1] == "-" and new != old
    return lacks_a_change and 0 <= min(old, new) <= _USUAL_CONTEXT


def _end_by_counts(lines: list[str], index: int, old: int, new: int) -> int | None:
    """Only the counts can tell the removal of a line "-- x" from a header. They may be wrong."""
    while index < len(lines) and (old > 0 or new > 0 or lines[index].startswith("\\")):
        mark = lines[index][:1] or " "
        if mark not in " +-\\":
            return None
        old -= 1 if mark in " -" else 0
        new -= 1 if mark in " +" else 0
        index += 1
    is_signed = (
        lines[index : index + 1] == [_SIGNATURE] and _end_by_sight(lines, index) == index + 1
    )
    is_over = _end_by_sight(lines, index) == index or is_signed
    return index if old == new == 0 and is_over else None


def _end_by_sight(lines: list[str], start: int) -> int:
    end = start
    while end < len(lines) and lines[end][:1] in " +-\\\r" and not starts_file(lines, end):
        end += 1
    while end > start and not lines[end - 1]:
        end -= 1
    return end


def _unsupported(path: str, what: str) -> EditError:
    return EditError(f"{path}: a patch cannot change {what}. Use write() or a command.")
