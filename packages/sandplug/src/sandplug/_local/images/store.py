"""The user's cache of images. Its layout is a stored format: see docs/formats.md."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._errors import ConfigError, ProviderError
from .. import ids, workers
from ..keeper.plan import Overlay

MOST_LAYERS = 499  # Overlayfs takes 500, and the last is an empty one.


@dataclass(frozen=True, kw_only=True)
class Image:
    """`layers` are names in the cache, from the bottom up. `source` can fetch them again."""

    name: str = "scratch"
    source: str | None = None
    layers: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict)
    workdir: str = ""
    user: str = ""
    shell: Sequence[str] = ()
    has_triggers: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Image:
        known = [each.name for each in dataclasses.fields(cls)]
        return cls(**{name: fields[name] for name in known if name in fields})


class Store:
    """Files carry the host's uids, so each map of ids has a cache of its own."""

    def __init__(self) -> None:
        self.ids = ids.id_map()
        cache = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        owners = "-".join(str(outer) for ranges in self.ids[:2] for _, outer, _ in ranges)
        self.root = Path(os.path.abspath(cache), "sandplug", "images", f"v1-{owners}")

    @contextlib.contextmanager
    def locked(self, *, alone: bool = False) -> Iterator[None]:
        """Pruning takes it alone. All others share it until their layers are recorded or in use."""
        try:
            # Private, since layers hold set-uid programs.
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            for name in ("layers", "names", "steps", "scratch", "empty"):
                (self.root / name).mkdir(exist_ok=True)
            (self.root / "empty").chmod(0o755)
        except OSError as error:
            raise ConfigError(
                f"Cannot keep images in {self.root}: {error.strerror}. "
                "Set XDG_CACHE_HOME to a folder of yours."
            ) from error
        with _flock(self.root / "lock", fcntl.LOCK_EX if alone else fcntl.LOCK_SH):
            try:
                yield
            except OSError as error:
                raise ProviderError(f"Cannot update the images in {self.root}: {error}.") from error

    def turn(self, key: str) -> contextlib.AbstractContextManager[None]:
        """Held while a layer is made, so that others wait for it and do not make it too."""
        return _flock(self.root / "scratch" / f"{key}.lock", fcntl.LOCK_EX)

    def has(self, layers: Iterable[str]) -> bool:
        return all((self.root / "layers" / layer).exists() for layer in layers)

    def lowers(self, layers: Sequence[str]) -> list[str]:
        """From the top down. Of a repeated layer only the topmost counts, or can be mounted."""
        paths = [f"{self.root}/layers/{layer}/fs" for layer in dict.fromkeys(reversed(layers))]
        if len(paths) > MOST_LAYERS:
            raise ConfigError(f"The image has more than {MOST_LAYERS} layers.")
        return [*paths, f"{self.root}/empty"]

    @contextlib.contextmanager
    def draft(self, parent: Path | None = None) -> Iterator[Path]:
        """A folder with an empty `layer/fs`, which `commit` turns into a layer."""
        folder = Path(tempfile.mkdtemp(dir=parent or self.root / "scratch"))
        try:
            for name in ("layer/fs", "work"):
                (folder / name).mkdir(parents=True)
                (folder / name).chmod(0o755)
                if (root := ids.outer_root(self.ids)) is not None:
                    os.chown(folder / name, root, root)
            yield folder
        finally:
            workers.remove([str(folder)])

    def overlay(self, layers: Sequence[str], draft: Path) -> Overlay:
        return self.lowers(layers), f"{draft}/layer/fs", f"{draft}/work"

    def commit(self, draft: Path, layer: str) -> None:
        """One rename, after the files are on disk: a layer is whole or absent."""
        from ..keeper import linux

        (draft / "layer/size").write_text(str(_size_of(draft / "layer/fs")))
        with open(draft / "layer/size") as any_file:
            linux.call("syncfs", any_file.fileno())
        (draft / "layer").rename(self.root / "layers" / layer)

    def size(self, layers: Iterable[str]) -> int:
        return sum(int((self.root / "layers" / each / "size").read_text()) for each in set(layers))

    def find(self, name: str) -> Image | None:
        return self._load(self._record(name))

    def images(self) -> list[tuple[Image, float]]:
        """Each with the time at which it was pulled or built."""
        found = ((self._load(path), path) for path in self.root.glob("names/*.json"))
        return [(image, path.stat().st_mtime) for image, path in found if image]

    def save(self, image: Image) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self.root / "scratch", delete=False) as file:
            json.dump(dataclasses.asdict(image), file)
        os.replace(file.name, self._record(image.name))

    def forget(self, name: str) -> None:
        self._record(name).unlink(missing_ok=True)

    def prune(self, needed: Iterable[str]) -> int:
        """Remove the layers that no image, sandbox or `needed` has, and return their bytes.

        The store must be locked alone.
        """
        kept = {*needed, *(layer for image, _ in self.images() for layer in image.layers)}
        freed, trash = 0, tempfile.mkdtemp(dir=self.root / "scratch")
        for layer in set(os.listdir(self.root / "layers")) - kept:
            path = self.root / "layers" / layer
            if not _is_locked(path / "fs"):
                freed += self.size([layer])
                path.rename(f"{trash}/{layer}")
        for step in (self.root / "steps").iterdir():
            if not step.exists():
                step.unlink()
        workers.remove([str(self.root / "scratch")])
        (self.root / "scratch").mkdir(exist_ok=True)
        return freed

    def _record(self, name: str) -> Path:
        return self.root / "names" / f"{hashlib.sha256(os.fsencode(name)).hexdigest()}.json"

    def _load(self, path: Path) -> Image | None:
        try:
            image = Image.from_json(json.loads(path.read_text()))
        except (FileNotFoundError, ValueError):
            return None
        return image if self.has(image.layers) else None


@contextlib.contextmanager
def _flock(path: Path, kind: int) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, kind)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may hold a copy.


def _is_locked(folder: Path) -> bool:
    """Each keeper locks the layers of its sandbox."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _size_of(root: Path) -> int:
    """Folders that are closed to the caller are not counted."""
    sizes = {}
    for folder, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(f"{folder}/{name}")
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
