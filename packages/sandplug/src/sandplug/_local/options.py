"""The options of `local`."""

from __future__ import annotations

import os
import posixpath
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from .._provider.options import Options
from .._provider.values import AnyCase, Size, Switch, split_commas
from .keeper.plan import Mount

_LEAST_MEMORY = 32 * 2**20
_FORM = "HOST_PATH[:/sandbox/path][:rw]"


def _texts(value: object) -> object:
    items = [value] if isinstance(value, os.PathLike) else split_commas(value)
    if not isinstance(items, list | tuple | set | frozenset) or not all(
        isinstance(item, str | os.PathLike) for item in items
    ):
        raise ValueError(f"expected a list of texts, each {_FORM}")
    return [os.fspath(item) for item in items]


def _parse_share(text: str) -> Mount:
    source, *rest = text.split(":")
    mode = rest.pop().lower() if rest and rest[-1].lower() in ("ro", "rw") else "ro"
    if not source or "\0" in text or len(rest) > 1 or not all(each[:1] == "/" for each in rest):
        raise ValueError(f"expected {_FORM}, not {text!r}")
    source = os.path.abspath(os.path.expanduser(source))
    try:
        os.stat(source)
    except FileNotFoundError:
        raise ValueError(f"{source} does not exist") from None
    except OSError as error:
        raise ValueError(f"{source}: {error.strerror}") from None
    target = posixpath.normpath("/" + (rest[0] if rest else source).lstrip("/"))
    if target == "/":
        raise ValueError("nothing can be mounted on /; use rootfs for another root")
    return f"share-{mode}", os.path.realpath(source), target


class LocalOptions(Options):
    network: bool | tuple[str, ...] | None = Field(
        False, description="`on` shares the host's network, its listeners included. Or hosts."
    )
    memory: Size | None = Field(
        None, description="For the whole sandbox; without a control group, for each process."
    )
    engine: Annotated[Literal["auto", "bwrap", "unshare"], AnyCase] = Field(
        "auto", description="`bwrap` where it is installed and works, else `unshare`."
    )
    mounts: Annotated[tuple[str, ...], BeforeValidator(_texts)] = Field(
        (), description=f"Host folders, each `{_FORM}`."
    )
    rootfs: str | None = Field(None, description="A folder to use in place of the host's system.")
    processes: int | None = Field(None, ge=16, description="Processes and threads, in all.")
    seccomp: Switch | None = Field(None, description="`off` lifts the system-call filter.")
    protect_git: Switch = Field(False, description="Keeps `.git` in writable mounts read-only.")
    _shares: tuple[Mount, ...] = PrivateAttr(())

    @property
    def shares(self) -> list[Mount]:
        return list(self._shares)

    @field_validator("mounts")
    @classmethod
    def _well_formed(cls, mounts: tuple[str, ...]) -> tuple[str, ...]:
        for text in mounts:
            _parse_share(text)
        return mounts

    @model_validator(mode="after")
    def _locate_shares(self) -> Self:
        """Once: sessions and pools create later, perhaps from another current folder."""
        self._shares = tuple(map(_parse_share, self.mounts))
        if self.rootfs and (self.image or self.dockerfile):
            raise ValueError("rootfs does not go with image or dockerfile")
        if both := self.volumes.keys() & {target for _, _, target in self._shares}:
            raise ValueError(f"{min(both)} is in both mounts and volumes")
        return self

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
