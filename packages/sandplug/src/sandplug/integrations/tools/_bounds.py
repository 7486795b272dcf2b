"""Keeps results short, and says how to get the rest."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ... import Sandbox, SandboxError

NOTES = 400  # The part of a result's length that is kept for the notes after its content.


def fitting(lines: Iterable[str], room: int) -> list[str]:
    """The first lines, as many as fit."""
    kept = []
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            break
        kept.append(line)
    return kept


def excerpt(text: str, room: int) -> str:
    """The start and the end of a long text."""
    if len(text) <= room:
        return text
    half = (room - 50) // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters omitted ...]\n{text[-half:]}"


async def spill(sandbox: Sandbox, output: str, room: int, *, whole: bool = True) -> str:
    """Long output goes to a file, as running the command again might not be harmless."""
    if len(output) <= room and whole:
        return output
    path = f"/tmp/sandplug-output-{os.urandom(6).hex()}.txt"
    try:
        await sandbox.awrite(path, output)
    except (OSError, SandboxError):
        advice = "To see it all, send the output to a file and look at that in parts."
    else:
        kept = "All of it is" if whole else "More of its start and end are"
        advice = f"{kept} in {path}: read or grep that file."
        advice += "" if whole else " To keep all of such output, redirect it to a file."
    return f"{excerpt(output, room)}\n[The output is cut. {advice}]"


def listed(lines: list[str], room: int, warning: str | None, advice: str) -> str:
    shown = fitting(lines, room)
    if len(shown) < len(lines):
        shown.append(f"[Showing {len(shown)} of {len(lines)}. {advice}]")
    return "\n".join([*shown, f"[{warning}]"] if warning else shown)


def encodable(text: str) -> str:
    """File names that are not UTF-8 hold surrogates, which no API accepts."""
    return text.encode(errors="backslashreplace").decode()


def joined(*parts: str) -> str:
    """Each part that is not empty, from a new line."""
    return "\n".join(part.removesuffix("\n") for part in parts if part)
