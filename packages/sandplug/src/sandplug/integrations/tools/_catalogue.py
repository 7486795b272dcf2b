"""Which tools there are, and which are offered."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from ... import ConfigError
from . import _background, _claude, _codex, _commands, _files, _responses, _search
from ._tool import Tool

Preset = Literal["claude", "codex"]

_DEFAULT: list[type[Tool]] = [
    _commands.Bash,
    _files.Read,
    _files.Write,
    _files.Edit,
    _search.Ls,
    _search.Glob,
    _search.Grep,
    _commands.RunCode,
    _files.LoadSkill,
]
_JOBS: list[type[Tool]] = [_background.StartJob, _background.CheckJob, _background.StopJob]
_BY_NAME_ONLY: list[type[Tool]] = [_responses.Shell]
PRESETS: dict[str, list[type[Tool]]] = {
    "claude": [_claude.Bash, _claude.Editor],
    "codex": [_codex.ExecCommand, _codex.WriteStdin, _codex.ApplyPatch, _codex.ViewImage],
}


def select(
    names: Iterable[str] | None, preset: str | None, *, lasting: bool, jobs: bool
) -> dict[str, type[Tool]]:
    """`names` may mix the sets. Only `bash` is in two, and the preset decides which it is."""
    if preset is not None and preset not in PRESETS:
        raise ConfigError(f"There is no preset {preset!r}. Choose one of: {', '.join(PRESETS)}.")
    usual = _DEFAULT if preset is None else PRESETS[preset]
    known: dict[str, type[Tool]] = {}
    for tool in [
        *usual,
        *_DEFAULT,
        *_JOBS,
        *PRESETS["claude"],
        *PRESETS["codex"],
        *_BY_NAME_ONLY,
    ]:
        known.setdefault(tool.tool_name, tool)
    if lasting and known["bash"] is _commands.Bash:
        known["bash"] = _commands.LastingBash
    if names is None:
        names = [tool.tool_name for tool in usual]
    chosen = [names] if isinstance(names, str) else list(names)
    if jobs:
        chosen += [tool.tool_name for tool in _JOBS]
    if unknown := [name for name in chosen if name not in known]:
        raise ConfigError(f"There is no tool {unknown[0]!r}. The tools are: {', '.join(known)}.")
    return {name: known[name] for name in chosen}
