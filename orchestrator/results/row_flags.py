"""Flags that come from comparing a group's rows with each other."""

import hashlib
from collections.abc import Iterator
from statistics import fmean

from orchestrator.evaluations.evaluation import Flag
from orchestrator.results.groups import ComparisonGroup, GroupRow

RowFlags = Iterator[tuple[GroupRow, Flag]]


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
