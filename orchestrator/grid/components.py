"""What a grid names, built in or from a user's file, in a form that reaches workers."""

import hashlib
import inspect
import linecache
import sys
import tokenize
import traceback
import types
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from evaluators import (
    ATTACKS,
    BOUNDS,
    DEFENCES,
    PERTURBATIONS,
    SCORERS,
    Attack,
    Defence,
    Evaluation,
    Perturbation,
    Scorer,
)
from evaluators.attacks.base import NEUTRAL
from orchestrator.common.errors import InputError
from orchestrator.common.global_state import default_torch_settings
from orchestrator.common.keys import keyed_settings
from orchestrator.tasks import TASKS, TaskSpec
from trainers import METHODS, Method

Kind = Literal[
    "method", "attack", "perturbation", "bound", "defence", "evaluation", "task", "scorer"
]
BASES: dict[Kind, type] = {
    "method": Method,
    "attack": Attack,
    "perturbation": Perturbation,
    "defence": Defence,
    "evaluation": Evaluation,
    "task": TaskSpec,
    "scorer": Scorer,
}
BUILT_IN: dict[Kind, dict[str, Any]] = {
    "method": METHODS,
    "attack": ATTACKS,
    "perturbation": PERTURBATIONS,
    "bound": BOUNDS,
    "defence": DEFENCES,
    "evaluation": {},
    "task": TASKS,
    "scorer": SCORERS,
}
LISTS: dict[Kind, str] = {
    "attack": "attacks",
    "perturbation": "perturbations",
    "bound": "bounds",
    "evaluation": "custom",
}
"""The key under `evaluation` that lists each of these kinds."""


@dataclass(frozen=True)
class Plugin:
    """A user's file. Workers run this text, so they need no access to the path."""

    path: str
    source: str
    identity: str | None = field(default=None, compare=False)
    """What stands for it in keys, if not its digest: that of an earlier text with the same code."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()


@dataclass(frozen=True)
class Component:
    """A method, an attack or another class that a grid names, with its settings."""

    kind: Kind
    name: str
    settings: dict[str, Any]
    plugin: Plugin | None = None

    @property
    def cls(self) -> Any:
        classes = plugin_classes(self.plugin, self.kind) if self.plugin else BUILT_IN[self.kind]
        return classes[self.name]

    @cached_property
    def instance(self) -> Any:
        return self.cls.model_validate(self.settings)

    @property
    def versions(self) -> list[Any]:
        """Every version up the line, so that a fix to FreeLB also retrains what derives from it."""
        versions = [vars(base)["version"] for base in self.cls.mro() if "version" in vars(base)]
        return versions + ["common settings"] * bool(redeclared_settings(self.cls))

    @cached_property
    def identity(self) -> dict[str, Any]:
        identity = {
            "name": self.name,
            "version": self.versions,
            "settings": keyed_settings(self.instance),
        }
        plugin = self.plugin
        return identity | ({"source": plugin.identity or plugin.digest} if plugin else {})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, self.name, self.settings, self.plugin)


class Catalogue:
    """All that one grid may name."""

    def __init__(self, component: type[Component] = Component) -> None:
        self._component = component
        self.classes = {kind: dict(classes) for kind, classes in BUILT_IN.items()}
        self._plugins: dict[tuple[Kind, str], Plugin] = {}

    def add_plugin(self, plugin: Plugin) -> None:
        path = plugin.path
        defined = [(kind, *item) for kind in BASES for item in plugin_classes(plugin, kind).items()]
        if not defined:
            homes: dict[type, str] = {TaskSpec: "orchestrator.tasks", Method: "trainers"}
            bases = (f"{homes.get(base, 'evaluators')}.{base.__name__}" for base in BASES.values())
            raise InputError(
                f"{path} defines no method, attack or other part of a grid. Subclass one of "
                f"{', '.join(bases)}, and give the class a `name`."
            )
        for kind, name, cls in defined:
            if (kind, name) in self._plugins:
                raise InputError(f"{path}: there is already a {kind} named {name!r}. Rename yours.")
            self.classes[kind][name], self._plugins[kind, name] = cls, plugin

    def component(self, kind: Kind, name: str, settings: dict[str, Any]) -> Component:
        return self._component(kind, name, settings, self._plugins.get((kind, name)))


def redeclared_settings(cls: Any) -> list[str]:
    """The settings of every attack that a plug-in declares under an annotation of its own."""
    names = NEUTRAL if issubclass(cls, Attack) else ()
    own, common = cls.model_fields, Attack.model_fields
    return [name for name in names if own[name].description != common[name].description]


def read_plugin(path: Path) -> Plugin:
    try:
        with tokenize.open(path) as file:
            return Plugin(str(path), file.read())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"cannot read the plug-in {path}: {error}") from None


def plugin_classes(plugin: Plugin, kind: Kind) -> dict[str, Any]:
    module = _execute(plugin)
    classes: dict[str, Any] = {}
    for cls in vars(module).values():
        if not (inspect.isclass(cls) and issubclass(cls, BASES[kind])):
            continue
        if cls.__module__ != module.__name__ or "name" not in vars(cls):
            continue
        if inspect.isabstract(cls):
            missing = ", ".join(sorted(vars(cls)["__abstractmethods__"]))
            raise InputError(f"{plugin.path}: {cls.__name__} must define {missing}.")
        if classes.setdefault(vars(cls)["name"], cls) is not cls:
            raise InputError(f"{plugin.path}: two classes are named {vars(cls)['name']!r}.")
    return classes


@cache
def _execute(plugin: Plugin) -> types.ModuleType:
    module = types.ModuleType(f"orchestrator_plugin_{plugin.digest[:16]}")
    module.__file__ = plugin.path
    sys.modules[module.__name__] = module  # pydantic and dataclasses look their module up
    # So that tracebacks show the lines on a node that lacks the file.
    linecache.cache[plugin.path] = (0, None, plugin.source.splitlines(True), plugin.path)
    try:
        with default_torch_settings():
            exec(compile(plugin.source, plugin.path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == plugin.path]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        hint = ""
        if isinstance(error, ImportError):
            hint = " A plug-in is one file, and can import only installed packages."
        raise InputError(f"{plugin.path}:{line}: {type(error).__name__}: {error}.{hint}") from None
    return module
