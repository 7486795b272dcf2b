"""Quotes data and scripts for the shell."""

import re
from collections.abc import Mapping, Sequence

from . import library

Word = str | bytes | int | float | bool | None
"""An argument or variable of a script. `None` and `False` are empty, and `True` is 1."""

KEEP_ENVIRONMENT = "sandplug_given=$(export -p)\n"
"""Comes first where a script starts a user's program: its own variables may share their names."""

_BARE = re.compile(rb"[\w./+-]+")
_PLAIN = bytes([10, *range(32, 127)])
_PRINTF_SPECIAL = re.compile(rb"[^ -~]|[%\\'-]")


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


def in_own_process(script: str, user: str | None) -> str:
    """Keeps the transport's shell, of whatever kind and state, apart from the script."""
    return " ".join(map(quote, as_user(user, ["/bin/sh", "-c", script])))


def as_user(user: str | None, argv: Sequence[str]) -> Sequence[str]:
    """Arguments that run the program as that user, or print why they cannot."""
    if not user:
        return argv
    return ["/bin/sh", "-c", library.load("users.sh") + 'run_as "$@"', "sh", user, *argv]


def on_one_line(words: str) -> str:
    """The same quoted words, with no character that could end the line, even if quoting flips."""
    return words.replace("#", "'\\#'").replace("\n", "'\"$newline\"'")


def in_cheapest_shell(script: str, word: str, token: str) -> str:
    """The same, by the rules of `shell.sh`. The script gets the quoted `word` as `$1`."""
    arguments = f"{word} {quote_raw(script.encode()).decode()} {token}"
    return f"{{ : {token}\n{library.load('shell.sh')}sandplug_run {arguments}\n}}"
