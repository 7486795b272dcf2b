"""`write`, `mkdir` and `remove`."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable

from ..._errors import ConfigError
from ..._wire.envelope import Call
from ..._wire.runtime import Runtime
from .. import arguments
from ..arguments import StrPath


async def write(runtime: Runtime, path: StrPath, content: str | bytes) -> None:
    await replace(runtime, arguments.path(path), arguments.content(content, "content"))


async def replace(
    runtime: Runtime,
    path: str,
    data: bytes | Iterable[bytes],
    *,
    mode: int | None = None,
    if_md5: str | None = None,
) -> None:
    """Raises `BlockingIOError` if the file no longer has the digest `if_md5`."""
    octal = None if mode is None else f"{mode:o}"
    (await runtime.change("write.sh", "write_file", path, octal, if_md5, payload=data)).check(path)


async def mkdir(
    runtime: Runtime, path: StrPath, *, parents: bool = False, exist_ok: bool = False
) -> None:
    target = arguments.path(path)
    words = ("make_folder", target.rstrip("/") or "/", bool(parents), bool(exist_ok))
    (await runtime.change("entries.sh", *words)).check(target)


async def remove(runtime: Runtime, path: StrPath, recursive: bool = False) -> None:
    target = arguments.path(path)
    name = target.rstrip("/")
    if name == "~":
        raise ConfigError("Refusing to remove the home folder. An entry called ~ is './~'.")
    if posixpath.basename(name) in ("", ".", ".."):
        raise ConfigError(f"Refusing to remove {target!r}: name the folder itself.")
    words = ("remove_path", name, bool(recursive))
    (await runtime.call(Call("entries.sh", words, {"optional": True}, changes=True))).check(target)
