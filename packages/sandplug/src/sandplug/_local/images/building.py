"""Builds an image from a Dockerfile, with a cached layer for each step that changes files."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ..._errors import ConfigError, SandboxError, UnsupportedError
from ..._provider.dockerfile import BuildContext, Instruction
from ..mounts import SYSTEM_PATH
from . import steps
from .manifests import this_platform
from .obtaining import obtain
from .sources import Sources
from .store import Image, Store
from .words import expand

# These describe a container's own process, which a sandbox does not start.
_IGNORED = (
    "CMD",
    "ENTRYPOINT",
    "EXPOSE",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "STOPSIGNAL",
    "VOLUME",
)
_FLAGS = {
    "FROM": ("platform",),
    "RUN": ("mount", "network"),
    "COPY": ("chmod", "chown", "from", "link"),
    "ADD": ("chmod", "chown", "link"),
    **dict.fromkeys(("ARG", "ENV", "SHELL", "USER", "WORKDIR"), ()),
}
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY")
_HEREDOC = re.compile(r"\d*<<(-?)\s*([\"']?)([^\s\"']+)\2")
_RUN_SCRIPT = "f=/dev/shm/script; cat >$f && chmod +x $f && exec $f </dev/null"


def build(store: Store, dockerfile: str) -> Image:
    """The last stage. Stages that it does not need are left out. The store must be locked."""
    image = _Build(store, BuildContext(dockerfile)).last_stage()
    image = dataclasses.replace(image, name=f"dockerfile:{dockerfile}", source=None)
    store.save(image)
    return image


@dataclass
class _Stage:
    index: int
    start: Instruction
    instructions: list[Instruction] = field(default_factory=list)
    image: Image = field(default_factory=Image)
    arguments: dict[str, str] = field(default_factory=dict)
    is_built: bool = False

    @property
    def name(self) -> str | None:
        return self.start.arguments[2].lower() if len(self.start.arguments) == 3 else None

    @property
    def variables(self) -> dict[str, str]:
        return self.arguments | {"PATH": SYSTEM_PATH} | self.image.env

    def change(self, **fields: object) -> None:
        self.image = dataclasses.replace(self.image, **fields)  # type: ignore[arg-type]


class _Located(Exception):
    """Carries an error that already names its line, past the stages that asked for this one."""


class _Build:
    def __init__(self, store: Store, context: BuildContext) -> None:
        self._store = store
        self._context = context
        self._stages: list[_Stage] = []
        architecture = this_platform()[0]
        platform = {"PLATFORM": f"linux/{architecture}", "OS": "linux", "ARCH": architecture}
        self._globals = {
            side + name: value for side in ("BUILD", "TARGET") for name, value in platform.items()
        }

    def last_stage(self) -> Image:
        if re.match(r"(?i)(#\s*\w+\s*=.*\n)*#\s*escape\s*=\s*`", self._context.text):
            raise UnsupportedError(f"{self._context.path}: the escape directive is not supported.")
        try:
            for instruction in self._context.instructions():
                with self._at(instruction):
                    self._sort(instruction)
            if not self._stages:
                raise ConfigError(f"{self._context.path} has no FROM.")
            return self._built(self._stages[-1]).image
        except _Located as located:
            raise located.args[0] from located.__cause__

    @contextlib.contextmanager
    def _at(self, instruction: Instruction) -> Iterator[None]:
        try:
            yield
        except SandboxError as error:
            place = f"{self._context.path}, line {instruction.line}, {instruction.name}"
            raise _Located(type(error)(f"{place}: {str(error).rstrip('.')}.")) from error

    def _sort(self, instruction: Instruction) -> None:
        """Put it into its stage. What is not supported is refused here, before any step runs."""
        name, words = instruction.name, instruction.arguments
        if name in _IGNORED:
            return
        if name not in _FLAGS:
            raise UnsupportedError("local does not support this instruction")
        for flag, value in _flags(instruction):
            # A cache only saves time, so the step gives the same without it.
            is_other_mount = flag == "mount" and "type=cache" not in value.split(",")
            if flag not in _FLAGS[name] or is_other_mount:
                raise UnsupportedError(f"local does not support --{flag}={value}".rstrip("="))
        if len(words) < (2 if name in ("COPY", "ADD") else 1):
            raise ConfigError("it needs more arguments")
        if name == "FROM":
            if len(words) != 1 and (len(words) != 3 or words[1].upper() != "AS"):
                raise ConfigError("expected IMAGE or IMAGE AS NAME")
            self._stages.append(_Stage(len(self._stages), instruction))
        elif self._stages:
            self._stages[-1].instructions.append(instruction)
        elif name == "ARG":
            self._declare(words, self._globals, self._globals)
        else:
            raise ConfigError("only ARG may come before FROM")

    def _built(self, stage: _Stage) -> _Stage:
        if not stage.is_built:
            with self._at(stage.start):
                self._begin(stage)
            for instruction in stage.instructions:
                with self._at(instruction):
                    self._apply(stage, instruction)
            stage.is_built = True
        return stage

    def _begin(self, stage: _Stage) -> None:
        platform = expand(dict(_flags(stage.start)).get("platform", ""), self._globals)
        if platform and platform.split("/")[:2] != self._globals["BUILDPLATFORM"].split("/"):
            raise UnsupportedError(f"this machine cannot run {platform}")
        base = self._find(expand(stage.start.arguments[0], self._globals), stage)
        stage.image, stage.arguments = base.image, dict(base.arguments)
        if stage.image.has_triggers:
            raise UnsupportedError("the image has ONBUILD steps, which local does not support")

    def _find(self, name: str, asker: _Stage) -> _Stage:
        """An earlier stage, or an image in the form of one."""
        for stage in self._stages[: asker.index]:
            if name.lower() in (stage.name, str(stage.index)):
                return self._built(stage)
        if name.isdecimal() or name.lower() in (
            each.name for each in self._stages[asker.index + 1 :]
        ):
            raise ConfigError(f"the stage {name} must come before this one")
        return _Stage(
            -1, asker.start, image=Image() if name == "scratch" else obtain(self._store, name)
        )

    def _declare(
        self, words: tuple[str, ...], arguments: dict[str, str], variables: dict[str, str]
    ) -> None:
        for word in words:
            name, has_default, default = word.partition("=")
            if has_default:
                arguments[name] = expand(default, arguments | variables)
            elif name in self._globals:
                arguments[name] = self._globals[name]

    def _apply(self, stage: _Stage, instruction: Instruction) -> None:
        words, variables = instruction.arguments, stage.variables
        match instruction.name:
            case "ARG":
                self._declare(words, stage.arguments, variables)
            case "ENV":
                values = [expand(word, variables) for word in words]
                stage.change(
                    env=stage.image.env | dict(zip(values[::2], values[1::2], strict=True))
                )
            case "USER":
                stage.change(user=expand(words[0], variables))
            case "SHELL":
                if not instruction.is_json:
                    raise ConfigError('expected a list, such as ["/bin/bash", "-c"]')
                stage.change(shell=words)
            case "WORKDIR":
                path = _absolute(stage.image, expand(words[0], variables))
                make = functools.partial(
                    steps.place, self._store, stage.image, target=f"{path}/", owner=stage.image.user
                )
                stage.image = steps.cached(self._store, stage.image, (path, stage.image.user), make)
                stage.change(workdir=path)
            case "RUN":
                self._run(stage, instruction)
            case _:
                self._copy(stage, instruction)

    def _run(self, stage: _Stage, instruction: Instruction) -> None:
        image = stage.image
        argv, stdin = _command(instruction, [*image.shell] or ["/bin/sh", "-c"])
        env = stage.arguments | image.env
        network = dict(_flags(instruction)).get("network") != "none"
        # As with Docker, proxies reach the step, but neither its key nor the image.
        proxies = {name: value for name, value in os.environ.items() if name.upper() in _PROXIES}

        def make(draft: Path) -> None:
            steps.announce(f"{instruction.text.strip()}\n")
            steps.run(self._store, image, draft, argv, proxies | env, network=network, stdin=stdin)

        inputs = (argv, stdin, sorted(env.items()), image.user, image.workdir, network)
        stage.image = steps.cached(self._store, image, inputs, make)

    def _copy(self, stage: _Stage, instruction: Instruction) -> None:
        image, variables = stage.image, stage.variables
        flags = {name: expand(value, variables) for name, value in _flags(instruction)}
        if not re.fullmatch(r"0?[0-7]{3,4}", flags.get("chmod", "000")):
            raise UnsupportedError("--chmod must be octal, such as 755")
        *words, last = instruction.arguments
        last = expand(last, variables)
        target = _absolute(image, last)
        is_folder = posixpath.basename(last) in ("", ".", "..")
        if "from" in flags:
            origin = self._find(flags["from"], stage).image
            patterns = [expand(word, variables) for word in words]
            content: object = (list(origin.layers), patterns)
            is_folder = is_folder or len(patterns) > 1

            def feed(file: IO[bytes]) -> None:
                steps.export(self._store, origin, patterns, file)
        else:
            sources = self._gather(instruction, variables)
            content, feed = sources.digest(), sources.write
            is_folder = is_folder or sources.named > 1
        make = functools.partial(
            steps.place,
            self._store,
            image,
            target=f"{target}/" if is_folder else target,
            feed=feed,
            owner=flags.get("chown"),
            mode=int(flags["chmod"], 8) if "chmod" in flags else None,
        )
        inputs = (instruction.name, content, target, is_folder, sorted(flags.items()))
        stage.image = steps.cached(self._store, image, inputs, make)

    def _gather(self, instruction: Instruction, variables: dict[str, str]) -> Sources:
        sources = Sources(self._context, self._entries, unpacks=instruction.name == "ADD")
        heredocs = dict(instruction.heredocs)
        for word in instruction.arguments[:-1]:
            if (marker := _HEREDOC.fullmatch(word)) and marker[3] in heredocs:
                text = _unindented(heredocs[marker[3]], marker)
                sources.add_text(
                    marker[3], text if marker[2] else expand(text, variables, quotes=False)
                )
            elif re.match(r"\w+://|git@", source := expand(word, variables)):
                raise UnsupportedError("local does not fetch URLs. Use RUN with curl or git")
            else:
                sources.add(source)
        return sources

    @functools.cached_property
    def _entries(self) -> list[str]:
        return self._context.entries()


def _flags(instruction: Instruction) -> list[tuple[str, str]]:
    return [flag.removeprefix("--").partition("=")[::2] for flag in instruction.flags]


def _absolute(image: Image, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join("/", image.workdir, path)).lstrip("/")


def _unindented(text: str, marker: re.Match[str]) -> str:
    return re.sub(r"(?m)^\t+", "", text) if marker[1] else text


def _command(instruction: Instruction, shell: list[str]) -> tuple[list[str], bytes]:
    """The arguments of a `RUN`, and its input."""
    if instruction.is_json:
        return list(instruction.arguments), b""
    line = instruction.arguments[0]
    if instruction.heredocs and (marker := _HEREDOC.fullmatch(line.strip())):
        script = _unindented(instruction.heredocs[0][1], marker)
        if script.startswith("#!"):
            return ["/bin/sh", "-c", _RUN_SCRIPT], script.encode()
        return [*shell, script], b""
    documents = "".join(f"\n{text}{delimiter}" for delimiter, text in instruction.heredocs)
    return [*shell, line + documents], b""
