"""The options of `local`."""

from __future__ import annotations

import os
import posixpath
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from .._provider.options import Options
from .._provider.values import AnyCase, Size, split_commas
from .keeper.plan import Mount

_LEAST_MEMORY = 32 * 2**20


def _texts(value: object) -> object:
    items = [value] if isinstance(value, os.PathLike) else split_commas(value)
    if isinstance(items, list | tuple):
        return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    return items


def parse_share(text: str) -> Mount:
    source, *rest = text.split(":")
    mode = rest.pop().lower() if rest and rest[-1].lower() in ("ro", "rw") else "ro"
    if not source or "\0" in text or len(rest) > 1 or not all(each[:1] == "/" for each in rest):
        raise ValueError(f"expected HOST_PATH[:/sandbox/path][:rw], not {text!r}")
    source = os.path.abspath(os.path.expanduser(source))
    if not os.path.exists(source):
        raise ValueError(f"{source} does not exist")
    target = posixpath.normpath("/" + (rest[0] if rest else source).lstrip("/"))
    if target == "/":
        raise ValueError("nothing can be mounted on /; use rootfs for another root")
    return f"share-{mode}", os.path.realpath(source), target


class LocalOptions(Options):
    network: bool | tuple[str, ...] | None = Field(
        False, description="`on` shares the host's network, its listeners included."
    )
    memory: Size | None = Field(None, description="The private memory of each process.")
    engine: Annotated[Literal["auto", "bwrap", "unshare"], AnyCase] = Field(
        "auto", description="`bwrap` where it is installed and works, else `unshare`."
    )
    mounts: Annotated[tuple[str, ...], BeforeValidator(_texts)] = Field(
        (), description="Host folders, each `HOST_PATH[:/sandbox/path][:rw]`."
    )
    rootfs: str | None = Field(None, description="A folder to use in place of the host's system.")
    processes: int | None = Field(None, ge=16, description="Processes and threads, in all.")

    @field_validator("mounts")
    @classmethod
    def _well_formed(cls, mounts: tuple[str, ...]) -> tuple[str, ...]:
        for text in mounts:
            parse_share(text)
        return mounts

    @field_validator("rootfs", mode="before")
    @classmethod
    def _has_a_shell(cls, value: object) -> object:
        if not isinstance(value, str | os.PathLike):
            return value
        rootfs = os.path.realpath(os.path.expanduser(value))
        if not any(os.path.lexists(f"{rootfs}/{folder}/sh") for folder in ("bin", "usr/bin")):
            raise ValueError(f"{rootfs} is not a root file system: it has no bin/sh")
        return rootfs

    @field_validator("memory")
    @classmethod
    def _enough(cls, memory: int | None) -> int | None:
        if memory is not None and memory < _LEAST_MEMORY:
            raise ValueError("a sandbox needs at least 32MiB")
        return memory
