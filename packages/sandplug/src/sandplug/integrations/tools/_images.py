"""Decides which images a model is sent.

One that an API refuses stays in the conversation and fails every later request, so these are the
strictest API's limits, and the type is told from the bytes.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable

from ... import BinaryFileError, ConfigError, Output, Sandbox
from ._tool import ToolResult

MAX_BYTES = 3_750_000  # 5 MB in base64.
MAX_PIXELS = 8000
MAX_COUNT, MAX_TOTAL_BYTES = 10, 3 * MAX_BYTES
_TOO_LARGE = f"the limit is {MAX_BYTES} bytes and {MAX_PIXELS} pixels a side. Scale it down"


def as_image(data: bytes) -> Output | None:
    """`None` unless it is PNG, JPEG, GIF or WebP. Raises `ConfigError` if it cannot be sent."""
    try:
        if data.startswith(b"\x89PNG\r\n\x1a\n"):
            kind, size, is_whole = "png", struct.unpack(">II", data[16:24]), b"IEND" in data
        elif data.startswith(b"\xff\xd8\xff"):
            kind, size = "jpeg", _jpeg_size(data)
            is_whole = data.rfind(b"\xff\xd9") > data.find(b"\xff\xda") > 0
        elif data.startswith((b"GIF87a", b"GIF89a")):
            kind, size, is_whole = "gif", struct.unpack("<HH", data[6:10]), data.endswith(b";")
        elif data.startswith(b"RIFF") and data[8:12] == b"WEBP":
            kind, size = "webp", _webp_size(data)
            is_whole = len(data) >= 8 + int.from_bytes(data[4:8], "little")
        else:
            return None
    except struct.error:
        is_whole = False
    if not (is_whole and min(size)):
        raise ConfigError("The image is damaged or cut short.")
    if len(data) > MAX_BYTES or max(size) > MAX_PIXELS:
        raise ConfigError(f"The image has {len(data)} bytes, {size[0]}x{size[1]}; {_TOO_LARGE}.")
    return Output(f"image/{kind}", data)


async def read_image(sandbox: Sandbox, path: str) -> ToolResult:
    """Raises `BinaryFileError` for any other kind of file."""
    info = await sandbox.astat(path)
    if info.size > MAX_BYTES and not info.is_dir:
        raise ConfigError(f"{path} is binary, with {info.size} bytes. For an image, {_TOO_LARGE}.")
    image = as_image(await sandbox.aread_bytes(path))
    if not image:
        raise BinaryFileError(path)
    return ToolResult(f"[The image {path}.]", images=(image,))


def choose(outputs: Iterable[Output]) -> tuple[tuple[Output, ...], list[str]]:
    """The images to send, and notes on them and on those that are not sent."""
    images: list[Output] = []
    refusals: list[str] = []
    for output in outputs:
        try:
            image = as_image(output.data)
        except ConfigError as error:
            refusals.append(str(error))
            continue
        if not image:
            refusals.append(f"It is {output.mime}, and not a valid PNG, JPEG, GIF or WebP.")
        elif len(images) == MAX_COUNT or _bytes([*images, image]) > MAX_TOTAL_BYTES:
            refusals.append("One result cannot hold so many. Show fewer at a time.")
        else:
            images.append(image)
    notes = [f"[Images shown: {len(images)}.]"] if images else []
    if refusals:
        notes.append(f"[Images not shown: {len(refusals)}. {refusals[0]}]")
    return tuple(images), notes


def _bytes(images: list[Output]) -> int:
    return sum(len(image.data) for image in images)


def _jpeg_size(data: bytes) -> tuple[int, ...]:
    position = 2
    while True:
        marker, length = struct.unpack_from(">xBH", data, position)
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):  # A frame's header.
            return struct.unpack_from(">HH", data, position + 5)[::-1]
        position += 1 if marker == 0xFF else 2 + length


def _webp_size(data: bytes) -> tuple[int, ...]:
    if data[12:16] == b"VP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
