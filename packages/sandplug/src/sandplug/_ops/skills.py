"""Skills: folders in the sandbox with a `SKILL.md`. The caller's own files are never read."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from collections.abc import Sequence

from .._errors import ConfigError
from .._plugins import suggestion
from .._provider.connection import SupportsSkills
from .._results import Listing, Skill
from .._wire.link import Link
from .._wire.scripts import to_text
from . import arguments, encodings, frontmatter, ranges
from .arguments import StrPath

_DEFAULT_FOLDER = ".agents/skills"
_MAX_INSTRUCTION_BYTES = 2**20
_SCAN_BYTES = 6_000_000


async def list_skills(link: Link, directories: Sequence[StrPath] = ()) -> Listing[Skill]:
    """The skills in these directories of the sandbox, by name, without their instructions.

    Of two with one name, that in the earlier directory counts. A malformed or hidden skill is
    named in the listing's `warning`, and the rest are still listed.

    Args:
        directories: Absolute paths. None means the provider's default catalog, or else
            `.agents/skills` in the working directory.
    """
    folders = _normalise(directories)
    link.channel.check_open()
    native = link.channel.connection
    problems: list[str] = []
    found = None
    if isinstance(native, SupportsSkills):
        found = await link.transfer(functools.partial(native.list_skills, folders))
    if found is None:
        found = []
        for folder in folders:
            found += await _scan(link, folder, problems)
        if not folders:
            with contextlib.suppress(FileNotFoundError):
                found = await _scan(link, _DEFAULT_FOLDER, problems)

    by_name: dict[str, Skill] = {}
    for skill in found:
        if not (skill.name and skill.description):
            problems.append(f"{skill.path}: it has no {'description' if skill.name else 'name'}")
        elif by_name.setdefault(skill.name, skill).path != skill.path:
            problems.append(f"{skill.path}: {by_name[skill.name].path} has the same name")
    warning = f"Left out: {'; '.join(problems)}" if problems else None
    return Listing([by_name[name] for name in sorted(by_name)], warning)


async def load_skill(link: Link, skill: str | Skill, directories: Sequence[StrPath] = ()) -> str:
    """A skill's instructions: its `SKILL.md` without the front matter, up to 1 MiB.

    A name is looked up as `list_skills` would, and raises `FileNotFoundError` if it is not there.
    """
    if not isinstance(skill, Skill):
        name = arguments.text(skill, "skill's name")
        listing = await list_skills(link, directories)
        listed = {each.name: each for each in listing}
        if name not in listed:
            hint = f"{suggestion(name, listed)} {listing.warning or ''}".rstrip()
            raise FileNotFoundError(errno.ENOENT, f"There is no such skill.{hint}", name)
        skill = listed[name]
    path, advice = arguments.path(skill.path), "Use read() to page through it."
    text = _decode(
        await ranges.fetch_whole(link, path, limit=_MAX_INSTRUCTION_BYTES, advice=advice)
    )
    try:
        return frontmatter.split(text)[1]
    except ValueError:
        return text


def _normalise(directories: Sequence[StrPath]) -> list[str]:
    folders: list[str] = []
    for directory in [directories] if isinstance(directories, str | os.PathLike) else directories:
        given = arguments.path(directory)
        folder = arguments.tidy_path(given)
        if not given.startswith("/"):
            raise ConfigError(f"The skills directory {given!r} must be an absolute path.")
        if ".." in folder.split("/"):
            raise ConfigError(f"The skills directory {given!r} must not contain '..'.")
        if folder == "/":
            raise ConfigError("The skills directory must not be the root, /.")
        if folder in folders:
            raise ConfigError(f"The skills directory {folder} is given twice.")
        folders.append(folder)
    return folders


async def _scan(link: Link, folder: str, problems: list[str]) -> list[Skill]:
    fields = (await link.look("skills.sh", "scan_skills", folder)).check(folder)
    if sum(map(len, fields)) + 18 * (len(fields) - 1) >= _SCAN_BYTES:
        problems.append(f"{folder}: it has too many skills to list them all")
    skills = []
    for label, start in sorted(zip(fields[1::2], fields[2::2], strict=False)):
        path = to_text(label)
        try:
            written = frontmatter.split(_decode(start))[0]
            name, description = (
                frontmatter.scalar(written.get(key, "")) for key in ("name", "description")
            )
        except ValueError as error:
            problems.append(f"{path}: {error}")
        else:
            skills.append(Skill(name, description, path))
    return skills


def _decode(data: bytes) -> str:
    codec, bom = encodings.detect(data, None)
    return data[len(bom) :].decode(codec, "replace").replace("\r\n", "\n")
