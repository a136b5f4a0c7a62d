"""Refusing, before any work, a check that no result could settle."""

from collections.abc import Sequence

from orchestrator.common.errors import InputError, suggest, suggest_metric
from orchestrator.grid.cells import Cell
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import Check
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import method_names


def names_of(cell: Cell) -> set[str]:
    """What `no_worse_than` may call it: a trained row by its method, and a checkpoint by either."""
    return {cell.method.display} | (set() if cell.trains else {cell.model.display})


def is_covered(check: Check, cell: Cell) -> bool:
    return check.where.matches(cell.dataset, cell.model, cell.method, cell.seed)


def validate_checks(grid: Grid, cells: Sequence[PlannedCell]) -> None:
    for location, check in grid.checks:
        with grid.checker.at(location):
            _validate(check, cells)
    if contrasts := grid.file.verdict and grid.file.verdict.contrasts:
        known = {*method_names(cells).values(), *(n for c in cells for n in names_of(c.cell))}
        for index, pair in enumerate(contrasts):
            place = "verdict", "contrasts", index
            for name in (name for name in pair if name not in known):
                hint = suggest(name, sorted(known))
                grid.checker.report(place, f"no row is named {name!r}. {hint}")
            if pair[0] == pair[1]:
                grid.checker.report(place, "should name two different rows.")


def _validate(check: Check, cells: Sequence[PlannedCell]) -> None:
    covered = [planned for planned in cells if is_covered(check, planned.cell)]
    evaluations = {evaluation for planned in covered for evaluation in planned.evaluations}
    known = {f"{e.name}/{metric}": e for e in evaluations for metric in e.declared}
    if check.metric not in known:
        hint = suggest_metric(check.metric, sorted(known))
        raise InputError(f"no cell that it covers has the metric {check.metric!r}. {hint}")
    if not (name := check.no_worse_than):
        return
    evaluation = known[check.metric]
    main = f"{evaluation.name}/{evaluation.main_metric}"
    if check.metric != main or not evaluation.declared[evaluation.main_metric].better:
        raise InputError(f"`no_worse_than` needs a score for each example, as {main} has.")
    references = [planned for planned in cells if name in names_of(planned.cell)]
    if not references:
        hint = suggest(name, sorted({n for planned in cells for n in names_of(planned.cell)}))
        raise InputError(f"no method or checkpoint is named {name!r}. {hint}")
    if all(planned in references for planned in covered):
        raise InputError(f"it covers no cell to compare with {name!r}.")
    if lacking := {p.cell.dataset for p in covered} - {p.cell.dataset for p in references}:
        raise InputError(
            f"{name} is not scored on {min(dataset.display for dataset in lacking)}. Narrow the "
            "check with `where`."
        )
