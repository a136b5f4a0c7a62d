"""Short names for people: a name, and only those settings that tell it from its namesakes."""

import json
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

from orchestrator.keys import flat_settings
from orchestrator.planning.study import PlannedCell
from orchestrator.planning.units import Evaluation

Key = TypeVar("Key", bound=Hashable)


def method_names(cells: Sequence[PlannedCell]) -> dict[PlannedCell, str]:
    """Such as `dsrm epsilon=0.8`; distinct within a dataset and model, apart from the seed."""
    groups: dict[tuple[str, str, str], dict[PlannedCell, dict[str, Any]]] = defaultdict(dict)
    for planned in cells:
        cell = planned.cell
        settings = flat_settings(cell.method.value.instance) | flat_settings(
            cell.training, "training."
        )
        groups[cell.dataset.display, cell.model.display, cell.method.display][planned] = settings
    return {
        k: name
        for group, members in groups.items()
        for k, name in _told_apart(group[2], members).items()
    }


def cell_names(cells: Sequence[PlannedCell]) -> dict[PlannedCell, str]:
    """Such as `freelb, sst2, seed 0`: the model and dataset only where the study has several."""
    many_models = len({planned.cell.model for planned in cells}) > 1
    many_datasets = len({planned.cell.dataset for planned in cells}) > 1
    names = {}
    for planned, method in method_names(cells).items():
        cell = planned.cell
        model = [cell.model.display] if many_models else []
        dataset = [cell.dataset.display] if many_datasets else []
        names[planned] = ", ".join([method, *model, *dataset, f"seed {cell.seed}"])
    return names


def evaluation_names(cells: Sequence[PlannedCell]) -> dict[Evaluation, str]:
    groups: dict[str, dict[Evaluation, dict[str, Any]]] = defaultdict(dict)
    for evaluation in dict.fromkeys(s.evaluation for cell in cells for s in cell.evaluations):
        settings = evaluation.attack.instance if evaluation.attack else evaluation.decoding
        own = flat_settings(settings) if settings else {}
        groups[evaluation.name][evaluation] = own | {
            kind: r.name for kind, r in evaluation.resources
        }
    return {
        k: name
        for group, members in groups.items()
        for k, name in _told_apart(group, members).items()
    }


def spelt(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={v if isinstance(v, str) else json.dumps(v)}" for name, v in settings.items()]


def _told_apart(name: str, members: Mapping[Key, Mapping[str, Any]]) -> dict[Key, str]:
    every = dict.fromkeys(setting for settings in members.values() for setting in settings)
    varying = [
        s for s in every if len({repr(settings.get(s)) for settings in members.values()}) > 1
    ]
    short = {s: s.removeprefix("training.") for s in varying}
    short = {s: s if brief != s and brief in every else brief for s, brief in short.items()}
    return {
        key: " ".join([name, *spelt({short[s]: settings[s] for s in varying if s in settings})])
        for key, settings in members.items()
    }
