"""Fails unless the built API reference has an entry for every public name and method.

Run by `nox -s docs`, with the page as its argument.
"""

import inspect
import re
import sys
from pathlib import Path

import sandplug
import sandplug.provider
import sandplug.testing

MODULES = (sandplug, sandplug.provider, sandplug.testing)
# The page describes these types in its own words.
ANNOTATIONS = {"AnyCase", "CommaSeparated", "Duration", "Size", "Switch"}


def is_exported(cls):
    return any(cls.__name__ in module.__all__ for module in MODULES)


def public_methods(cls):
    """Its own, and those of its bases that have no entry themselves."""
    for base in cls.__mro__:
        if base is not cls and is_exported(base):
            return
        if base.__module__.startswith("sandplug"):
            for name, member in vars(base).items():
                is_method = inspect.isfunction(member) or isinstance(member, property | classmethod)
                if is_method and not name.startswith("_"):
                    yield name


def expected():
    for module in MODULES:
        for name in set(module.__all__) - ANNOTATIONS:
            yield f"{module.__name__}.{name}"
            if inspect.isclass(value := getattr(module, name)) and name != "ProviderContract":
                yield from (f"{module.__name__}.{name}.{each}" for each in public_methods(value))


shown = set(re.findall(r'id="([\w.]+)"', Path(sys.argv[1]).read_text(encoding="utf-8")))
if missing := sorted(set(expected()) - shown):
    sys.exit(f"The API reference lacks {', '.join(missing)}.")
