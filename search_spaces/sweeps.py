"""A list in place of a setting's value sweeps it."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

MAX_POINTS = 100_000


class SweepError(ValueError):
    """A list of values cannot be swept. `path` leads to the setting."""

    def __init__(self, path: tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.path = path


def expand_sweeps(
    model: type[BaseModel], settings: Mapping[str, Any], path: tuple[str, ...] = ()
) -> list[dict[str, Any]]:
    """Every combination, the last setting varying fastest. The values are not checked.

    A setting that is itself a list is swept only by a list of lists.
    """
    axes = [_values(model, name, value, (*path, name)) for name, value in settings.items()]
    if (points := math.prod(map(len, axes))) > MAX_POINTS:
        raise SweepError(path, f"the sweeps make {points:,} points; the limit is {MAX_POINTS:,}")
    return [dict(zip(settings, point, strict=True)) for point in product(*axes)]


def nested_model(model: type[BaseModel], name: str) -> type[BaseModel] | None:
    """The settings class of a setting that has settings of its own."""
    kinds = kinds_of(model, name)
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def _values(model: type[BaseModel], name: str, value: Any, path: tuple[str, ...]) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if any(kind in (list, tuple, set, frozenset) for kind in kinds_of(model, name)):
        return values if any(isinstance(item, list) for item in values) else [value]
    if not values:
        raise SweepError(path, "an empty list sweeps nothing; give at least one value")
    inner = nested_model(model, name)
    return [
        point
        for item in values
        for point in (
            expand_sweeps(inner, item, path) if inner and isinstance(item, Mapping) else [item]
        )
    ]


def kinds_of(model: type[BaseModel], name: str) -> list[Any]:
    def unwrap(annotation: Any) -> Iterator[Any]:
        origin = get_origin(annotation)
        if origin is Annotated:
            yield from unwrap(get_args(annotation)[0])
        elif origin in (Union, UnionType):
            for member in get_args(annotation):
                yield from unwrap(member)
        else:
            yield origin or annotation

    fields = (f for own, f in model.model_fields.items() if name == (f.alias or own))
    return [kind for field in fields for kind in unwrap(field.annotation)]
