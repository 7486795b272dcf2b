"""A Dockerfile and its build context, for the providers that honour `dockerfile=`."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import posixpath
import re
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .._errors import ConfigError, UnsupportedError

_MAX_FILE_BYTES = 2**20
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_PATTERN_PART = re.compile(r"\*\*/?|\[\^?(?:\\.|[^\]\\])+\]|\\.|.", re.S)
# The parser is BuildKit's, in Go. That runtime starts threads and does not survive a fork, so it
# gets a process of its own.
_PARSER = """
import json, sys
sys.path.append(sys.argv[1])
import dockerfile
try:
    json.dump(dockerfile.parse_string(sys.stdin.read()), sys.stdout)
except dockerfile.GoParseError as error:
    sys.exit(str(error))
"""


@dataclass(frozen=True, kw_only=True)
class Instruction:
    """One instruction of a Dockerfile. Quotes and variables are as they were written.

    Attributes:
        name: In capitals, such as `RUN`. An unknown one is passed on.
        flags: Such as `--from=build`.
        arguments: The words. A shell line is one word, and `ENV` has names and values in turn.
        is_json: The arguments were given as a JSON list.
        heredocs: The delimiter and the content of each.
        text: The whole instruction, with continued lines joined.
        line: Where it starts, from 1.
    """

    name: str
    flags: tuple[str, ...]
    arguments: tuple[str, ...]
    is_json: bool
    heredocs: tuple[tuple[str, str], ...]
    text: str
    line: int


class BuildContext:
    """A Dockerfile, and the files of its folder that `.dockerignore` lets through.

    As with Docker, `<Dockerfile>.dockerignore` takes the place of `.dockerignore`, and links are
    sent as links. Every method raises `ConfigError` for a file that cannot be read.

    Attributes:
        path: The Dockerfile.
        folder: The context.
        text: The Dockerfile's content, with LF line ends and no byte order mark.
    """

    def __init__(self, dockerfile: str | os.PathLike[str]) -> None:
        self.path = Path(dockerfile).expanduser().absolute()
        self.folder = self.path.parent
        self.text = _read_text(self.path)
        candidates = (Path(f"{self.path}.dockerignore"), self.folder / ".dockerignore")
        ignore_file = next((path for path in candidates if path.exists()), None)
        self._rules = list(_ignore_rules(ignore_file)) if ignore_file else []

    def instructions(self) -> list[Instruction]:
        """Parse the Dockerfile. Raises `UnsupportedError` without the extra `images`."""
        parser = importlib.util.find_spec("dockerfile")
        if not parser or not parser.origin:
            raise UnsupportedError("To read a Dockerfile, install sandplug's extra `images`.")
        command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _PARSER]
        done = subprocess.run(
            [*command, os.path.dirname(parser.origin)],
            input=self.text,
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode:
            raise ConfigError(f"Cannot parse {self.path}: {done.stderr.strip()[-500:]}.")
        return [
            Instruction(
                name=name.upper(),
                flags=tuple(flags),
                arguments=tuple(words),
                is_json=is_json,
                heredocs=tuple((delimiter, content) for delimiter, _, content in heredocs),
                text=text,
                line=line,
            )
            for name, _, is_json, text, line, _, flags, words, heredocs in json.loads(done.stdout)
        ]

    def entries(self) -> list[str]:
        """The files, links and folders, as relative POSIX paths. A folder precedes its content."""
        try:
            return list(self._walk(""))
        except OSError as error:
            raise _unreadable(error) from error

    def digest(self, entries: Iterable[str] | None = None) -> str:
        """A SHA-256 in hex over names, modes and content, but not times or owners.

        It covers the given entries, or else the Dockerfile and all of them.
        """
        total = hashlib.sha256(self.text.encode() if entries is None else b"")
        for entry in self.entries() if entries is None else entries:
            path = self.folder / entry
            try:
                mode, content = path.lstat().st_mode, b""
                if stat.S_ISLNK(mode):
                    content = os.fsencode(os.readlink(path))
                elif stat.S_ISREG(mode):
                    with path.open("rb") as file:
                        content = hashlib.file_digest(file, "sha256").hexdigest().encode()
            except OSError as error:
                raise _unreadable(error) from error
            total.update(b"\0%b\0%o\0%b" % (os.fsencode(entry), mode, content))
        return total.hexdigest()

    def write_tar(self, file: IO[bytes]) -> None:
        """Write the entries as an uncompressed tar, owned by root.

        The Dockerfile is always in it, under its own name and as `text`: a builder needs it.
        """
        import io
        import tarfile

        with tarfile.open(fileobj=file, mode="w|") as archive:
            member = tarfile.TarInfo(self.path.name)
            member.size = len(self.text.encode())
            archive.addfile(member, io.BytesIO(self.text.encode()))

            def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
                member.uid = member.gid = 0
                member.uname = member.gname = ""
                return member

            for entry in self.entries():
                if entry != self.path.name:
                    try:
                        archive.add(self.folder / entry, entry, recursive=False, filter=as_root)
                    except (PermissionError, FileNotFoundError) as error:
                        raise _unreadable(error) from error

    def _walk(self, prefix: str) -> Iterator[str]:
        with os.scandir(self.folder / prefix) as listing:
            children = sorted(listing, key=lambda child: child.name)
        for child in children:
            entry = prefix + child.name
            if not child.is_dir(follow_symlinks=False):
                if (child.is_symlink() or child.is_file()) and not self._is_ignored(entry):
                    yield entry
            elif not self._is_ignored(entry):
                yield entry
                yield from self._walk(f"{entry}/")
            elif self._may_hold_exception(entry) and (kept := list(self._walk(f"{entry}/"))):
                yield entry
                yield from kept

    def _is_ignored(self, entry: str) -> bool:
        """The last rule that matches the entry, or a folder above it, decides."""
        for rule in reversed(self._rules):
            if rule.regex.fullmatch(entry):
                return not rule.is_exception
        return False

    def _may_hold_exception(self, folder: str) -> bool:
        inside = f"{folder}/"
        return any(
            rule.is_exception and (rule.start.startswith(inside) or inside.startswith(rule.start))
            for rule in self._rules
        )


@dataclass(frozen=True)
class _IgnoreRule:
    regex: re.Pattern[str]
    start: str
    """The pattern up to its first wildcard."""
    is_exception: bool


def pattern_to_regex(pattern: str) -> str:
    """For Docker's path patterns: `*`, `?`, `[a-z]`, `**` and backslash escapes."""
    parts = []
    for part in _PATTERN_PART.findall(pattern):
        if part in _WILDCARDS:
            parts.append(_WILDCARDS[part])
        elif part.startswith("[") and len(part) > 1:
            parts.append("[" + part[1:].replace("[", r"\["))
        else:
            parts.append(re.escape(part[-1]))
    return "".join(parts)


def _ignore_rules(path: Path) -> Iterator[_IgnoreRule]:
    for number, line in enumerate(_read_text(path).split("\n"), start=1):
        pattern = line.strip().removeprefix("!").strip()
        if line.startswith("#") or not pattern:
            continue
        pattern = posixpath.normpath(pattern).lstrip("/")
        try:
            regex = re.compile(pattern_to_regex(pattern) + "(?:/.*)?", re.S)
        except re.error as error:
            raise ConfigError(f"{path}, line {number}: {error.msg}.") from None
        start = re.split(r"[*?\[\\]", pattern)[0]
        yield _IgnoreRule(regex, start, is_exception=line.strip().startswith("!"))


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it in that encoding.") from None
    if "\0" in text:
        raise ConfigError(f"{path} holds a NUL character. Save it as UTF-8 text.")
    if len(text) > _MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over 1 MiB.")
    return text


def _unreadable(error: OSError) -> ConfigError:
    return ConfigError(
        f"Cannot read {error.filename}: {error.strerror}. List it in .dockerignore to leave it out."
    )
