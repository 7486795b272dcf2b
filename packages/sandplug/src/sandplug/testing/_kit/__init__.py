"""The rules that every provider keeps, one module for each area."""

import pkgutil
import sys

try:
    import pytest
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "The contract kit needs pytest. In a checkout of sandplug, run: pip install '.[testing]'",
        name=error.name,
    ) from error


def rewrite_asserts() -> None:
    """Makes a failed assertion show its values, in the modules that pytest imports from now on."""
    modules = {f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)}
    pytest.register_assert_rewrite(*modules - sys.modules.keys())


def in_words(rule_name: str) -> str:
    return rule_name.removeprefix("test_").replace("_", " ").replace("[", " [")


rewrite_asserts()
