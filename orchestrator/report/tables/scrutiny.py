"""What a reviewer asks of a table: contrasts, each seed, transfer, and the reasons for doubt."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from orchestrator.report.tables.comparisons import compared_cells
from orchestrator.report.tables.metrics import mean_and_spread, row_name
from orchestrator.report.tables.notes import overlap_notes
from orchestrator.report.tables.table import GAP, Table
from orchestrator.report.tables.verdict import listed
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import Ranking, contrasts, rank

FEW_EXAMPLES = 100


def contrast_tables(group: ComparisonGroup) -> Iterator[Table]:
    rows = [
        [row_name(group, row), column.label, *compared_cells(column, versus)]
        for column in dict.fromkeys((group.headline, group.clean))
        for row, versus in contrasts(group, column)
    ]
    if rows:
        header = ["method", "test", "against", "difference", "p", "outcome"]
        note = "Brackets are 95% intervals. p has Holm's correction over the contrasts of a test."
        yield Table("Contrasts, in points", header, rows, name_columns=3, notes=[note])


def seed_tables(group: ComparisonGroup) -> Iterator[Table]:
    if len(seeds := group.seeds) < 2:
        return
    column, rows = group.headline, []
    for row in (row for row in group.rows if row.cell.trains):
        alone = (replace(row, cells=[s for s in row.cells if s.seed == seed]) for seed in seeds)
        numbers = (group.numbers(each, column) for each in alone)
        rows.append([row.name, *(mean_and_spread(n, column.style.scale) for n in numbers)])
    header = ["method", *(f"seed {seed}" for seed in seeds)]
    yield Table(f"{column.label}: each seed, %", header, rows, in_terminal=False)
    if without := _without_each_seed(group):
        rows = [
            [str(seed), ranking.ranked[0].name, "; ".join(_claims(ranking)) or "nothing"]
            for seed, ranking in without.items()
        ]
        header = ["without seed", "highest mean", "still shown"]
        yield Table(f"{column.label}: without one seed", header, rows, 3, in_terminal=False)


def _without_each_seed(group: ComparisonGroup) -> dict[int, Ranking]:
    """Empty where the verdict claims nothing, or one seed fewer would leave nothing to test."""
    if len(group.seeds) < 3 or not _claims(rank(group, group.headline)):
        return {}
    return {seed: rank(rest, group.headline) for seed, rest in group.without_each_seed.items()}


def _claims(ranking: Ranking) -> list[str]:
    claims = [f"{ranking.winner.name} is best"] if ranking.winner else []
    return claims + [
        f"{row.name} is {versus.outcome} than {versus.against.name}"
        for row, versus in ranking.differences.items()
        if versus.outcome in ("better", "worse") and not ranking.is_unaudited
    ]


def seed_notes(group: ComparisonGroup) -> Iterator[str]:
    if _without_each_seed(group):
        yield from list(_fragile(group)) or ["The verdict also holds without any one seed."]


def _fragile(group: ComparisonGroup) -> Iterator[str]:
    without = {seed: _claims(ranking) for seed, ranking in _without_each_seed(group).items()}
    for claim in _claims(rank(group, group.headline)):
        if seeds := [str(seed) for seed, claims in without.items() if claim not in claims]:
            yield f"Without seed {' or '.join(seeds)} it is no longer shown that {claim}."


def doubts(group: ComparisonGroup) -> Iterator[str]:
    """The main reasons not to take the verdict at face value."""
    if len(group.seeds) == 2:
        yield "With two seeds, the spread between trainings is barely known."
    yield from _fragile(group)
    sizes = [sample.values.shape[1] for sample in group.samples(group.headline).values()]
    if sizes and min(sizes) < FEW_EXAMPLES:
        yield f"It rests on only {min(sizes)} test examples."
    yield from overlap_notes(group)
    flags = {row: dict.fromkeys(flag.name for _, flag in group.flags(row)) for row in group.rows}
    if flagged := [f"{row.name} ({', '.join(own)})" for row, own in flags.items() if own]:
        yield f"Flagged: {listed(flagged)}."


def transfer_tables(group: ComparisonGroup) -> Iterator[Table]:
    keys = {
        row: {target.key for s in row.cells for target in s.planned.targets(s.trained)}
        for row in group.rows
    }

    def share(name: str, source: GroupRow, target: GroupRow) -> str:
        held = (v for s in target.cells for e, v in s.values.items() if group.names.get(e) == name)
        counts = (values[key].sum(0) for values in held for key in keys[source] & values.keys())
        fooled, tried = sum(counts, np.zeros(2))
        return f"{100 * fooled / tried:.0f} ({tried:.0f})" if tried else GAP

    note = (
        "The per cent of the texts that fooled the row's models which also fool the column's, and "
        "in brackets their number. Only examples that both get right count, and no model meets its "
        "own texts, so the diagonal is between seeds."
    )
    header = ["found against", *(row.name for row in group.rows)]
    for name in dict.fromkeys(name for e, name in group.names.items() if e.counts_by_source):
        rows = [[row.name, *(share(name, row, to) for to in group.rows)] for row in group.rows]
        yield Table(f"{name}, %", header, rows, notes=[note])
