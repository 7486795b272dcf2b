"""The public names, as tools that inspect them see them."""

import inspect
import typing

import pytest

import sandplug
from sandplug import Sandbox, SandboxBackendProtocol

PUBLIC = {name for name in vars(Sandbox) if not name.startswith("_")}
BLOCKING = sorted(
    name
    for name in PUBLIC
    if inspect.isfunction(vars(Sandbox)[name])
    and name[0] != "a"
    # These do no I/O, and give an object that serves both styles.
    and name not in ("fork", "shell")
)


@pytest.mark.parametrize("name", BLOCKING)
def test_every_method_has_an_async_twin_with_its_signature(name):
    blocking, twin = getattr(Sandbox, name), getattr(Sandbox, f"a{name}")
    assert inspect.iscoroutinefunction(twin)
    assert not inspect.iscoroutinefunction(inspect.unwrap(blocking))
    assert inspect.signature(twin) == inspect.signature(blocking)
    assert "runtime" not in typing.get_type_hints(blocking)
    assert blocking.__doc__


def test_the_protocol_has_three_members_and_a_sandbox_meets_it(local):
    assert {name for name in vars(SandboxBackendProtocol) if name[0] != "_"} == {
        "id",
        "execute",
        "aexecute",
    }
    assert isinstance(local, SandboxBackendProtocol)


def test_every_exported_name_is_there_and_no_other():
    assert [getattr(sandplug, name).__name__ for name in sandplug.__all__] == sandplug.__all__
    assert not hasattr(sandplug, "open_target")
