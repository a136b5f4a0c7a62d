"""Short names for people: a name, and only those settings that tell it from its namesakes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.common.keys import spelt
from orchestrator.evaluations.evaluation import Evaluation
from orchestrator.grid.cells import TRAINING
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.searches import Search

if TYPE_CHECKING:
    from orchestrator.planning.study import Study

Key = TypeVar("Key", bound=Hashable)


def method_names(cells: Sequence[PlannedCell]) -> dict[PlannedCell, str]:
    """Such as `dsrm epsilon=0.8`; distinct within a dataset and model, apart from the seed."""
    groups: dict[tuple[str, str, str], dict[Any, dict[str, Any]]] = defaultdict(dict)
    for cell in (planned.cell for planned in cells):
        group = groups[cell.dataset.display, cell.model.display, cell.method.display]
        if cell.apart_from_seed not in group:
            group[cell.apart_from_seed] = cell.described
    names = {
        k: n for (*_, own), group in groups.items() for k, n in _told_apart(own, group).items()
    }
    return {planned: names[planned.cell.apart_from_seed] for planned in cells}


def setup_names(cells: Sequence[PlannedCell]) -> dict[PlannedCell, str]:
    """Such as `freelb, sst2`: the model and dataset only where the study has several."""
    many_models = len({planned.cell.model for planned in cells}) > 1
    many_datasets = len({planned.cell.dataset for planned in cells}) > 1
    names = {}
    for planned, method in method_names(cells).items():
        model = [planned.cell.model.display] if many_models else []
        dataset = [planned.cell.dataset.display] if many_datasets else []
        names[planned] = ", ".join([method, *model, *dataset])
    return names


def cell_names(cells: Sequence[PlannedCell]) -> dict[PlannedCell, str]:
    return {cell: f"{name}, seed {cell.cell.seed}" for cell, name in setup_names(cells).items()}


def search_names(study: "Study") -> dict[Search, str]:
    setups = setup_names(study.cells) if study.searches else {}
    return {search: setups[study.cells_of(search)[0]] for search in study.searches}


def study_names(study: "Study") -> dict[PlannedCell, str]:
    """A name for each cell of the study, and for each trial of its searches."""
    names = cell_names(study.cells)
    for search, name in search_names(study).items():
        names |= {scores.planned: f"{name}, trial {n}" for n, scores in search.trials.items()}
        if search.reference:
            names[search.reference.planned] = f"the untuned baseline for {name}"
    return names


def evaluation_names(cells: Iterable[PlannedCell]) -> dict[Evaluation, str]:
    """Distinct within each dataset that is scored."""
    groups: dict[tuple[str, str], dict[Evaluation, dict[str, Any]]] = defaultdict(dict)
    for evaluation in dict.fromkeys(e for cell in cells for e in cell.evaluations):
        groups[evaluation.part.dataset, evaluation.name][evaluation] = evaluation.described
    return {k: n for (_, own), group in groups.items() for k, n in _told_apart(own, group).items()}


def varying(members: Iterable[Mapping[str, Any]]) -> list[str]:
    members = list(members)
    every = dict.fromkeys(setting for settings in members for setting in settings)
    return [s for s in every if len({repr(settings.get(s)) for settings in members}) > 1]


def _told_apart(name: str, members: Mapping[Key, Mapping[str, Any]]) -> dict[Key, str]:
    every = {setting for settings in members.values() for setting in settings}
    short = {s: s.removeprefix(TRAINING) for s in varying(members.values())}
    short = {s: s if brief != s and brief in every else brief for s, brief in short.items()}
    return {
        key: " ".join([name, *spelt({short[s]: settings[s] for s in short if s in settings})])
        for key, settings in members.items()
    }
