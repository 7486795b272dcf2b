"""Reads replies. Noise, clipping and lost bytes must never pass as a result."""

from __future__ import annotations

import binascii
import errno
import os
import re
from dataclasses import dataclass

from .._errors import OutcomeUnknownError, ProviderError, UnsupportedError

_HEADER = re.compile(rb" (?:raw|(?:text )?(\d{1,10})(?: (\d{1,10}) ([0-9a-f]{32}))?)\r*\n")
_STATUS = re.compile(rb"(\d{1,3}) (.*)", re.S)
_NAMED_ERROR = re.compile(r"^errno:(\w+)$", re.M)
_REFUSED_USER = re.compile(rb"^sandplug-refused: ([^\r\n]+)", re.M)
_MISSING_TOOL = re.compile(
    r"\b(awk|base64|cat|chmod|cut|dd|find|grep|head|ln|md5sum|mkdir|mkfifo|mv|readlink|rm|sed|sleep"
    r"|sort|stat|tail|tar|tr|truncate|wc|xargs): (?:command )?not found"
)
# What the utilities print under LC_ALL=C. glibc and musl word a few of them differently.
_ERROR_TEXTS = {
    "No space left on device": errno.ENOSPC,
    "quota exceeded": errno.EDQUOT,
    "Quota exceeded": errno.EDQUOT,
    "File too large": errno.EFBIG,
    "Read-only file system": errno.EROFS,
    "Permission denied": errno.EACCES,
    "Operation not permitted": errno.EPERM,
    "Directory not empty": errno.ENOTEMPTY,
    "Not a directory": errno.ENOTDIR,
    "Is a directory": errno.EISDIR,
    "File exists": errno.EEXIST,
    "name too long": errno.ENAMETOOLONG,
    "Device or resource busy": errno.EBUSY,
    "Text file busy": errno.ETXTBSY,
    "No such file or directory": errno.ENOENT,
    "Directory nonexistent": errno.ENOENT,
}
_EXPLAINED = {
    "ENOTREG": (errno.EINVAL, "Not a regular file"),
    "ENOSTATE": (errno.ENOSPC, "No temporary folder in the sandbox has room; remove() some files"),
    "EAGAIN": (errno.EAGAIN, "The file changed meanwhile; try again"),
}


class Garbled(Exception):
    """A reply without a whole frame. `arrived` is how much of a longer one came through."""

    def __init__(self, message: str, arrived: int | None = None) -> None:
        super().__init__(message)
        self.arrived = arrived


@dataclass(frozen=True)
class Frame:
    """A body, or one page of it. Unless `raw`, it is base64 in lines."""

    page: bytes
    raw: bool
    total: int
    digest: bytes = b""


def find_frame(output: bytes, token: str) -> Frame:
    opening, closing = f"<{token}".encode(), f"\n{token}>".encode()
    start = output.find(opening)
    header = _HEADER.match(output, start + len(opening)) if start >= 0 else None
    end = output.find(closing, header.end() - 1) if header else -1
    if header and end >= 0:
        page = output[header.end() : end]
        if header[1] is None:
            return Frame(page, raw=True, total=len(page))
        page = page.replace(b"\r", b"")
        if len(page) == int(header[1]) > 0:
            return Frame(page, b"text" in header[0], int(header[2] or header[1]), header[3] or b"")
    _check_tools(output[-2000:].decode(errors="replace"))
    if refusal := _REFUSED_USER.search(output[-2000:]):
        raise UnsupportedError(f"Cannot run as that user: {refusal[1].decode(errors='replace')}.")
    if header or closing in output:
        raise Garbled("the reply was cut short or changed on the way", len(output))
    raise Garbled(f"the sandbox answered {output[-300:].decode(errors='replace')!r}")


@dataclass(frozen=True)
class Answer:
    """What a script printed, its exit code and what went to its stderr."""

    fields: list[bytes]
    code: int
    complaint: str

    @classmethod
    def parse(cls, body: bytes, token: str, *, raw: bool) -> Answer:
        try:
            body = body if raw else binascii.a2b_base64(body.replace(b"\n", b""), strict_mode=True)
        except binascii.Error:
            raise Garbled("the reply was changed on the way") from None
        *fields, last = body.split(f"\n{token}\n".encode(), 100_000)
        status = _STATUS.fullmatch(last)
        if not fields or not status:
            raise Garbled("the reply has no status")
        return cls(fields, int(status[1]), status[2][:2000].decode(errors="replace").strip())

    @property
    def error_name(self) -> str | None:
        named = _NAMED_ERROR.findall(self.complaint) if self.code else None
        return named[-1] if named else None

    def check(self, path: str) -> list[bytes]:
        """The fields, or the error that the script met with `path`."""
        if self.complaint:
            _check_tools(self.complaint)
        if self.code:
            raise self.error(path)
        return self.fields

    def error(self, path: str) -> Exception:
        name = self.error_name
        if name == "ESTALE":
            return OutcomeUnknownError(
                f"The sandbox took this request for {path} once, but has no result for it. "
                "Check what it did before repeating it."
            )
        if name == "EPROTO":
            return ProviderError(f"The data for {path} was cut short on the way.", retryable=True)
        if name in _EXPLAINED:
            return OSError(*_EXPLAINED[name], path)
        number = getattr(errno, name, None) if name and name.startswith("E") else None
        # Only a line's ending counts, so that a file's name cannot pose as the cause.
        for line in self.complaint.splitlines():
            for text, meaning in _ERROR_TEXTS.items():
                if not number and line.rstrip(")").endswith(text):
                    number = meaning
        if number:
            return OSError(number, os.strerror(number), path)
        return OSError(errno.EIO, self.complaint or f"Failed with exit code {self.code}", path)


def malformed(what: str) -> ProviderError:
    return ProviderError(f"The sandbox sent {what} that makes no sense. Its tools may be broken.")


def number(field: bytes) -> int:
    if not re.fullmatch(rb"\s*-?\d{1,18}\s*", field):
        raise malformed("a number")
    return int(field)


def _check_tools(text: str) -> None:
    if missing := _MISSING_TOOL.search(text):
        raise UnsupportedError(
            f"The image has no `{missing[1]}`. sandplug needs BusyBox, or coreutils with awk, "
            "find, grep, sed and tar."
        )
