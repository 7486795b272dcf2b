"""The first promise: whatever the release made public is still there, and means the same."""

import json

import pytest

from tests.promises import release, surface


def test_nothing_that_was_released_has_gone_or_changed():
    released = json.loads((release.RECORDED / "surface.json").read_text())
    modules = [key.removeprefix("module ") for key in released if key.startswith("module ")]
    assert list(surface.breaks(released, surface.describe(release.ROOT, modules))) == []


def described(source):
    names = {"__name__": "sandplug.sample"}
    exec(f"from abc import *\nfrom typing import Protocol\n{source}", names)
    return dict(surface.of_value("it", names["it"])) if "it" in names else {}


FUNCTION = "def it(a, b=1, *, c=None, **rest): ..."
BASE = "class it(ABC):\n @abstractmethod\n def run(self): ...\n"


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (FUNCTION, "", "it is gone"),
        (FUNCTION, "def it(a, b=1, **rest): ...", "the argument c is gone"),
        (FUNCTION, "def it(a, b=2, *, c=None, **rest): ...", "the default of b was 1.0"),
        (FUNCTION, "def it(a, b, *, c=None, **rest): ...", "the default of b was 1.0"),
        (FUNCTION, "def it(a, z=0, b=1, *, c=None, **rest): ...", "no longer at position 2"),
        (FUNCTION, "def it(a, /, b=1, *, c=None, **rest): ...", "a is no longer a keyword"),
        (FUNCTION, "def it(a, b=1, *, c=None, z, **rest): ...", "z has no default"),
        (FUNCTION, "def it(a, b=1, *, c=None): ...", "any number of rest"),
        (FUNCTION, f"async {FUNCTION}", "blocking and async"),
        (FUNCTION, "def it(a, b=1.0, z=0, c=None, *, y=0, **rest): ...", None),
        (BASE, f"{BASE} @abstractmethod\n def more(self): ...", "more is newly required"),
        (BASE, f"{BASE} def more(self): ...", None),
        ("class it(Protocol): a: int", "class it(Protocol): a: int; b: int", "b is newly required"),
        ("class it(KeyError): ...", "class it(LookupError): ...", "is a KeyError is gone"),
        ("class it:\n def __init__(s): s.a = 1", "class it:\n def __init__(s): ...", "a is gone"),
    ],
)
def test_each_kind_of_break_is_noticed_and_additions_are_not(old, new, fault):
    found = list(surface.breaks(described(old), described(new)))
    assert [fault in each for each in found] == ([True] if fault else [])
