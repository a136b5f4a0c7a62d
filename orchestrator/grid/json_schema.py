"""The grid's JSON Schema, for editors. `make schema` writes the copy that the package ships."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from evaluators.attacks.standard import SUITE
from orchestrator.grid import schema
from orchestrator.grid.components import LISTS, Catalogue, Kind
from orchestrator.grid.presets import PRESETS
from orchestrator.sources import SOURCES
from search_spaces import Range, nested_model
from trainers import TrainingSettings

SCHEMA_FILE = Path(__file__).with_name("grid.schema.json")
Schema = dict[str, Any]
TEXT: Schema = {"type": "string"}
NULL: Schema = {"type": "null"}


def grid_schema(catalogue: Catalogue) -> Schema:
    """Any name is allowed as well, since the grid's plug-ins may define it."""
    definitions: Schema = {"range": _settings(Range)}
    for kind in ("method", "defence", *LISTS):
        definitions[_defined_as(kind)] = _component(catalogue, kind)
    columns = {
        name: _one_or_more({"type": ["string", "integer"]}) for name in ("text", "text_pair")
    }
    columns |= {name: {"type": ["string", "integer"]} for name in ("label", "target")}
    labels = {"labels": {"type": "array", "items": {"type": ["string", "integer"]}}}
    dropped = {"drop_labels": _one_or_more({"type": ["string", "integer"]})}
    presets = {"enum": list(PRESETS)}
    definitions["dataset"] = {
        "anyOf": [presets, TEXT, _settings(schema.DatasetEntry, columns | labels | dropped)]
    }
    definitions["model"] = {
        "anyOf": [
            TEXT,
            _settings(schema.ModelEntry, labels),
            *(_settings(source, sweeps=True) for source in SOURCES.values()),
        ]
    }
    definitions["training"] = _settings(TrainingSettings, sweeps=True, ranges=True)
    listed = {key: _listed(_defined_as(kind)) for kind, key in LISTS.items()}
    definitions["evaluation"] = _settings(
        schema.EvaluationSettings,
        listed | dict.fromkeys(("transfer_to", "test_sets"), _listed("dataset")),
    )
    definitions["resources"] = _settings(schema.ResourceSettings)
    axes = {name: _one_or_more(TEXT) for name in ("method", "model", "dataset")}
    definitions["filter"] = _settings(
        schema.Filter, axes | {"seed": _one_or_more({"type": "integer"})}
    )
    sections = {
        name: {"anyOf": [_reference(name), {"type": "null"}]}
        for name in ("training", "evaluation", "resources")
    }
    definitions["override"] = _settings(schema.Override, sections | {"where": _reference("filter")})
    definitions["check"] = _settings(schema.Check, {"where": _reference("filter")})
    top = {
        f"{name}s": _listed(name) for name in ("model", "dataset", "method", "override", "check")
    }
    top |= {"exclude": _listed("filter"), "plugins": _one_or_more(TEXT)}
    top["seeds"] = _one_or_more({"type": "integer", "minimum": 0})
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "An orchestrator grid"}
    return head | _settings(schema.GridFile, top | sections) | {"definitions": definitions}


def _defined_as(kind: Kind) -> str:
    return "custom" if kind == "evaluation" else kind  # `evaluation` is the section


def _component(catalogue: Catalogue, kind: Kind) -> Schema:
    classes, cases = catalogue.classes[kind], []
    for name, cls in classes.items():
        own = _settings(cls, sweeps=True, ranges=kind in ("method", "defence"))
        own["properties"] |= {"name": TEXT, "as": TEXT}
        if kind == "method":
            own["properties"]["defence"] = _one_or_more({"anyOf": [_reference("defence"), NULL]})
        cases.append({"if": {"properties": {"name": {"const": name}}}, "then": own})
    names = (
        {"anyOf": [{"enum": [*classes, *[SUITE] * (kind == "attack")]}, TEXT]} if classes else TEXT
    )
    mapping = {
        "type": "object",
        "required": ["name"],
        "properties": {"name": names},
    } | ({"allOf": cases} if cases else {})
    like = [{"type": "object", "required": ["like", "as"]}] if kind == "method" else []
    return {"anyOf": [names, mapping, *like]}


def _settings(
    model: type[BaseModel], own: Schema | None = None, sweeps: bool = False, ranges: bool = False
) -> Schema:
    whole, properties = model.model_json_schema(), {}
    for name, described in whole["properties"].items():
        notes = {key: described[key] for key in ("description", "default") if key in described}
        value = {key: part for key, part in described.items() if key not in (*notes, "title")}
        if inner := nested_model(model, name):
            nullable = [{"type": "null"}] if "anyOf" in value else []
            value = {"anyOf": [_settings(inner, None, sweeps, ranges), *nullable]}
        if sweeps:
            value = _one_or_more(value)
            value["anyOf"] += [_reference("range")] if ranges and not inner else []
        properties[name] = (own or {}).get(name, value | notes)
    required = {"required": whole["required"]} if "required" in whole else {}
    return {"type": "object", "additionalProperties": False, "properties": properties} | required


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _listed(name: str) -> Schema:
    return _one_or_more(_reference(name))
