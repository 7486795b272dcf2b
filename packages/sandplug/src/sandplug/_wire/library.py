"""Loads the scripts in `sh/`, and picks from them the functions that a request can reach."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

_FOLDER = Path(__file__).with_name("sh")
_INCLUDE = re.compile(r"\. \./(\w+\.sh)")
# A function is one line, or runs to a brace in the first column. Any other line stands alone.
_PIECE = re.compile(r"^(\w+)\(\) \{(?:\n.*?^\})?[^\n]*|^[^\n]+", re.M | re.S)
_WORD = re.compile(r"\w+")


@functools.cache
def load(name: str) -> str:
    """A file and those that it includes, without comments or indentation."""
    return "".join(text for _, text in _pieces(name, set()))


@functools.cache
def functions(script: str) -> Mapping[str, str]:
    """The text of each function that a request with this script can call."""
    return {name: text for name, text in _request_pieces(script) if name}


@functools.cache
def needed_for(script: str, called: frozenset[str]) -> str:
    """A request's script, less the functions that it cannot reach: parsing them takes time."""
    return "".join(text for _, text in _reachable(script, called))


@functools.cache
def needed_as_functions(script: str, called: frozenset[str]) -> list[tuple[str, str]]:
    """The same by name, for a resident shell. The loose lines become the last function."""
    pieces = _reachable(script, called)
    name = f"begin_{script.removesuffix('.sh')}"
    loose = "".join(text for defined, text in pieces if not defined)
    return [*((each, text) for each, text in pieces if each), (name, f"{name}() {{\n{loose}}}\n")]


@functools.cache
def source(name: str) -> str:
    """A program in another language that a script runs."""
    return (_FOLDER / name).read_text("ascii")


def _reachable(script: str, called: frozenset[str]) -> list[tuple[str | None, str]]:
    pieces, defined = _request_pieces(script), functions(script)
    reached: set[str] = set()
    pending = [*called, *(text for name, text in pieces if not name)]
    while pending:
        found = (defined.keys() - reached) & set(_WORD.findall(pending.pop()))
        reached |= found
        pending += [defined[name] for name in found]
    return [(name, text) for name, text in pieces if not name or name in reached]


@functools.cache
def kernel(name: str) -> str:
    """The source of an interpreter for `run_code`."""
    return (_FOLDER.with_name("kernels") / name).read_text("ascii")


def python_kernel() -> str:
    """Source that gives a service's own Python the same values and outputs as the core's has.

    Run it once in the guest, under a `__name__` of your own, and keep a `Notebook(namespace)`.
    Its `run(code)` gives a dict of `error` (empty if none), `value`, `stale_modules`, and
    `outputs`, which holds pairs of a MIME type and base64.
    """
    return kernel("python.py")


@functools.cache
def _request_pieces(script: str) -> list[tuple[str | None, str]]:
    seen: set[str] = set()
    return [*_pieces("base.sh", seen), *_pieces("state.sh", seen), *_pieces(script, seen)]


def _pieces(file: str, seen: set[str]) -> Iterator[tuple[str | None, str]]:
    """Functions with their names, and other lines with `None`. Each file is included once."""
    if file in seen:
        return
    seen.add(file)
    for piece in _PIECE.finditer((_FOLDER / file).read_text("ascii")):
        if included := _INCLUDE.fullmatch(piece[0]):
            yield from _pieces(included[1], seen)
        else:
            lines = (line.partition(" # ")[0].strip() for line in piece[0].splitlines())
            yield piece[1], "".join(f"{line}\n" for line in lines if line and line[0] != "#")
