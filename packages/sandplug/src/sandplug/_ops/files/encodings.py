"""How a file's bytes become text: a BOM decides, else the caller, else UTF-8."""

from __future__ import annotations

import codecs
import functools

from ..._errors import BinaryFileError, ConfigError

_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Without a BOM these would take the machine's byte order, and write a BOM of their own.
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}


def named(encoding: str | None) -> str | None:
    """Python's name for the encoding that a caller asked for."""
    if encoding is None:
        return None
    try:
        b"abcd".decode(encoding, "replace")
        name = codecs.lookup(encoding).name
    except (LookupError, TypeError, ValueError):
        raise ConfigError(f"Unknown encoding {encoding!r}. Try latin-1 or utf-16.") from None
    return _WITHOUT_BOM.get(name, name)


def detect(start: bytes, requested: str | None) -> tuple[str, bytes]:
    """The encoding, and the BOM that the file starts with."""
    for bom, encoding in _BOMS:
        if start.startswith(bom):
            return encoding, bom
    return requested or "utf-8", b""


@functools.cache
def splits_at_lf(encoding: str) -> bool:
    """Whether the sandbox's tools can cut lines out of it: byte 10 is always a line's end."""
    stateful = encoding.startswith(("iso2022", "utf-7", "hz"))
    return not stateful and "a\n".encode(encoding, "replace") == b"a\n"


def refuse_binary(text: str, path: str) -> None:
    if "\0" in text:
        raise BinaryFileError(
            f"{path} holds NUL bytes, so it is not text. Use read_bytes(), or pass "
            "encoding='utf-16-le' if it is UTF-16 without a BOM."
        )
