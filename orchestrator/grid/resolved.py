"""The grid written out again with every default, absolute paths and pinned revisions."""

import io
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML

from orchestrator.components import Kind
from orchestrator.grid.checker import Layer, merged
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import EvaluationSettings, ResourceSettings
from orchestrator.keys import default_settings
from trainers import TrainingSettings


def resolved_yaml(grid: Grid, revisions: Mapping[str, str | None]) -> str:
    """Running it gives the same cells. `revisions` goes from a model's display name."""

    def absolute(values: dict[str, Any], *keys: str) -> dict[str, Any]:
        paths = {key: grid.document.path(values[key]) for key in keys if values.get(key)}
        return values | {key: str(path) for key, path in paths.items() if path.exists()}

    def component(kind: Kind, item: Any) -> dict[str, Any]:
        given = {"name": item} if isinstance(item, str) else item
        return {"name": given["name"]} | _filled(grid.catalogue.classes[kind][given["name"]], given)

    def evaluation(values: dict[str, Any]) -> dict[str, Any]:
        values = absolute(values, "synonyms", "encoder", "masked_lm")
        if "attacks" in values:
            listed = (
                values["attacks"] if isinstance(values["attacks"], list) else [values["attacks"]]
            )
            values["attacks"] = [component("attack", item) for item in listed]
        return values

    def source(entry: Any, **more: Any) -> dict[str, Any]:
        given = entry.value.model_dump(by_alias=True, exclude_none=True)
        return (
            absolute(given, "path") | {"as": entry.display} | {k: v for k, v in more.items() if v}
        )

    file = grid.file
    data = file.model_dump(exclude_none=True) | {
        "name": grid.name,
        "models": [source(m, revision=revisions.get(m.display)) for m in grid.models],
        "datasets": [source(dataset, name=dataset.name) for dataset in grid.datasets],
        "methods": [component("method", item) for item in file.methods],
        "plugins": [str(grid.document.path(name)) for name in file.plugins],
        "training": _filled(TrainingSettings, file.training),
        "evaluation": evaluation(_filled(EvaluationSettings, file.evaluation)),
        "resources": _filled(ResourceSettings, file.resources),
        "overrides": [
            item
            | ({"evaluation": evaluation(item["evaluation"])} if item.get("evaluation") else {})
            for item in file.overrides
        ],
    }
    writer, text = YAML(), io.StringIO()
    writer.representer.ignore_aliases = lambda _: True
    writer.representer.add_representer(
        type(None), lambda own, _: own.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    writer.dump({"name": grid.name} | data, text)
    return text.getvalue()


def _filled(model: type[BaseModel], given: Mapping[str, Any]) -> dict[str, Any]:
    return merged([Layer((), default_settings(model)), Layer((), given)])
