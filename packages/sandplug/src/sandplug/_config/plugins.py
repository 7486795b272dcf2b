"""Finds providers through pluggy, loading only the one that is named."""

from __future__ import annotations

import difflib
import functools
import importlib
from collections.abc import Iterable
from typing import Any

import pluggy

from .._errors import ConfigError
from .._provider.base import Provider

GROUP = "sandplug"
_HOOK = "sandplug_providers"
# These skip the scan of installed packages, which takes longer than starting a sandbox.
_BUILT_IN = dict.fromkeys(("local", "host"), "sandplug._local.providers")
_PACKAGED = (
    "agentkit",
    "daytona",
    "docker",
    "e2b",
    "kubernetes",
    "langsmith",
    "modal",
    "runloop",
    "vertex",
)

hookimpl = pluggy.HookimplMarker(GROUP)


class _Hooks:
    @pluggy.HookspecMarker(GROUP)
    def sandplug_providers(self) -> Iterable[type[Provider[Any]]]:
        """The provider classes that this plugin offers."""
        raise NotImplementedError


def provider_names() -> list[str]:
    """The names of the installed providers, none of which is imported."""
    from importlib.metadata import entry_points

    return sorted({*_BUILT_IN, *(entry.name for entry in entry_points(group=GROUP))})


@functools.cache
def load_provider(name: str) -> type[Provider[Any]]:
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(_Hooks)
    try:
        if name in _BUILT_IN:
            manager.register(importlib.import_module(_BUILT_IN[name]))
        else:
            manager.load_setuptools_entrypoints(GROUP, name=name)
        groups = manager.hook.sandplug_providers()
        offered = {getattr(each, "name", None): each for group in groups for each in group}
    except (Exception, SystemExit) as error:
        raise ConfigError(
            f"The {name} provider is installed but failed to load "
            f"({type(error).__name__}: {error}). Reinstall its package."
        ) from error
    if name in offered:
        provider: type[Provider[Any]] = offered[name]
        return provider
    if plugin := manager.get_plugin(name):
        mistake = _authors_mistake(manager, plugin, name, offered.values())
        raise ConfigError(f"The plugin {name!r} offers no provider of that name: {mistake}.")
    raise ConfigError(_unknown_provider(name))


def _authors_mistake(
    manager: pluggy.PluginManager, plugin: object, name: str, offered: Iterable[object]
) -> str:
    hooks = [caller.name for caller in manager.get_hookcallers(plugin) or ()]
    if _HOOK in hooks:
        found = ", ".join(repr(getattr(each, "name", each)) for each in offered)
        if not found:
            return f"its {_HOOK}() returns no classes"
        return f"it offers {found}. Provider.name must be {name!r}, as its entry point's name is"
    if hasattr(plugin, _HOOK):
        return f"put @sandplug.provider.hookimpl above its {_HOOK}()"
    if hooks:
        return f"rename its hook {hooks[0]}() to {_HOOK}()"
    return f"its entry point must name a module that has the hook {_HOOK}()"


def suggestion(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def _unknown_provider(name: str) -> str:
    if name in _PACKAGED:
        return (
            f"The {name} provider is not installed. In a checkout of sandplug, run: "
            f"pip install . ./packages/sandplug-{name}"
        )
    installed = provider_names()
    return (
        f"Unknown provider {name!r}.{suggestion(name, [*installed, *_PACKAGED])} "
        f"Installed: {', '.join(installed)}."
    )
