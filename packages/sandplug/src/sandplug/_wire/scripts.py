"""Loads the shell scripts, and quotes data for them."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

Word = str | bytes | int | float | bool | None
"""An argument or variable of a script. `None` and `False` are empty, and `True` is 1."""

KEEP_ENVIRONMENT = "sandplug_given=$(export -p)\n"
"""Comes first where a script starts a user's program: its own variables may share their names."""

_FOLDER = Path(__file__).with_name("sh")
_INCLUDE = re.compile(r"\. \./(\w+\.sh)")
_BARE = re.compile(rb"[\w./+-]+")
_PLAIN = bytes([10, *range(32, 127)])
_PRINTF_SPECIAL = re.compile(rb"[^ -~]|[%\\'-]")


@functools.cache
def load(*names: str) -> str:
    """The named files and those they include, once each, without comments or indentation."""
    lines: list[str] = []
    seen: set[str] = set()

    def add(name: str) -> None:
        if name in seen:
            return
        seen.add(name)
        for line in (_FOLDER / name).read_text("ascii").splitlines():
            line = line.partition(" # ")[0].strip()
            if included := _INCLUDE.fullmatch(line):
                add(included[1])
            elif line and not line.startswith("#"):
                lines.append(line)

    for name in names:
        add(name)
    return "\n".join(lines) + "\n"


@functools.cache
def kernel(name: str) -> str:
    """The source of an interpreter for `run_code`."""
    return (_FOLDER.with_name("kernels") / name).read_text("ascii")


def to_bytes(text: str) -> bytes:
    """Lone surrogates stand for bytes that are not UTF-8, as in Python's own file names."""
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def quote_raw(data: bytes) -> bytes:
    """One shell word, for a script that reaches the sandbox as a file."""
    return b"'" + data.replace(b"'", b"'\\''") + b"'"


def quote(word: Word) -> str:
    """One shell word in printable ASCII, which no transport can refuse or change."""
    if word is None or word is False:
        return "''"
    if isinstance(word, int | float):
        return str(word + 0)
    data = to_bytes(word) if isinstance(word, str) else word
    if _BARE.fullmatch(data):
        return data.decode()
    if is_plain(data):
        return quote_raw(data).decode()
    # Command substitution drops final newlines, so they are added outside it.
    body = data.rstrip(b"\n")
    escaped = _PRINTF_SPECIAL.sub(lambda found: b"\\%03o" % found[0][0], body).decode()
    return f"\"$(printf '{escaped}')\"" + quote_raw(data[len(body) :]).decode()


def assignments(variables: Mapping[str, Word]) -> str:
    return " ".join([f"{name}={quote(value)}" for name, value in variables.items()]) + "\n"


def is_plain(data: bytes) -> bool:
    """Whether it can stand in a command as it is."""
    return not data.translate(None, _PLAIN)


def in_new_shell(script: str, *, own_process: bool) -> str:
    """Keeps the transport's shell, of whatever kind and state, apart from the script.

    A dash that has no options set is as good as a new one, and saves starting a process.
    """
    quoted = "'" + script.replace("'", "'\\''") + "'"
    if own_process:
        return f"/bin/sh -c {quoted}"
    return f'(s={quoted}; case $0$- in sh|/bin/sh) eval "$s";; *) exec /bin/sh -c "$s";; esac)'
