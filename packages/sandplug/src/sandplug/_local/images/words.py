"""Quotes and variables in a Dockerfile's words. The parser leaves both as they were written."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..._errors import ConfigError, UnsupportedError

_NAME = re.compile(r"\w+", re.A)
_OPERATOR = re.compile(r":?[-+?]|\}")


def expand(word: str, variables: Mapping[str, str], *, quotes: bool = True) -> str:
    """Without `quotes`, as in a here-document, quotation marks are ordinary characters."""
    try:
        return _Reader(word, variables, quotes).until("")
    except RecursionError:
        raise ConfigError("its variables are nested too deeply") from None


class _Reader:
    def __init__(self, text: str, variables: Mapping[str, str], quotes: bool) -> None:
        self._text = text
        self._variables = variables
        self._quotes = quotes
        self._at = 0

    def until(self, end: str) -> str:
        """Read up to and past the closing character, or to the text's end if that is empty."""
        parts = []
        while (character := self._take()) != end:
            if not character:
                raise ConfigError(f"a closing {end} is missing")
            if character == "$":
                parts.append(self._variable())
            elif character == "\\":
                parts.append(self._escaped(in_quotes=end == '"'))
            elif character == '"' and self._quotes:
                parts.append(self.until('"'))
            elif character == "'" and self._quotes and end != '"':
                parts.append(self._literal())
            else:
                parts.append(character)
        return "".join(parts)

    def _take(self) -> str:
        character = self._text[self._at : self._at + 1]
        self._at += len(character)
        return character

    def _match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _escaped(self, *, in_quotes: bool) -> str:
        following = self._text[self._at : self._at + 1]
        if self._quotes and not in_quotes:
            return self._take()
        special = ("$", "\\", '"') if in_quotes else ("$", "\\")
        return self._take() if following in special else "\\"

    def _literal(self) -> str:
        start, end = self._at, self._text.find("'", self._at)
        if end < 0:
            raise ConfigError("a closing ' is missing")
        self._at = end + 1
        return self._text[start:end]

    def _variable(self) -> str:
        if not self._text.startswith("{", self._at):
            name = self._match(_NAME)
            return self._variables.get(name, "") if name else "$"
        self._take()
        name, operator = self._match(_NAME), self._match(_OPERATOR)
        if not (name and operator):
            raise UnsupportedError("of ${...}, only NAME alone or with -, + or ? is supported")
        value = self._variables.get(name)
        if operator == "}":
            return value or ""
        other = self.until("}")
        is_set = bool(value) if operator[0] == ":" else value is not None
        if operator[-1] == "+":
            return other if is_set else ""
        if not is_set and operator[-1] == "?":
            raise ConfigError(f"{name}: {other or 'it is not set'}")
        return (value or "") if is_set else other
