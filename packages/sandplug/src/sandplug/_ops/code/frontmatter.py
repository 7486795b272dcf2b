"""Reads the text fields of a Markdown file's YAML front matter, which is all that skills need."""

from __future__ import annotations

import json
import re
import textwrap

_BLOCK = re.compile(r"\s*---[ \t]*\n(.*?\n)?(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.S)
_FIELD = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(.*(?:\n(?:[ \t].*)?$)*)""", re.M)
_QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^']|'')*'(?!'))\s*(?:#.*)?""", re.S)


def split(text: str) -> tuple[dict[str, str], str]:
    """The top-level fields as they are written, and the body. Raises `ValueError`."""
    block = _BLOCK.match(text)
    if not block:
        raise ValueError("it does not start with front matter between two lines of ---")
    return dict(_FIELD.findall(block[1] or "")), text[block.end() :].lstrip("\n")


def scalar(written: str) -> str:
    """A field's text, in any of YAML's five styles. Raises `ValueError` for anything else."""
    first, _, rest = written.partition("\n")
    style = first.strip()[:1]
    if style in ("|", ">"):
        text = textwrap.dedent(rest).strip()
        return text if style == "|" else _fold(text)
    text = _fold(written.strip())
    if text[:1] in ('"', "'"):
        quoted = _QUOTED.fullmatch(text)
        if not quoted:
            raise ValueError("a quote is not closed")
        if text[0] == "'":
            return quoted[1][1:-1].replace("''", "'")
        return str(json.loads(quoted[1], strict=False))
    if text[:1] in ("[", "{") or text.startswith("- "):
        raise ValueError("it is not text")
    return re.split(r"(?:^|\s)#", text, maxsplit=1)[0].strip()


def _fold(text: str) -> str:
    lines = "\n".join(line.strip() for line in text.split("\n"))
    return "\n".join(paragraph.replace("\n", " ") for paragraph in lines.split("\n\n"))
