"""Sets of characters as regular expressions over UTF-8 bytes.

The sandbox's tools run under LC_ALL=C, the one locale that every image has. These expressions
let them match whole characters all the same, and alike on glibc and musl.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

Ranges = list[tuple[int, int]]
LAST = 0x10FFFF
_NON_ASCII = b"[\xc0-\xff][\x80-\xbf]*"


def merge(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: Ranges = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


def invert(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for low, high in merge(ranges):
        if low > start:
            gaps.append((start, low - 1))
        start = high + 1
    return [*gaps, (start, LAST)] if start <= LAST else gaps


def without(ranges: Ranges, characters: str) -> Ranges:
    return invert([*invert(ranges), *((ord(each), ord(each)) for each in characters)])


def with_both_cases(ranges: Ranges) -> Ranges:
    others = {
        ord(variant)
        for low, high in ranges
        if high - low < 2000
        for character in map(chr, range(low, high + 1))
        for variant in (character.lower(), character.upper(), character.upper().lower())
        if len(variant) == 1
    }
    return merge([*ranges, *((code, code) for code in others)])


def for_python(ranges: Ranges) -> str:
    """The set as an expression for Python's `re`, over characters."""
    listed = "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in ranges)
    return f"[{listed}]" if listed else "(?!)"


def alternatives(ranges: Ranges) -> list[bytes]:
    """Expressions of which one matches each character of the set. They have no groups."""
    ranges = without(ranges, "\0")
    ascii_codes = {code for low, high in ranges for code in range(low, min(high, 127) + 1)}
    found = [_ascii_bracket(ascii_codes)] if ascii_codes else []
    for low, high in ranges:
        if low <= 128 and high == LAST:
            found.append(_NON_ASCII)
        elif high >= 128:
            found += _utf8_sequences(max(low, 128), high)
    return found


def _ascii_bracket(codes: set[int]) -> bytes:
    if len(codes) == 1:
        single = bytes(codes)
        return single if single.isalnum() else b"\\^" if single == b"^" else b"[%s]" % single
    # grep takes a newline in a pattern for the start of another, so wide sets are spelt negated.
    negated = len(codes) > 64
    listed = set(range(1, 128)) - codes if negated else codes
    parts = [b"]" if ord("]") in listed else b"", bytes(sorted(listed - set(b"]^-[\n")))]
    if negated:
        parts.append(b"\x80-\xff")
    elif ord("\n") in listed:
        parts.append(b"\n")
    body = b"".join(parts) + bytes(code for code in b"[^-" if code in listed)
    return b"[^%s]" % body if negated else b"[-^]" if body == b"^-" else b"[%s]" % body


def _utf8_sequences(low: int, high: int) -> Iterator[bytes]:
    """Split a range until each byte of its encoding varies on its own."""
    for edge in (0x7FF, 0xFFFF):
        if low <= edge < high:
            yield from (*_utf8_sequences(low, edge), *_utf8_sequences(edge + 1, high))
            return
    for mask in (0x3F, 0xFFF, 0x3FFFF):
        if low & ~mask != high & ~mask and (low & mask or high & mask != mask):
            split = (low | mask) if low & mask else (high & ~mask) - 1
            yield from (*_utf8_sequences(low, split), *_utf8_sequences(split + 1, high))
            return
    first, last = (chr(code).encode(errors="surrogatepass") for code in (low, high))
    yield b"".join(
        b"%c" % a if a == b else b"[%c-%c]" % (a, b) for a, b in zip(first, last, strict=True)
    )
