"""Puts hidden values into requests, and keeps them out of responses."""

from __future__ import annotations

import base64
import binascii
import html
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus

from .refusals import Refused
from .rules import Rules

Headers = list[tuple[bytes, bytes]]

_SHORTEST_ENCODED = 8  # A shorter run of base64 would turn up by chance.
_UNPACKED_BYTES = 2**16
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


@dataclass(frozen=True)
class Secret:
    stand_in: bytes
    value: bytes = field(repr=False)
    hosts: Rules


class Hiding:
    """For one connection: `sent` go into its requests, and all of `known` are scrubbed."""

    def __init__(self, sent: Sequence[Secret], known: Iterable[Secret]) -> None:
        self._sent = sent
        self._forms = {form for each in known for form in _forms_of(each.value)}

    def reveal(self, headers: Headers) -> tuple[Headers, frozenset[bytes]]:
        """A request's headers with the real values, and what its response must not hold."""
        revealed, forms = [], set(self._forms)
        for name, value in headers:
            scheme, _, token = value.partition(b" ")
            if name.lower() == b"authorization" and scheme.lower() == b"basic":
                login = _decoded(token.strip())
                if (real := self._swap(login)) != login:
                    forms.add(encoded := base64.b64encode(real))
                    value = b"Basic " + encoded
            revealed.append((name, self._swap(value)))
        return revealed, frozenset(forms)

    def _swap(self, text: bytes) -> bytes:
        for secret in self._sent:
            text = text.replace(secret.stand_in, secret.value)
        return text


class Scrubber:
    """Overwrites each of `forms` in a stream with stars, however the stream is cut.

    The length stays, and so do `Content-Length`, ranges and the lengths inside a body. Only what
    may be the start of a form is held back, so a stream of events is not delayed.
    """

    def __init__(self, forms: frozenset[bytes]) -> None:
        self._forms = forms
        # Forms may overlap, so the search goes on in the bytes as they came.
        self._held = self._held_scrubbed = b""

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        text = self._held + data
        found = [(at, len(form)) for form in self._forms for at in _places_of(form, text)]
        scrubbed = text
        if found or self._held != self._held_scrubbed:
            starred = bytearray(self._held_scrubbed + data)
            for at, length in found:
                starred[at : at + length] = b"*" * length
            scrubbed = bytes(starred)
        unfinished = () if last else (_start_of_unfinished(form, text) for form in self._forms)
        safe = min(unfinished, default=len(text))
        self._held, self._held_scrubbed = text[safe:], scrubbed[safe:]
        return scrubbed[:safe]


def scrub(data: bytes, forms: frozenset[bytes]) -> bytes:
    return Scrubber(forms).feed(data, last=True)


class Inflater:
    """Unpacks a body in small pieces, since a compressed one could hide a value."""

    def __init__(self, encodings: list[bytes]) -> None:
        if encodings not in ([b"gzip"], [b"x-gzip"], [b"deflate"]):
            raise Refused("the response is compressed in a way that cannot be checked", 502)
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
        self.is_complete = True

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data or not self.is_complete:
            if self._member.eof:
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._member.decompress(data, _UNPACKED_BYTES)
            except zlib.error:
                raise Refused("the compressed response is damaged", 502) from None
            self.is_complete = self._member.eof
            data = self._member.unused_data if self.is_complete else self._member.unconsumed_tail
            if not (piece or data):
                return
            yield piece


def _places_of(form: bytes, text: bytes) -> Iterator[int]:
    at = -1
    while (at := text.find(form, at + 1)) >= 0:
        yield at


def _start_of_unfinished(form: bytes, text: bytes) -> int:
    at = max(len(text) - len(form), -1)
    while (at := text.find(form[:1], at + 1)) >= 0:
        if form.startswith(text[at:]):
            return at
    return len(text)


def _forms_of(value: bytes) -> set[bytes]:
    """The value as servers repeat it: as it is, in JSON, HTML or a URL, and inside base64."""
    text = value.decode()
    in_json = json.dumps(text)[1:-1]
    texts = (in_json, in_json.replace("/", "\\/"), html.escape(text))
    forms = {
        each.encode() for each in (text, *texts, quote(text), quote(text, ""), quote_plus(text))
    }
    for offset in range(3):
        # The characters at each end depend on the neighbouring bytes too.
        start, end = -(-offset * 4 // 3), (offset + len(value)) * 4 // 3
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            if end - start >= _SHORTEST_ENCODED:
                forms.add(encode(bytes(offset) + value)[start:end])
    return forms


def _decoded(token: bytes) -> bytes:
    try:
        return base64.b64decode(token, validate=True)
    except binascii.Error:
        return b""
