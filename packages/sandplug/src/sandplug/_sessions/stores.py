"""A store for `Sessions` that several workers can share."""

from __future__ import annotations

import os
import urllib.parse
from collections.abc import Iterator, MutableMapping
from pathlib import Path

from .._errors import ConfigError
from .._ops.arguments import StrPath

_SUFFIX = ".record"


class FolderStore(MutableMapping[str, str]):
    """Keeps each record in a file of its own, for all processes that see the same folder.

    A record is replaced in one step and needs no lock, so a network file system will do.

    Args:
        path: The folder, which is made if it is missing.

    Raises:
        ConfigError: The folder cannot be made.
    """

    def __init__(self, path: StrPath) -> None:
        if not os.fspath(path):
            raise ConfigError("The store's path is empty.")
        self._folder = Path(path).expanduser().absolute()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot keep a store in {self._folder}: {error.strerror}."
            ) from error

    def __repr__(self) -> str:
        return f"FolderStore({str(self._folder)!r})"

    def __getitem__(self, name: str) -> str:
        try:
            return self._path(name).read_bytes().decode(errors="replace")
        except FileNotFoundError:
            self._folder.stat()  # A folder that has gone must not look like an empty store.
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: str) -> None:
        draft = self._folder / f"{os.urandom(8).hex()}.draft"
        try:
            with draft.open("xb") as file:
                file.write(value.encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path(name))
        finally:
            draft.unlink(missing_ok=True)

    def __delitem__(self, name: str) -> None:
        try:
            self._path(name).unlink()
        except FileNotFoundError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        names = sorted(name for name in os.listdir(self._folder) if name.endswith(_SUFFIX))
        return (urllib.parse.unquote(name.removesuffix(_SUFFIX)) for name in names)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _path(self, name: str) -> Path:
        return self._folder / (urllib.parse.quote(name, safe="") + _SUFFIX)
