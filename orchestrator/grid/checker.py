"""Checking parts of a grid against pydantic models, and gathering the faults with their lines."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from orchestrator.common.errors import InputError, suggest
from orchestrator.grid.document import Document, Location
from search_spaces import SweepError, expand_sweeps, nested_model

Model = TypeVar("Model", bound=BaseModel)
MAX_SHOWN = 20


class Layer(NamedTuple):
    """Settings and where they stand in the grid. Later layers override earlier ones."""

    location: Location
    values: Mapping[str, Any]


class Checker:
    def __init__(self, document: Document) -> None:
        self.document = document
        self._faults: dict[str, None] = {}

    def report(self, location: Location, message: str) -> None:
        self._faults[str(self.document.error(location, message))] = None

    @contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Report an InputError from the block as a fault of this place."""
        try:
            yield
        except InputError as error:
            self.report(location, str(error))

    def stop_if_faulty(self) -> None:
        if faults := list(self._faults):
            more = [f"... and {len(faults) - MAX_SHOWN} more."] if faults[MAX_SHOWN:] else []
            raise InputError("\n".join(faults[:MAX_SHOWN] + more))

    def one(self, model: type[Model], *layers: Layer) -> Model | None:
        return self._validate(model, merged(layers), layers)

    def swept(self, model: type[Model], *layers: Layer) -> list[tuple[dict[str, Any], Model]]:
        """Each sound point of the sweeps, as given and as checked."""
        try:
            points = expand_sweeps(model, merged(layers))
        except SweepError as error:
            self.report(locate(layers, error.path), f"{error}.")
            return []
        checked = [(point, self._validate(model, point, layers)) for point in points]
        return [(point, settings) for point, settings in checked if settings is not None]

    def limit_sweeps(self, entries: Iterable[tuple[type[BaseModel], Layer]], most: int) -> None:
        """Counts the points before any is checked, since checking millions would take minutes."""
        count = 0
        for model, layer in entries:
            with suppress(SweepError):  # `swept` reports it
                count += len(expand_sweeps(model, layer.values))
            if count > most:
                message = f"with this entry there are more than {most:,} cells or sweep points."
                raise self.document.error(layer.location, f"{message} Split the grid.")

    def _validate(
        self, model: type[Model], values: dict[str, Any], layers: Sequence[Layer]
    ) -> Model | None:
        try:
            settings = self.document.with_defaults(model).model_validate(values, by_name=False)
        except ValidationError as error:
            for path, message in _explain(model, values, error):
                self.report(locate(layers, path), message)
            return None
        for path in _booleans_taken_for_numbers(values, settings.model_dump(by_alias=True)):
            self.report(locate(layers, path), "should be a number, not true or false.")
        return settings


def merged(layers: Sequence[Layer]) -> dict[str, Any]:
    def merge(base: Any, new: Any) -> Any:
        if not (isinstance(base, Mapping) and isinstance(new, Mapping)):
            return new
        return {**base, **{name: merge(base.get(name), value) for name, value in new.items()}}

    values: dict[str, Any] = {}
    for layer in layers:
        values = merge(values, layer.values)
    return values


def locate(layers: Sequence[Layer], path: Location) -> Location:
    """Where the value in force at `path` was written."""
    filled = [layer for layer in layers if layer.values] or layers
    last = max(reversed(filled), key=lambda layer: len(_existing(layer.values, path)))
    return (*last.location, *path)


def _existing(values: Any, path: Location) -> Location:
    for depth, part in enumerate(path):
        in_list = isinstance(values, list) and isinstance(part, int) and part < len(values)
        if not in_list and not (isinstance(values, Mapping) and part in values):
            return path[:depth]
        values = values[part]
    return path


def _explain(
    model: type[BaseModel], values: dict[str, Any], error: ValidationError
) -> Iterator[tuple[Location, str]]:
    faults = error.errors()
    misspelt = any(fault["type"] == "extra_forbidden" for fault in faults)
    wrong_values = defaultdict(list)
    for fault in faults:
        path = _existing(values, fault["loc"])
        if fault["type"] == "extra_forbidden":
            owner = model
            for part in path[:-1]:
                owner = nested_model(owner, str(part)) or owner
            known = [field.alias or name for name, field in owner.model_fields.items()]
            yield path, f"unknown key {path[-1]!r}. {suggest(path[-1], known)}"
        elif fault["type"] == "missing":
            if not misspelt:
                yield path, f"the key {fault['loc'][-1]!r} is missing."
        elif fault["type"] == "value_error":
            yield path, fault["msg"].removeprefix("Value error, ") + "."
        else:  # one entry for each member of a union
            wrong_values[path].append(fault)
    for path, group in wrong_values.items():
        yield path, _wrong_value(group)


def _wrong_value(faults: Sequence[Any]) -> str:
    given, kind = faults[0]["input"], faults[0]["type"]
    if kind == "too_short":
        return "should not be empty."
    if kind in ("model_type", "dict_type"):
        return f"should be a mapping of keys to values, not {given!r:.60}."
    wanted = [re.sub(r"^\w+ should |, (unable|got) .*", "", fault["msg"]) for fault in faults]
    message = f"should {' or '.join(wanted)}, not {'null' if given is None else repr(given):.60}."
    if kind == "literal_error":
        hint = suggest(given, re.findall(r"'(.*?)'", faults[0]["ctx"]["expected"]))
        return f"{message} {hint}" if hint.endswith("?") else message
    if kind == "string_type" and not isinstance(given, list | dict | None):
        return f"{message} Put it in quotes."
    return message


def _booleans_taken_for_numbers(given: Any, read: Any, path: Location = ()) -> Iterator[Location]:
    if isinstance(given, Mapping) and isinstance(read, Mapping):
        for name, value in given.items():
            yield from _booleans_taken_for_numbers(value, read.get(name), (*path, name))
    elif isinstance(given, list) and isinstance(read, list):
        for index, pair in enumerate(zip(given, read, strict=False)):
            yield from _booleans_taken_for_numbers(*pair, (*path, index))
    elif isinstance(given, bool) and type(read) in (int, float):
        yield path
