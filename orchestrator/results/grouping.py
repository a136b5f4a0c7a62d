"""Sorting a study's cells into rows and groups, and the flags that comparing them raises."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from orchestrator.evaluations.evaluation import Flag
from orchestrator.grid.expansion import Grid
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import method_names
from orchestrator.planning.scores import Scores
from orchestrator.results.groups import ComparisonGroup, GroupRow

RowFlags = Iterator[tuple[GroupRow, Flag]]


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


def flag_rows(group: ComparisonGroup) -> None:
    declared = dict.fromkeys(pair for e in group.names for pair in e.row_flags(group))
    for row, flag in [*declared, *_not_comparable(group), *_costly(group), *_identical(group)]:
        row.add_flag(flag._replace(dataset=group.scored_on))


def _not_comparable(group: ComparisonGroup) -> RowFlags:
    other = next((row for row in group.rows if row.is_baseline), group.rows[0])
    for row in group.rows:
        if group.threats(row, group.headline) != group.threats(other, group.headline):
            message = (
                f"It did not face the same tests as {other.name}, so {group.headline.label} has no "
                "winner. Give all rows the same `evaluation`."
            )
            yield row, Flag("not_comparable", message)


def _costly(group: ComparisonGroup) -> RowFlags:
    """Against the baseline, or else the most accurate row. No attack can move a constant answer,
    so any model can buy robustness with clean accuracy."""
    clean = {r: fmean(seeds) for r in group.rows if (seeds := group.numbers(r, group.clean))}
    for row in clean if group.headline != group.clean else ():
        other = group.baseline_of(row) or max(clean, key=clean.__getitem__)
        if other not in clean or other is row or any(f.unranks for _, f in group.flags(row)):
            continue
        floor = group.clean_floor(clean[other])
        if clean[row] < min(floor, clean[other]) - 1e-9:
            message = (
                f"Its clean {group.clean.style.label} is {clean[row]:.1%} against "
                f"{clean[other]:.1%} for {other.name}, and below the floor of {floor:.1%}, so it "
                "cannot win. `verdict.max_clean_drop` sets that floor."
            )
            yield row, Flag("costs_accuracy", message, unranks=True)


def _identical(group: ComparisonGroup) -> RowFlags:
    firsts: dict[bytes, GroupRow] = {}
    for row in sorted(group.rows, key=lambda row: not row.is_baseline):
        is_complete = all(scores.is_complete for scores in row.cells)
        if not is_complete or group.has_flag(row, "collapsed"):
            continue
        digest = hashlib.sha256()
        for column in (*group.columns, group.clean._replace(metric="prediction")):
            digest.update(repr(column).encode())
            for values in group.per_checkpoint(row, column):
                digest.update(values.tobytes())
        if (first := firsts.setdefault(digest.digest(), row)) is not row:
            message = (
                f"It gives the same predictions and results as {first.name} on every example, so "
                "what sets the two apart had no effect here."
            )
            yield row, Flag("identical", message)
