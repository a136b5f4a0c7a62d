"""Sorting a study's cells into rows, and those into the groups that are compared."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.grid.expansion import Grid
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import method_names
from orchestrator.planning.scores import Scores
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.row_flags import flag_rows


def row_names(cells: Sequence[PlannedCell]) -> dict[PlannedCell, str]:
    """A method's name, or for a model that is scored as it is, the model's."""
    names = method_names(cells)
    for planned, name in names.items():
        cell = planned.cell
        if not cell.trains:
            rest = name.removeprefix("none") if cell.method.display == "none" else f", {name}"
            names[planned] = cell.model.display + rest
    return names


def build_groups(cells: Sequence[Scores], grid: Grid) -> list[ComparisonGroup]:
    """One for each dataset and model, and each dataset that it is transferred to. Models that are
    scored as they are get one together."""
    groups = []
    for model, rows in _tables(cells, grid):
        scored = {r: [e.part.dataset for e in r.cells[0].planned.evaluations] for r in rows}
        for dataset in dict.fromkeys(name for names in scored.values() for name in names):
            members = [row for row in rows if dataset in scored[row]]
            groups.append(ComparisonGroup(model, dataset, members, grid))
            flag_rows(groups[-1])
    return groups


def _tables(cells: Sequence[Scores], grid: Grid) -> Iterator[tuple[str, list[GroupRow]]]:
    planned = [scores.planned for scores in cells]
    methods, shown = method_names(planned), row_names(planned)
    by_model: dict[tuple[str, str], dict[str, GroupRow]] = defaultdict(dict)
    for scores in cells:
        cell, name = scores.planned.cell, methods[scores.planned]
        blank = GroupRow(name, cell.method.display, [], grid.is_baseline(cell))
        row = by_model[cell.dataset.display, cell.model.display].setdefault(name, blank)
        # A model that is scored as it is has one result, however many seeds the grid has.
        if not any(not cell.trains or s.planned.cell.seed == cell.seed for s in row.cells):
            row.cells.append(scores)

    checkpoints: dict[str, list[GroupRow]] = defaultdict(list)
    for (dataset, model), rows in by_model.items():
        for row in (row for row in rows.values() if not row.cell.trains):
            named = replace(row, name=shown[row.cells[0].planned], family=model, flags=[])
            named.is_baseline = grid.file.baseline == model and not row.cell.defence
            checkpoints[dataset].append(named)
    together = {d: rows for d, rows in checkpoints.items() if len({r.family for r in rows}) > 1}

    for (dataset, model), rows in by_model.items():
        if any(row.cell.trains for row in rows.values()):
            yield model, list(rows.values())
        elif dataset not in together:
            has_baseline = any(row.is_baseline for row in rows.values())
            for row in rows.values():  # defences are compared with the model without one
                row.is_baseline |= not (has_baseline or row.cell.defence)
                row.name = shown[row.cells[0].planned]
            yield model, list(rows.values())
    yield from (("checkpoints", rows) for rows in together.values())
