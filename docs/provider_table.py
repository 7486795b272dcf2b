"""Writes the tables of docs/providers/index.md from the code. Needs every provider installed."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sandplug._config.catalogue import ABILITIES, describe
from sandplug.provider import Options

PAGE = Path(__file__).parent / "providers" / "index.md"
START = "<!-- Written by docs/provider_table.py, from here to the end. -->\n"

_PACKAGES = sorted(PAGE.parents[2].glob("packages/sandplug-*/pyproject.toml"))
_NOT_SDK_AND_EMULATOR = {
    "local": "Real engine: Linux namespaces",
    "host": "Real engine: plain processes",
    "docker": "Real engine: Podman",
    "kubernetes": "Real engine: a cluster of one node",
    "agentkit": "Our own HTTP client against our emulator",
}
_NAMES = {"local", "host", *(path.parent.name.removeprefix("sandplug-") for path in _PACKAGES)}
# How each is verified.
PROVIDERS = {
    name: _NOT_SDK_AND_EMULATOR.get(name, "Real SDK against our emulator")
    for name in [*_NOT_SDK_AND_EMULATOR, *sorted(_NAMES)]
    if name in _NAMES
}
_EVERYWHERE = ("workdir", "env", "timeout")


def refreshed(page: str) -> str:
    providers = [describe(name) for name in PROVIDERS]
    return page[: page.index(START)] + START + "".join(_sections(providers))


def _sections(providers: list[dict[str, Any]]) -> Iterator[str]:
    yield _section(
        "Providers",
        ["Provider", "What it is", "Verified with"],
        ([_link(each["name"]), each["summary"], PROVIDERS[each["name"]]] for each in providers),
    )
    columns = [_support(each) for each in providers]
    yield _section(
        "What each supports",
        ["", *(_code(each["name"]) for each in providers)],
        ([feature, *(column[feature] for column in columns)] for feature in columns[0]),
    )
    yield _section(
        "Further options",
        ["Provider", "Options"],
        ([_link(each["name"]), ", ".join(map(_code, _own_options(each)))] for each in providers),
    )


def _support(provider: dict[str, Any]) -> dict[str, str]:
    """One column: the capabilities, then the common options."""
    options = {option["name"] for option in provider["options"]}
    has = {_code(name): name in provider["abilities"] for name in ABILITIES}
    has |= {
        f"`{name}=`": name in options for name in Options.model_fields if name not in _EVERYWHERE
    }
    return {"`expiry`": provider["expiry"] or ""} | {key: "yes" if has[key] else "" for key in has}


def _own_options(provider: dict[str, Any]) -> list[str]:
    return [
        each["name"] for each in provider["options"] if each["name"] not in Options.model_fields
    ]


def _section(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return f"\n## {title}\n\n" + "".join(f"| {line} |\n" for line in lines)


def _link(name: str) -> str:
    return f"[{_code(name)}]({'local' if name == 'host' else name}.md)"


def _code(name: str) -> str:
    return f"`{name}`"


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
