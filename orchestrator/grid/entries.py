"""The entries of a grid's lists: a bare name, or a mapping with settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from evaluators.attacks.standard import STANDARD, SUITE
from orchestrator.common.errors import suggest
from orchestrator.common.text_files import without_compression
from orchestrator.grid.checker import Checker, Layer
from orchestrator.grid.components import Catalogue, Kind
from orchestrator.grid.document import Location
from orchestrator.grid.presets import PRESETS
from orchestrator.grid.schema import DatasetEntry, ModelEntry
from orchestrator.sources import SOURCES, ModelSource

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Entry(Generic[Value]):
    display: str
    """Its name in the tables."""
    name: str
    """Its own name or path, by which a filter may also pick it."""
    location: Location
    value: Value


def model_entries(checker: Checker, items: Sequence[Any]) -> list[Entry[ModelEntry | ModelSource]]:
    entries: list[Entry[ModelEntry | ModelSource]] = []
    for layer in _layers(checker, ("models",), items, "path"):
        if kind := next((cls for key, cls in SOURCES.items() if key in layer.values), None):
            entries.extend(_swept_sources(checker, kind, layer))
        elif "://" in str(layer.values.get("path")):
            form = "{endpoint: http://127.0.0.1:8000/v1, model: ..., prompt: ..., answers: ...}"
            checker.report(layer.location, f"a model behind an address is given as {form}.")
        elif "answers" in layer.values:
            checker.report(layer.location, "has `answers`, so it needs a `prompt` too.")
        elif model := checker.one(ModelEntry, layer):
            entries.append(Entry(model.display or model.name, model.name, layer.location, model))
    return _with_distinct_names(checker, entries)


def _swept_sources(
    checker: Checker, kind: type[ModelSource], layer: Layer
) -> Iterator[Entry[ModelEntry | ModelSource]]:
    """Points that would share a name are told apart by position, as in `my-llm prompt 2`."""
    points = checker.swept(kind, layer)
    names = [source.display or source.name for _, source in points]
    for name, (point, source) in zip(names, points, strict=True):
        namesakes = [other for n, (other, _) in zip(names, points, strict=True) if n == name]
        varying = [key for key in point if any(other[key] != point[key] for other in namesakes)]
        numbers = (f"{key} {layer.values[key].index(point[key]) + 1}" for key in varying)
        yield Entry(" ".join([name, *numbers]), source.name, layer.location, source)


def dataset_entries(
    checker: Checker, location: Location, items: Sequence[Any]
) -> list[Entry[DatasetEntry]]:
    def spelt_out(item: Any) -> Any:
        is_path = isinstance(item, str) and item not in PRESETS
        if is_path and ("/" in item or "." in item or checker.document.has_path(item)):
            return {"path": item}
        return item

    entries = []
    for layer in _layers(checker, location, [spelt_out(item) for item in items], "name"):
        if not (dataset := checker.one(DatasetEntry, layer)):
            continue
        name = dataset.name or without_compression(Path(str(dataset.path))).stem
        if dataset.path or name in PRESETS:
            entries.append(Entry(dataset.display or name, name, layer.location, dataset))
        else:
            hint = f"{suggest(name, PRESETS)} For your own data, give a `path`."
            checker.report(layer.location, f"unknown preset {name!r}. {hint}")
    return _with_distinct_names(checker, entries)


def component_entries(
    checker: Checker, catalogue: Catalogue, kind: Kind, location: Location, items: Sequence[Any]
) -> list[Entry[Layer]]:
    """Methods or attacks, each with its settings still unchecked."""
    checked = (
        component_entry(checker, catalogue, kind, (*location, index), member)
        for index, item in enumerate(items)
        for member in (
            _members(item) if kind == "attack" and SUITE not in catalogue.classes[kind] else [item]
        )
    )
    entries = [entry for entry in checked if entry]
    owners: dict[str, str] = {}
    for entry in entries:
        if owners.setdefault(entry.display, entry.name) != entry.name:
            checker.report(entry.location, f"two {kind}s are shown as {entry.display!r}.")
    return entries


def _members(item: Any) -> list[Any]:
    """The suite stands for its attacks, each with the settings that it is given."""
    settings = dict(item) if isinstance(item, Mapping) else {"name": item}
    if settings.get("name") != SUITE:
        return [item]
    prefix = f"{settings.pop('as')} " if "as" in settings else ""
    return [settings | {"name": attack.name, "as": prefix + attack.name} for attack in STANDARD]


def component_entry(
    checker: Checker, catalogue: Catalogue, kind: Kind, place: Location, item: Any
) -> Entry[Layer] | None:
    if not isinstance(item, str | Mapping):
        checker.report(place, f"should be a name or a mapping, not {item!r:.60}.")
        return None
    known, settings = catalogue.classes[kind], {"name": item} if isinstance(item, str) else {**item}
    name = settings.pop("name", None)
    display = settings.pop("as", name)
    if not isinstance(name, str):
        checker.report(place, f"needs a `name`, as in {{name: {next(iter(known), 'mine')}, ...}}.")
    elif name not in known:
        names = [*known, SUITE] if kind == "attack" else known
        hint = suggest(name, names) if known else "List the file that defines it under `plugins`."
        checker.report(place, f"unknown {kind} {name!r}. {hint}")
    elif not isinstance(display, str) or not display:
        checker.report((*place, "as"), "should be text. Put it in quotes.")
    else:
        return Entry(display, name, place, Layer(place, settings))
    return None


def _layers(
    checker: Checker, location: Location, items: Sequence[Any], main_key: str
) -> Iterator[Layer]:
    for index, item in enumerate(items):
        if isinstance(item, str | Mapping):
            yield Layer((*location, index), {main_key: item} if isinstance(item, str) else item)
        else:
            checker.report((*location, index), f"should be a name or a mapping, not {item!r:.60}.")


def _with_distinct_names(checker: Checker, entries: list[Entry[Value]]) -> list[Entry[Value]]:
    first: dict[str, Entry[Value]] = {}
    for entry in entries:
        if first.setdefault(entry.display, entry) is not entry:
            checker.report(
                entry.location, f"{entry.display!r} is listed twice. Rename one with `as`."
            )
    return entries
