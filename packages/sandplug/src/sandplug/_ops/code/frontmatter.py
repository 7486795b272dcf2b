"""Reads the text fields of a Markdown file's YAML front matter, which is all that skills need."""

from __future__ import annotations

import re
from typing import Any

_BLOCK = re.compile(r"\s*---[ \t]*\n(.*?\n)?(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.S)


def body(text: str) -> str:
    """What follows the front matter, if there is any."""
    block = _BLOCK.match(text)
    return text[block.end() :].lstrip("\n") if block else text


def fields(text: str, *names: str) -> list[str]:
    """The text of these top-level fields; empty for one that is missing. Raises `ValueError`."""
    block = _BLOCK.match(text)
    if not block:
        raise ValueError("it does not start with front matter between two lines of ---")
    source = block[1] or ""
    try:
        found = _load(source)
    except ValueError:
        found = {name: _load_alone(source, name) for name in names}
    values = [found.get(name, "") if isinstance(found, dict) else "" for name in names]
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"its {' or '.join(names)} is not text")
    return [value.strip() for value in values]


def _load(source: str) -> Any:
    """With this loader every scalar is text, so a skill may be called `no` or `1.10`."""
    import yaml

    try:
        return yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"it is not valid YAML: {getattr(error, 'problem', error)}") from None


def _load_alone(source: str, name: str) -> Any:
    """Many skills are not valid YAML, mostly for a ": " in a description. They still load."""
    written = re.findall(rf"""^["']?{name}["']?[ \t]*:(.*(?:\n(?:[ \t].*)?$)*)""", source, re.M)
    value = written[-1].strip(" \t") if written else ""
    if value.lstrip().startswith(("'", '"', "|", ">", "[", "{", "- ")):
        return _load(f"field: {value.expandtabs(1)}")["field"]
    plain = re.split(r"(?:^|\s)#", value, maxsplit=1)[0]
    return _load("field: '{}'".format(plain.replace("'", "''")))["field"]
