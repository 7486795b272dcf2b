"""What an emulator does with a Dockerfile. It needs the extra `images`.

No base image is pulled: the steps run in a scratch machine that has this computer's programs. So
they can write only to the home, /workspace and the last `WORKDIR`.
"""

from __future__ import annotations

import io
import posixpath
import shlex
import string
import tarfile
import tempfile
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..._errors import ConfigError
from ..._provider.dockerfile import BuildContext, Instruction
from ._images import can_pull
from ._machines import Machine, Machines

__all__ = ["BuildFailed", "Image", "build", "context_tar"]

_CONTEXT = "/tmp/context"
_WITHOUT_EFFECT = {"CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "LABEL", "STOPSIGNAL", "VOLUME"}
# The sources are patterns. A folder stands for its content.
_COPY = f"""
target=$1; shift; IFS=
for pattern; do
  for source in {_CONTEXT}/$pattern; do
    if [ -d "$source" ]; then mkdir -p "$target" && cp -a "$source/." "$target"
    elif [ -e "$source" ]; then mkdir -p "$(dirname "${{target}}x")" && cp -a "$source" "$target"
    else echo "$pattern: not found in the build context"; false
    fi || exit
  done
done
"""


class BuildFailed(Exception):
    """Its text is the build's log."""


@dataclass
class Image:
    """Pass `snapshot`, `env` and, if it is set, `workdir` to `Machines.create`."""

    snapshot: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    workdir: str | None = None
    user: str | None = None


def context_tar(files: Mapping[str, bytes]) -> bytes:
    """A build context, for services that take its files one by one."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name.lstrip("/"))
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def build(machines: Machines, dockerfile: str, context: bytes = b"") -> Image:
    """Carry out a Dockerfile of one stage. `context` is a tar, perhaps compressed. It blocks.

    Raises:
        BuildFailed: The base cannot be pulled, or a step failed or is not emulated.
    """
    base, *steps = _parse(dockerfile)
    if base.name != "FROM" or not can_pull(base.arguments[0]):
        raise BuildFailed(f"{base.text}: no such image")
    image = Image()
    if not steps:
        return image
    folders = [step.arguments[0] for step in steps if step.name == "WORKDIR"]
    workdir = posixpath.join("/", *folders) if folders else "/workspace"
    machine = machines.create(f"build-{uuid.uuid4().hex}", ttl=3600, workdir=workdir)
    try:
        machine.sandbox.write(f"{_CONTEXT}.tar", context or context_tar({}))
        _run(machine, image, ["sh", "-c", 'mkdir "$0" && tar -xf "$0.tar" -C "$0"', _CONTEXT])
        for step in steps:
            try:
                _apply(machine, image, step)
            except BuildFailed as error:
                raise BuildFailed(f"{step.text}\n{error}") from None
        image.snapshot = machines.snapshot(machine)
    finally:
        machine.end()
    return image


def _parse(dockerfile: str) -> list[Instruction]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "Dockerfile")
        path.write_text(dockerfile, "utf-8")
        try:
            return BuildContext(path).instructions()
        except ConfigError as error:
            raise BuildFailed(str(error)) from None


def _apply(machine: Machine, image: Image, step: Instruction) -> None:
    words = list(step.arguments)
    if step.name == "RUN":
        _run(machine, image, words if step.is_json else ["sh", "-c", *words])
    elif step.name in ("COPY", "ADD") and not any(flag[:6] == "--from" for flag in step.flags):
        _run(machine, image, ["sh", "-c", _COPY, "sh", words[-1], *words[:-1]])
    elif step.name == "ENV":
        known = {"PATH": machine.sandbox.execute('printf %s "$PATH"').output, **image.env}
        for name, value in zip(words[::2], words[1::2], strict=True):
            image.env[name] = string.Template(" ".join(shlex.split(value))).safe_substitute(known)
    elif step.name == "WORKDIR":
        _run(machine, image, ["mkdir", "-p", words[0]])
        image.workdir = posixpath.join(image.workdir or "/", words[0])
    elif step.name == "USER":
        image.user = words[0]
    elif step.name not in _WITHOUT_EFFECT:
        raise BuildFailed(f"The emulator cannot carry out this {step.name}.")


def _run(machine: Machine, image: Image, argv: list[str]) -> None:
    done = machine.sandbox.run(argv, cwd=image.workdir or "/", env=image.env)
    if done.exit_code:
        log = (done.stdout + done.stderr).decode(errors="replace")
        raise BuildFailed(f"{log}exit code: {done.exit_code}")
