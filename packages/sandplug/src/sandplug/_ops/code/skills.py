"""Skills: folders in the sandbox with a `SKILL.md`. The caller's own files are never read."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from collections.abc import Sequence

from ..._config.plugins import suggestion
from ..._errors import ConfigError
from ..._results import Listing, Skill
from ..._wire.runtime import Runtime
from ..._wire.scripts import to_text
from .. import arguments
from ..arguments import StrPath
from ..files import encodings, listing, ranges
from . import frontmatter

_DEFAULT_FOLDER = ".agents/skills"
_MAX_INSTRUCTION_BYTES = 2**20
_SCAN_BYTES = 6_000_000


async def list_skills(runtime: Runtime, directories: Sequence[StrPath] = ()) -> Listing[Skill]:
    folders = _normalise(directories)
    if any(folder.startswith("~") for folder in folders):  # A provider's catalog needs real paths.
        home = (await listing.stat(runtime, "~")).path.rstrip("/")
        folders = [home + each[1:] if each.startswith("~") else each for each in folders]
    runtime.state.check_open()
    native = runtime.state.abilities.skills
    problems: list[str] = []
    found = None
    if native:
        found = await runtime.ask_provider(functools.partial(native.list_skills, folders))
    if found is None:
        found = []
        for folder in folders:
            found += await _scan(runtime, folder, problems)
        if not folders:
            with contextlib.suppress(FileNotFoundError):
                found = await _scan(runtime, _DEFAULT_FOLDER, problems)

    by_name: dict[str, Skill] = {}
    for skill in found:
        if not (skill.name and skill.description):
            problems.append(f"{skill.path}: it has no {'description' if skill.name else 'name'}")
        elif by_name.setdefault(skill.name, skill).path != skill.path:
            problems.append(f"{skill.path}: {by_name[skill.name].path} has the same name")
    warning = f"Left out: {'; '.join(problems)}" if problems else None
    return Listing([by_name[name] for name in sorted(by_name)], warning)


async def load_skill(
    runtime: Runtime, skill: str | Skill, directories: Sequence[StrPath] = ()
) -> str:
    if not isinstance(skill, Skill):
        name = arguments.text(skill, "skill's name")
        skills = await list_skills(runtime, directories)
        listed = {each.name: each for each in skills}
        if name not in listed:
            hint = f"{suggestion(name, listed)} {skills.warning or ''}".rstrip()
            raise FileNotFoundError(errno.ENOENT, f"There is no such skill.{hint}", name)
        skill = listed[name]
    path, advice = arguments.path(skill.path), "Use read() to page through it."
    text = _decode(
        await ranges.fetch_whole(runtime, path, limit=_MAX_INSTRUCTION_BYTES, advice=advice)
    )
    return frontmatter.body(text)


def _normalise(directories: Sequence[StrPath]) -> list[str]:
    folders: list[str] = []
    for directory in [directories] if isinstance(directories, str | os.PathLike) else directories:
        given = arguments.path(directory)
        folder = arguments.tidy_path(given)
        if not given.startswith(("/", "~/")):
            raise ConfigError(f"The skills directory {given!r} must be an absolute path.")
        if ".." in folder.split("/"):
            raise ConfigError(f"The skills directory {given!r} must not contain '..'.")
        if folder == "/":
            raise ConfigError("The skills directory must not be the root, /.")
        if folder in folders:
            raise ConfigError(f"The skills directory {folder} is given twice.")
        folders.append(folder)
    return folders


async def _scan(runtime: Runtime, folder: str, problems: list[str]) -> list[Skill]:
    fields = (await runtime.look("skills.sh", "scan_skills", folder)).check(folder)
    if sum(map(len, fields)) + 18 * (len(fields) - 1) >= _SCAN_BYTES:
        problems.append(f"{folder}: it has too many skills to list them all")
    skills = []
    for label, start in sorted(zip(fields[1::2], fields[2::2], strict=False)):
        path = to_text(label)
        try:
            name, description = frontmatter.fields(_decode(start), "name", "description")
        except ValueError as error:
            problems.append(f"{path}: {error}")
        else:
            skills.append(Skill(name, description, path))
    return skills


def _decode(data: bytes) -> str:
    codec, bom = encodings.detect(data, None)
    return data[len(bom) :].decode(codec, "replace").replace("\r\n", "\n")
