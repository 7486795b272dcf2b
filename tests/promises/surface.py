"""Describes everything public as flat data, and says which changes to it break a program.

Each key names one thing that a program can depend on, and a later version may only add keys.
This module also runs under the release, to record it, so it uses only what the release has.
"""

import dataclasses
import dis
import importlib
import inspect
import json
import tomllib
from types import SimpleNamespace

import click
import pydantic
from click.testing import CliRunner

from sandplug import Sandbox
from sandplug.integrations.tools import SandboxTools

Parameter = inspect.Parameter
# Users are given these objects, and never make them.
MADE_BY_US = {"Sandbox", "Process", "Machine", "MachineProcess"}
SPECIAL_METHODS = {
    f"__{name}__"
    for name in ("enter", "exit", "aenter", "aexit", "iter", "aiter", "len", "getitem", "call")
}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_KEYWORD = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
REQUIRED = "required"


def describe(root, modules):
    """The surface of these modules, and of the checkout at `root` from which they are imported."""
    surface = {}
    for path in [root / "pyproject.toml", *sorted(root.glob("packages/*/pyproject.toml"))]:
        project = tomllib.loads(path.read_text())["project"]
        surface.update(of_project(project))
        if "scripts" in project:
            module = importlib.import_module(project["scripts"]["sandplug"].partition(":")[0])
            command_line = module.sandplug
    for module in map(importlib.import_module, modules):
        surface[f"module {module.__name__}"] = True
        for name in module.__all__:
            surface.update(of_value(f"{module.__name__}.{name}", getattr(module, name)))
    surface.update(of_command_line(command_line))
    packaged = [key.removeprefix("entry point sandplug:") for key in surface]
    surface.update(of_providers(command_line, {"local", "host", *packaged}))
    surface.update(of_tools())
    return json.loads(json.dumps(surface))


def public_modules(root):
    for source in sorted(root.glob("packages/*/src")):
        for path in sorted(source.rglob("*.py")):
            parts = path.relative_to(source).with_suffix("").parts
            parts = parts[:-1] if parts[-1] == "__init__" else parts
            if not any(part.startswith("_") for part in parts) and "__all__" in path.read_text():
                yield ".".join(parts)


def of_project(project):
    for extra in project.get("optional-dependencies", ()):
        yield f"extra {project['name']}[{extra}]", True
    for group, entries in project.get("entry-points", {}).items():
        for name in entries:
            yield f"entry point {group}:{name}", True


def of_value(key, value):
    if inspect.isclass(value):
        yield from of_class(key, value)
    elif inspect.isfunction(value):
        yield key, of_function(value)
    else:
        yield key, value if isinstance(value, str | int | float) else True


def of_function(function, *, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {
        "async": inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function),
        "parameters": [[each.name, each.kind.name, shown(each.default)] for each in parameters],
    }


def shown(default):
    if default is Parameter.empty:
        return REQUIRED
    if isinstance(default, int | float) and not isinstance(default, bool):
        return repr(float(default))  # 600 and 600.0 are one default.
    is_plain = isinstance(default, str | bytes | bool | tuple | None)
    return repr(default) if is_plain else "some value"


def of_class(key, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sandplug")]
    yield key, True
    for base in cls.__mro__[1:]:
        if issubclass(base, BaseException) or base in (list, tuple, dict):
            yield f"{key} is a {base.__name__}", True
    if issubclass(cls, pydantic.BaseModel):
        for name, field in cls.model_fields.items():
            if any(name in inspect.get_annotations(base) for base in ours):
                default = Parameter.empty if field.is_required() else field.default
                yield f"{key}.{name}", {"default": shown(default)}
    elif getattr(cls, "_is_protocol", False):
        yield f"{key} demands", {"demands": sorted(member_names(ours))}
    elif cls.__name__ not in MADE_BY_US and any("__init__" in vars(base) for base in ours):
        yield f"{key}()", of_function(cls.__init__, skip=1)
    if any(inspect.isabstract(base) for base in ours):
        yield f"{key} demands", {"demands": sorted(cls.__abstractmethods__)}
    for name in sorted(member_names(ours) - getattr(cls, "model_fields", {}).keys()):
        yield f"{key}.{name}", of_member(cls, name)


def member_names(classes):
    names = set()
    for cls in classes:
        if cls.__module__.startswith("sandplug.testing._kit"):
            # Rules, fixtures and helpers belong to the kit. Its settings are the annotated names.
            names.update(inspect.get_annotations(cls))
            continue
        names.update(vars(cls), inspect.get_annotations(cls))
        if inspect.isfunction(constructor := vars(cls).get("__init__")):
            steps = dis.get_instructions(constructor)
            names.update(step.argval for step in steps if step.opname == "STORE_ATTR")
    public = {name for name in names if not name.startswith(("_", "model_"))}
    return public | (names & SPECIAL_METHODS)


def of_member(cls, name):
    member = inspect.getattr_static(cls, name, None)
    if name in SPECIAL_METHODS or (dataclasses.is_dataclass(cls) and not callable(member)):
        return True
    if isinstance(member, classmethod | staticmethod):
        return of_function(getattr(cls, name))
    if inspect.isfunction(member):
        return of_function(member, skip=1)
    return {"default": shown(member)} if isinstance(member, int | float) else True


def of_command_line(group):
    context = click.Context(group)
    commands = {
        f" {name}": group.get_command(context, name) for name in group.list_commands(context)
    }
    for name, command in {"": group, **commands}.items():
        parameters = [each.to_info_dict() for each in command.params]
        demands = [each["name"] for each in parameters if each["required"]]
        yield f"$ sandplug{name}", {"demands": demands}
        arguments = [each for each in parameters if each["param_type_name"] == "argument"]
        for position, argument in enumerate(arguments, start=1):
            yield f"$ sandplug{name} argument {position}", {"many": argument["nargs"] < 0}
        for option in (each for each in parameters if each not in arguments):
            default = option["default"] if isinstance(option["default"], str | int) else None
            takes = {"flag": option["is_flag"], "many": option["multiple"]}
            for spelling in [*option["opts"], *option["secondary_opts"]]:
                yield f"$ sandplug{name} {spelling}", {**takes, "default": default or None}


def of_providers(command_line, names):
    said = CliRunner().invoke(command_line, ["providers", "--json"], catch_exceptions=False)
    for provider in json.loads(said.stdout):
        if "error" in provider or provider["name"] not in names:
            continue
        for ability in provider["abilities"]:
            yield f"provider {provider['name']} can {ability}", True
        for option in provider["options"]:
            yield f"provider {provider['name']} option {option['name']}", option["default"]


def of_tools():
    sandbox = Sandbox.wrap(SimpleNamespace(id="unused", execute=lambda command: None))
    for tool in SandboxTools(sandbox).declarations("anthropic"):
        schema = tool["input_schema"]
        yield f"tool {tool['name']}", {"demands": schema.get("required", [])}
        for name, argument in schema["properties"].items():
            yield f"tool {tool['name']} argument {name}", {"default": argument.get("default")}


def breaks(released, current):
    """A sentence for each way in which a program written for `released` could fail on `current`."""
    for key, old in released.items():
        new = current.get(key)
        if key not in current:
            yield f"{key} is gone"
        elif old is True:
            continue
        elif not (isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys()):
            if old != new:
                yield f"{key} was {old!r} and is {new!r}"
        elif "parameters" in old:
            yield from (f"{key}: {fault}" for fault in signature_breaks(old, new))
        elif "demands" in old:
            added = set(new["demands"]) - set(old["demands"])
            yield from (f"{key}: {name} is newly required" for name in sorted(added))
        elif old != new:
            yield f"{key} was {old!r} and is {new!r}"


def signature_breaks(old, new):
    if old["async"] != new["async"]:
        yield "changed between blocking and async"
    others = {name: (kind, default) for name, kind, default in new["parameters"]}
    in_order = [name for name, kind, _ in new["parameters"] if kind in POSITIONAL]
    for position, (name, kind, default) in enumerate(old["parameters"]):
        if kind.startswith("VAR_"):
            if kind not in [kind for _, kind, _ in new["parameters"]]:
                yield f"no longer takes any number of {name}"
        elif name not in others:
            yield f"the argument {name} is gone"
        else:
            new_kind, new_default = others.pop(name)
            if kind in POSITIONAL and in_order[position : position + 1] != [name]:
                yield f"{name} is no longer at position {position + 1}"
            if kind in BY_KEYWORD and new_kind not in BY_KEYWORD:
                yield f"{name} is no longer a keyword"
            if default not in (REQUIRED, new_default):
                yield f"the default of {name} was {default} and is {new_default}"
    for name, (kind, default) in others.items():
        if default == REQUIRED and not kind.startswith("VAR_"):
            yield f"the new argument {name} has no default"
