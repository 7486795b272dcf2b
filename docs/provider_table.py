"""Writes the tables of docs/providers/index.md from the code. Needs every provider installed."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sandplug._config.catalogue import describe
from sandplug.provider import Options

PAGE = Path(__file__).parent / "providers" / "index.md"
START = "<!-- Written by docs/provider_table.py, from here to the end. -->\n"

_EMULATED = "Real SDK against our emulator"
# How each is verified. tests/everywhere runs one program on each of them in just this way.
PROVIDERS = {
    "local": "Real engine: Linux namespaces",
    "host": "Real engine: plain processes",
    "docker": "Real engine: Podman",
    "agentkit": "Our own HTTP client against our emulator",
    "daytona": _EMULATED,
    "langsmith": _EMULATED,
    "modal": _EMULATED,
    "runloop": _EMULATED,
    "vertex": _EMULATED,
}
_ABILITIES = ("isolated", "attach", "allow_list", "snapshot", "endpoint", "extend", "pause")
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
    yield _section(
        "Capabilities",
        ["Provider", *map(_code, ("expiry", *_ABILITIES))],
        (
            [_code(each["name"]), each["expiry"] or "", *_ticks(_ABILITIES, each["abilities"])]
            for each in providers
        ),
    )
    common = [name for name in Options.model_fields if name not in _EVERYWHERE]
    names = {each["name"]: [option["name"] for option in each["options"]] for each in providers}
    yield _section(
        "Common options",
        ["Provider", *map(_code, common)],
        ([_code(name), *_ticks(common, options)] for name, options in names.items()),
    )
    yield _section(
        "Further options",
        ["Provider", "Options"],
        (
            [_link(name), ", ".join(_code(o) for o in options if o not in Options.model_fields)]
            for name, options in names.items()
        ),
    )


def _section(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return f"\n## {title}\n\n" + "".join(f"| {line} |\n" for line in lines)


def _ticks(names: Iterable[str], present: list[str]) -> list[str]:
    return ["yes" if name in present else "" for name in names]


def _link(name: str) -> str:
    return f"[{_code(name)}]({'local' if name == 'host' else name}.md)"


def _code(name: str) -> str:
    return f"`{name}`"


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
