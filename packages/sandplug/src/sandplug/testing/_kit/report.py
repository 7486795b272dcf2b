"""The file that `sandplug check --report` writes, with no secret in it."""

from __future__ import annotations

import collections
import contextlib
import os
import platform
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from ... import ConfigError, __version__
from ..._config.plugins import GROUP
from ..._config.spec import parse
from .runner import Verdict

_MOST_FAILURES = 20
_HIDDEN = "<hidden>"
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|JWT|COOKIE", re.I)
# pytest shortens long values, so any part of a secret that is this long is hidden too.
_FRAGMENT = 6
# What may be a secret although it is in neither the config string nor the environment.
_SUSPECT = re.compile(
    r"""
      (?<=://) [^/\s@]{1,200} (?=@)                        # A URL's user and password,
    | (?<=\w\?) [\w.%-]{1,100} = [^\s'"]*                  # its query,
    | (?<=Bearer[ ]) \S+ | (?<=Basic[ ]) \S+               # a header's credentials,
    | (?<![\w+=-]) (?=[\w+=-]*\d) (?=[\w+=-]*[A-Za-z]) [\w+=-]{16,}  # and any long key or id.
    """,
    re.X,
)


def render(spec: str, verdicts: Sequence[Verdict], stopped_by: BaseException | None) -> str:
    """Markdown: the versions, the totals, the provider's own checks, and the first failures."""
    name = "unknown"
    options: dict[str, Any] = {}
    with contextlib.suppress(ConfigError):
        name, _, options = parse(spec)
    secrets = [*_values(options)]
    secrets += [value for key, value in os.environ.items() if _SECRET_NAME.search(key)]
    secrets += [os.environ.get(key, "") for key in options.get("hidden_env", ())]

    def quoted(text: str) -> str:
        return textwrap.indent(without_secrets(text, secrets), "    ")

    totals = collections.Counter(verdict.outcome for verdict in verdicts)
    lines = [
        f"# sandplug check {name}\n",
        f"- Options, without their values: {', '.join(options) or 'none'}",
        f"- Python {platform.python_version()} on {platform.system()} {platform.machine()}",
        f"- Packages: {', '.join(_packages(name))}",
        f"- {totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped",
    ]
    if stopped_by:
        lines += ["\n## Stopped early\n", quoted(f"{type(stopped_by).__name__}: {stopped_by}")]
    if assumptions := [verdict for verdict in verdicts if verdict.area == "assumptions"]:
        lines.append("\n## Assumptions about the service\n")
    for verdict in assumptions:
        note = "" if verdict.outcome == "failed" else without_secrets(verdict.detail, secrets)
        lines.append(f"- {verdict.outcome}: {verdict.rule}. {' '.join(note.split())}".rstrip())
    failures = [verdict for verdict in verdicts if verdict.outcome == "failed"]
    for verdict in failures[:_MOST_FAILURES]:
        lines += [f"\n## Failed ({verdict.area}): {verdict.rule}\n", quoted(verdict.detail)]
    if rest := failures[_MOST_FAILURES:]:
        areas = collections.Counter(verdict.area for verdict in rest)
        lines.append(f"\nAlso failed: {', '.join(f'{n} of {area}' for area, n in areas.items())}.")
    return "\n".join(lines) + "\n"


def without_secrets(text: str, secrets: Sequence[str]) -> str:
    hide = [False] * len(text)
    for secret in secrets:
        size = min(len(secret), _FRAGMENT)
        if size < 4:  # Such as `on` or `2`: no secret, and part of every other word.
            continue
        fragments = {secret[start : start + size] for start in range(len(secret) - size + 1)}
        for start in range(len(text)):
            if text[start : start + size] in fragments:
                hide[start : start + size] = [True] * size
    for suspect in _SUSPECT.finditer(text):
        hide[suspect.start() : suspect.end()] = [True] * len(suspect[0])
    masked = "".join("\0" if hidden else each for each, hidden in zip(text, hide, strict=True))
    return re.sub("\0+", _HIDDEN, masked).replace(f"{Path.home()}{os.sep}", f"~{os.sep}")


def _values(options: Mapping[str, object]) -> Iterator[str]:
    for value in options.values():
        yield from _values(value) if isinstance(value, Mapping) else [str(value)]


def _packages(provider_name: str) -> Iterator[str]:
    """The core, and the provider's package with what that requires, such as an SDK."""
    yield f"sandplug {__version__}"
    for entry in metadata.entry_points(group=GROUP, name=provider_name):
        assert entry.dist
        required = [each for each in entry.dist.requires or () if "extra ==" not in each]
        for name in [entry.dist.name, *(re.split(r"[^\w.-]", each)[0] for each in required)]:
            with contextlib.suppress(metadata.PackageNotFoundError):
                if name != "sandplug":
                    yield f"{name} {metadata.version(name)}"
