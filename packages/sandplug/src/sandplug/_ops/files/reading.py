"""`read` and `read_bytes`."""

from __future__ import annotations

import codecs
import errno

from ..._results import ReadResult
from ..._wire.envelope import Call
from ..._wire.frames import malformed, number
from ..._wire.runtime import Runtime
from .. import arguments
from ..arguments import StrPath
from . import encodings, ranges

PAGE_BYTES = 512 * 1024
MAX_WHOLE_TEXT = 64 * 2**20  # For text that has to be brought to the client whole.
_MAX_READ_BYTES = 2**30
_SMALL_FILE = 32 * 1024


async def read_bytes(runtime: Runtime, path: StrPath) -> bytes:
    target = arguments.path(path)
    return await ranges.fetch_whole(
        runtime, target, limit=_MAX_READ_BYTES, advice="Use download()."
    )


async def read(
    runtime: Runtime,
    path: StrPath,
    offset: int = 0,
    limit: int = 2000,
    *,
    encoding: str | None = None,
) -> ReadResult:
    target, requested = arguments.path(path), encodings.named(encoding)
    offset = arguments.count(offset, "offset", least=0)
    limit = min(arguments.count(limit, "limit", least=1), PAGE_BYTES)
    small = min(_SMALL_FILE, runtime.state.budget)
    for _ in range(3):
        words = ("read_text", target, offset + 1, limit, small, PAGE_BYTES + 4)
        fields = (await runtime.call(Call("read.sh", words, reply="own"))).check(target)
        if len(fields) == 1:
            return _from_whole(fields[0], target, offset, limit, requested)
        if len(fields) != 4 or len(fields[1].split()) != 2:
            raise malformed("a page")
        start, counts, last_byte, window = fields
        if len(start) == number(counts.split()[1]):
            return _from_whole(start, target, offset, limit, requested)
        codec, bom = encodings.detect(start, requested)
        if not encodings.splits_at_lf(codec):
            advice = f"That is the limit for {codec} text; convert it to UTF-8 or download() it."
            whole = await ranges.fetch_whole(runtime, target, limit=MAX_WHOLE_TEXT, advice=advice)
            return _from_whole(whole, target, offset, limit, requested)
        encodings.refuse_binary(start[:1024].decode("latin-1"), target)
        total = number(counts.split()[0]) + (last_byte != b"\n")
        lines = window.count(b"\n") + (window[-1:] not in (b"\n", b""))
        # Fewer lines than were counted: the file shrank between the two looks at it.
        if len(window) > PAGE_BYTES or lines >= min(limit, total - offset):
            window = window if offset else window[len(bom) :]
            return _page(
                window, target, offset, max(total, offset + lines) if lines else total, codec
            )
    raise OSError(errno.EAGAIN, "The file keeps changing; try again", target)


def _from_whole(
    data: bytes, path: str, offset: int, limit: int, requested: str | None
) -> ReadResult:
    codec, bom = encodings.detect(data, requested)
    data, stored, faulty = data[len(bom) :], codec, False
    if not encodings.splits_at_lf(codec):
        text, faulty = _decode(data, codec)
        data, codec = text.encode(errors="replace"), "utf-8"
    encodings.refuse_binary(data[:1024].decode("latin-1"), path)
    total = data.count(b"\n") + (data[-1:] not in (b"\n", b""))
    start = _after_lines(data, 0, offset)
    window = data[start : min(_after_lines(data, start, limit), start + PAGE_BYTES + 1)]
    return _page(window, path, offset, total, codec, stored, faulty)


def _after_lines(data: bytes, position: int, count: int) -> int:
    if data.count(b"\n", position) < count:
        return len(data)
    while count:
        position, count = data.find(b"\n", position) + 1, count - 1
    return position


def _page(
    window: bytes,
    path: str,
    offset: int,
    total: int,
    codec: str,
    stored: str | None = None,
    faulty: bool = False,
) -> ReadResult:
    """Make a page of the wanted lines, of which `window` holds all or more than fit."""
    cut = False
    if len(window) > PAGE_BYTES:
        whole_lines = window.rfind(b"\n", 0, PAGE_BYTES) + 1
        window, cut = window[: whole_lines or PAGE_BYTES], not whole_lines
    text, undecodable = _decode(window, codec, final=not cut)
    encodings.refuse_binary(text, path)
    end = offset + window.count(b"\n") + (window[-1:] not in (b"\n", b""))
    name = (stored or codec).removesuffix("-le").removesuffix("-be")
    warnings = []
    if faulty or undecodable:
        warnings.append(
            f"Some bytes are not valid {name} and are shown as U+FFFD. "
            "Pass encoding= if the file has another encoding."
        )
    if cut:
        warnings.append(f"Line {offset + 1} is cut at {PAGE_BYTES} bytes; read_bytes() has it all.")
    if offset >= max(total, 1):
        warnings.append(f"Offset {offset} is past the end: the file has {total} lines.")
    text = text.replace("\r\n", "\n")
    return ReadResult(
        text, total, end if end < total else None, cut, name, " ".join(warnings) or None
    )


def _decode(data: bytes, codec: str, *, final: bool = True) -> tuple[str, bool]:
    decoder = codecs.getincrementaldecoder(codec)
    try:
        return decoder().decode(data, final), False
    except UnicodeError:
        return decoder("replace").decode(data, final), True
