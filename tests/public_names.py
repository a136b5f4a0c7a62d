"""Lists what users may rely on, as one line per fact.

    python -m tests.public_names > tests/public_names.txt

Run that at each release. The list only grows: `test_public_names.py` fails if a line is lost.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil

from pydantic import BaseModel
from typer.main import get_command

LIBRARIES = ("trainers", "evaluators", "search_spaces")
OURS = (*LIBRARIES, "orchestrator")
OUTSIDE_ALL = (
    "trainers.methods.ascent:token_noise",
    "evaluators.attacks.parts.toolkit:Toolkit",
    "orchestrator.cli:main",
    "orchestrator.execution.cluster:embedded_ray",
)
RESULTS = ("to_pandas", "ok", "summary", "rows", "trial_rows")
DEMAND = "demands "
"""Starts a fact that binds the user, not us. Those may be lost, but not added to an old name."""


def facts():
    # TextAttack reaches for the network when it is imported in any other way.
    importlib.import_module("evaluators.attacks.parts")
    return {*_python(), *_commands(), *_grid_keys()}


def _python():
    names = list(OUTSIDE_ALL)
    for package in OURS:
        root = importlib.import_module(package)
        inner = pkgutil.walk_packages(root.__path__, f"{package}.") if package in LIBRARIES else ()
        for name in (package, *(info.name for info in inner)):
            module = importlib.import_module(name)
            yield f"module {name}"
            names += [f"{name}:{exported}" for exported in getattr(module, "__all__", ())]
    seen = set()
    for name in sorted(names, key=lambda name: (len(name), name)):
        module, attribute = name.split(":")
        value = getattr(importlib.import_module(module), attribute)
        yield name
        if isinstance(value, dict):
            yield from (f"{name}[{key}]" for key in value)
        elif (inspect.isclass(value) or inspect.isfunction(value)) and id(value) not in seen:
            seen.add(id(value))
            describe = _class if inspect.isclass(value) else _arguments
            yield from describe(f"{name.partition('.')[0].partition(':')[0]} {attribute}", value)
    results = importlib.import_module("orchestrator.report.results").Results
    yield from (f"orchestrator Results.{name}" for name in RESULTS if hasattr(results, name))


def _class(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith(OURS)]
    for member in {m for base in ours for m in vars(base) if not m.startswith(("_", "model_"))}:
        yield f"{name}.{member}"
        value = getattr(cls, member, None)
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield from _arguments(f"{name}.{member}", value)
    yield from (f"{DEMAND}{name} {m}" for m in getattr(cls, "__abstractmethods__", ()))
    if issubclass(cls, BaseModel):
        for setting, field in cls.model_fields.items():
            yield f"{name}({setting})"
            if field.is_required():
                yield f"{DEMAND}{name} {setting}"
    elif dataclasses.is_dataclass(cls) or issubclass(cls, tuple):
        yield from _arguments(name, cls)
    elif not getattr(cls, "_is_protocol", False) and any("__init__" in vars(b) for b in ours):
        yield from _arguments(name, cls.__init__)


def _arguments(name, function):
    for position, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.name == "self":
            continue
        yield f"{name}({argument.name})"
        if argument.kind is argument.POSITIONAL_OR_KEYWORD:
            yield f"{name}({argument.name} at {position})"
        is_named = argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        if is_named and argument.default is argument.empty:
            yield f"{DEMAND}{name} {argument.name}"


def _commands():
    for name, command in get_command(
        importlib.import_module("orchestrator.cli").app
    ).commands.items():
        yield f"command {name}"
        for option in command.params:
            yield from (f"command {name} {flag}" for flag in (*option.opts, *option.secondary_opts))
            if option.required:
                yield f"{DEMAND}command {name} {option.name}"


def _grid_keys():
    def walk(path, schema):
        if condition := schema.get("if"):
            path += f" {condition['properties']['name']['const']}"
            schema = schema["then"]
        yield from (f"{path} = {value}" for value in schema.get("enum", ()))
        for key, inner in schema.get("properties", {}).items():
            yield f"{path} {key}"
            yield from walk(f"{path} {key}", inner)
        for inner in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
            yield from walk(path, inner)

    schema = importlib.import_module("orchestrator.grid.json_schema").SCHEMA_FILE.read_bytes()
    schema = json.loads(schema)
    yield from walk("grid", schema)
    for name, definition in schema["definitions"].items():
        yield from walk(f"grid {name}:", definition)


def broken_promises(released, current):
    """What was lost, and what is newly demanded of the users of an old name."""
    lost = {fact for fact in released - current if not fact.startswith(DEMAND)}
    old = {fact.removeprefix(DEMAND).partition("(")[0] for fact in released}
    demands = {fact for fact in current - released if fact.startswith(DEMAND)}
    return sorted(lost | {d for d in demands if d.removeprefix(DEMAND).rpartition(" ")[0] in old})


if __name__ == "__main__":
    print(*sorted(facts()), sep="\n")
