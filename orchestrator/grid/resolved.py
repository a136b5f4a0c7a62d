"""The grid written out again with every default, absolute paths and pinned revisions."""

import io
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML

from orchestrator.common.keys import default_settings
from orchestrator.grid.checker import Layer, merged
from orchestrator.grid.components import LISTS, Kind
from orchestrator.grid.entries import dataset_entries
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import EvaluationSettings, ResourceSettings
from orchestrator.sources import ModelSource
from trainers import TrainingSettings

MODEL_SETTINGS = ("encoder", "masked_lm", "paraphraser", "bertscore_model", "judge")


def resolved_yaml(grid: Grid, revisions: Mapping[str, str | None]) -> str:
    """Running it gives the same cells. `revisions` goes from a model's display name."""

    def absolute(values: dict[str, Any], *keys: str) -> dict[str, Any]:
        def of(value: Any) -> Any:
            if isinstance(value, list):
                return [*map(of, value)]
            is_path = value and isinstance(value, str) and grid.document.path(value).exists()
            return str(grid.document.path(value)) if is_path else value

        return values | {key: of(values[key]) for key in keys if key in values}

    def defence(item: Any) -> Any:
        if not isinstance(item, Mapping):
            return [*map(defence, item)] if isinstance(item, list) else item
        classes = grid.catalogue.classes["defence"]
        named = [classes[item["name"]]] if item.get("name") in classes else classes.values()
        return absolute(dict(item), *(path for cls in named for path in cls.paths))

    def method(values: dict[str, Any]) -> dict[str, Any]:
        if "defence" in values:
            values = values | {"defence": defence(values["defence"])}
        return absolute(values, "synonyms")

    def filled(model: type[BaseModel], given: Mapping[str, Any]) -> dict[str, Any]:
        defaults = default_settings(grid.document.with_defaults(model))
        return merged([Layer((), defaults), Layer((), given)])

    def component(kind: Kind, item: Any) -> dict[str, Any]:
        given = {"name": item} if isinstance(item, str) else item
        if kind == "method":
            given = method(given)
        if "name" not in given:  # it is like another row
            return given
        cls = grid.catalogue.classes[kind].get(given["name"])  # a suite has no class
        if not cls or (kind == "method" and grid.search):  # what is written out is not searched
            return given
        return {"name": given["name"]} | filled(cls, given)

    def evaluation(values: dict[str, Any]) -> dict[str, Any]:
        values = absolute(values, "synonyms", *MODEL_SETTINGS)
        for kind, key in LISTS.items():
            if key in values:
                values[key] = [component(kind, item) for item in _list(values[key])]
        for key, known in (("transfer_to", {d.display for d in grid.datasets}), ("test_sets", ())):
            if key in values:
                values[key] = [
                    item
                    if isinstance(item, str) and item in known
                    else source(*dataset_entries(grid.checker, ("evaluation", key), [item]))
                    for item in _list(values[key])
                ]
        return values

    def source(entry: Any, **more: Any) -> dict[str, Any]:
        given = entry.value.model_dump(by_alias=True, exclude_none=True)
        if isinstance(entry.value, ModelSource):
            given |= entry.value.with_absolute_paths(grid.document.path)
        return (
            absolute(given, "path", "base")
            | {"as": entry.display}
            | {k: v for k, v in more.items() if v}
        )

    file = grid.file
    data: dict[str, Any] = file.model_dump(exclude_none=True) | {
        "name": grid.name,
        "models": [source(m, revision=revisions.get(m.display)) for m in grid.models],
        "datasets": [source(dataset, name=dataset.name) for dataset in grid.datasets],
        "methods": [component("method", item) for item in file.methods],
        "plugins": [str(grid.document.path(name)) for name in file.plugins],
        "training": filled(TrainingSettings, file.training),
        "evaluation": evaluation(filled(EvaluationSettings, file.evaluation)),
        "resources": filled(ResourceSettings, file.resources),
        "overrides": [
            item
            | ({"method": method(item["method"])} if item.get("method") else {})
            | ({"evaluation": evaluation(item["evaluation"])} if item.get("evaluation") else {})
            for item in file.overrides
        ],
    }
    if file.search:
        data["search"] |= file.search.model_dump(include={"training_seed", "reference"})  # nulls
    writer, text = YAML(), io.StringIO()
    writer.representer.ignore_aliases = lambda _: True
    writer.representer.add_representer(
        type(None), lambda own, _: own.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    writer.dump({"name": grid.name} | data, text)
    return text.getvalue()


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
