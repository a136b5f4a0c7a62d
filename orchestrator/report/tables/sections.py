"""The sections that every format prints: one for each group, all datasets, and the checks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from orchestrator.report.tables.comparisons import interval_tables
from orchestrator.report.tables.metrics import group_table, mean_and_spread, row_name
from orchestrator.report.tables.notes import group_notes
from orchestrator.report.tables.overview import overview_tables
from orchestrator.report.tables.scrutiny import (
    contrast_tables,
    doubts,
    seed_notes,
    seed_tables,
    transfer_tables,
)
from orchestrator.report.tables.searches import search_notes, search_table, searches_in
from orchestrator.report.tables.sweeps import find_sweeps
from orchestrator.report.tables.table import GAP, Section, Table
from orchestrator.report.tables.training import SECONDS_PER_EPOCH, training_tables
from orchestrator.report.tables.verdict import verdict
from orchestrator.results.groups import ComparisonGroup
from orchestrator.results.ranking import rank

MAX_CLASSES_SHOWN = 10
REASONS = {
    "missing": "a result that it needs is missing, or faced another test.",
    "too_little_data": "raise `evaluation.examples`, add seeds, or widen the check's `margin`.",
    "both_at_zero": "the attack leaves nothing of either row. Allow it fewer edits.",
}


def section_of(group: ComparisonGroup, warnings: Sequence[str] = ()) -> Section:
    searches = searches_in(group)
    tables = [
        *overview_tables(group),
        *contrast_tables(group),
        *transfer_tables(group),
        *interval_tables(group),
        *seed_tables(group),
        *(group_table(group, layout) for layout in group.layouts),
        *training_tables(group),
        *class_tables(group),
        *([search_table(searches)] if searches else []),
        *(sweep.table() for sweep in find_sweeps(group)),
    ]
    tables.sort(key=lambda table: not table.in_terminal)
    notes = [*search_notes(group, searches), *(f"! {warning}" for warning in warnings)]
    notes = sorted(
        [*group_notes(group), *seed_notes(group), *notes], key=lambda note: note.startswith("!")
    )
    return Section(group.title, tables, notes, verdict(group), [*doubts(group)])


def class_tables(group: ComparisonGroup) -> Iterator[Table]:
    if group.task.writes:
        return
    rows = group.owners[group.clean].part.rows
    label_of = {row.id: row.label for row in rows.rows}
    labels = np.array([label_of[example_id] for example_id in rows.sampling_order])
    classes = sorted(name for name, _ in Counter(label_of.values()).most_common(MAX_CLASSES_SHOWN))
    columns = list(dict.fromkeys([group.clean, group.headline]))
    body = []
    for row in group.rows:
        body.append([row_name(group, row)])
        for column in columns:
            sample = group.sample(row, column)
            values = sample.per_example if sample else np.zeros(0)
            for of_class in (values[labels[: len(values)] == name] for name in classes):
                body[-1].append(f"{100 * of_class.mean():.1f}" if len(of_class) else GAP)
    which = "class" if len(classes) == len(set(labels)) else f"class, of the {len(classes)} largest"
    groups = ["", *(column.label for column in columns for _ in classes)]
    header = ["method", *classes * len(columns)]
    yield Table(f"Accuracy per {which}, %", header, body, groups=groups, in_terminal=False)


def combined_section(
    groups: Sequence[ComparisonGroup], sections: Sequence[Section]
) -> list[Section]:
    by_model = defaultdict(list)
    for group in groups:
        if not group.is_transfer:
            by_model[group.model, group.clean.metric].append(group)
    several = [alike for alike in by_model.values() if len(alike) > 1]
    tables = [table for alike in several for table in (*_averages(alike), *_epoch_times(alike))]
    tables += _stacked(sections)
    note = "Seeds, examples, settings and flags are under each dataset's own tables."
    return [Section("All datasets", tables, [note])] if tables else []


def _averages(groups: Sequence[ComparisonGroup]) -> Iterator[Table]:
    """Of the methods that have a result on every dataset."""
    rankings = [rank(group, group.headline) for group in groups]
    by_name = [{row.name: row for row in ranking.samples} for ranking in rankings]
    names = [name for name in by_name[0] if all(name in rows for rows in by_name)]
    if len(names) < 2 or not all(ranking.is_comparable for ranking in rankings):
        return
    body = []
    for name in names:
        means, places, cleans, wins, cells = [], [], [], 0, []
        for group, ranking, rows in zip(groups, rankings, by_name, strict=True):
            row = rows[name]
            keys = {n: (rows[n] in ranking.excluded, -ranking.samples[rows[n]].mean) for n in names}
            ahead = sum(key < keys[name] for key in keys.values())
            places.append(ahead + (1 + sum(key == keys[name] for key in keys.values())) / 2)
            means.append(100 * ranking.samples[row].mean)
            cleans.append(100 * fmean(group.numbers(row, group.clean) or [float("nan")]))
            wins += row in ranking.bold
            cells.append(f"{means[-1]:.1f}{' !' if row in ranking.excluded else ''}")
        averages = [f"{fmean(values):.1f}" for values in (means, places, cleans)]
        if any(rows[name] in r.excluded for r, rows in zip(rankings, by_name, strict=True)):
            averages[0] = GAP
        body.append([name, *cells, *averages, f"{wins} of {len(groups)}"])
    header = ["model" if groups[0].compares_checkpoints else "method"]
    header += [f"{group.scored_on} {group.headline.label}" for group in groups]
    header += ["average", "mean rank", "clean average", "shown better"]
    notes = [
        "Each dataset's column is the one that its verdict rests on. Rank 1 is the highest mean, "
        "and a row marked ! is not ranked there, so it comes last and has no average. Averages "
        "and ranks are not tested; shown better counts the datasets on which the row is bold."
    ]
    caption = f"{groups[0].model}: {groups[0].clean.style.label} across datasets, %"
    yield Table(caption, header, body, notes=notes)


def _epoch_times(groups: Sequence[ComparisonGroup]) -> Iterator[Table]:
    seconds: dict[str, dict[str, str]] = defaultdict(dict)
    for group in groups:
        for row in group.rows:
            if seeds := group.numbers(row, SECONDS_PER_EPOCH):
                seconds[row.name][group.scored_on] = mean_and_spread(seeds)
    datasets = [group.scored_on for group in groups]
    if body := [[name, *(t.get(d, GAP) for d in datasets)] for name, t in seconds.items()]:
        caption = f"{groups[0].model}: seconds per epoch, as in the DSRM paper's Table 2"
        notes = [
            "Wall time with each epoch's validation, ± its standard deviation over the seeds. It "
            "depends on the machine and on what else ran there."
        ]
        yield Table(caption, ["method", *datasets], body, in_terminal=False, notes=notes)


def _stacked(sections: Sequence[Section]) -> Iterator[Table]:
    """The papers' tables with all datasets and models in one, as the papers print them."""
    alike: dict[tuple[str, ...], list[tuple[str, Table]]] = defaultdict(list)
    for section in sections:
        for table in section.tables:
            if table.across_datasets:
                alike[table.caption, *table.flat_header].append((section.title, table))
    for parts in (parts for parts in alike.values() if len(parts) > 1):
        rows: list[list[str]] = []
        bold: set[tuple[int, int]] = set()
        for title, table in parts:
            bold |= {(len(rows) + row, column + 1) for row, column in table.bold}
            rows += [["" if index else title, *row] for index, row in enumerate(table.rows)]
        first = parts[0][1]
        header = ["dataset / model", *first.header]
        headings = ["", *first.groups] if first.groups else []
        notes = list(dict.fromkeys(note for _, table in parts for note in table.notes))
        yield Table(first.caption, header, rows, 2, headings, bold, in_terminal=False, notes=notes)


def checks_section(checks: Sequence[Mapping[str, Any]]) -> list[Section]:
    if not checks:
        return []
    rows = [
        [
            *(check[name] for name in ("dataset", "model", "method")),
            f"{check['column']}/{check['metric'].rpartition('/')[2]}",
            _condition(check),
            GAP if check["value"] is None else f"{check['value']:.3f}",
            "passed" if check["passed"] else f"FAILED ({', '.join(check['reasons'])})",
        ]
        for check in checks
    ]
    header = ["dataset", "model", "method", "metric", "condition", "value", "outcome"]
    notes = []
    if any("no_worse_than" in check for check in checks):
        notes.append(
            "A comparison passes only if the 95% interval in brackets excludes a loss beyond the "
            "margin."
        )
    reasons = dict.fromkeys(reason for check in checks for reason in check["reasons"])
    notes += [f"{reason}: {REASONS[reason]}" for reason in reasons if reason in REASONS]
    if reasons.keys() - REASONS.keys() - {"beyond_limit", "worse"}:
        notes.append("No check passes on a row whose flags make its number meaningless.")
    failed = sum(not check["passed"] for check in checks)
    verdict = f"{failed} of {len(checks)} checks failed." if failed else "Every check passed."
    return [Section("Checks", [Table("Checks", header, rows, name_columns=5)], notes, verdict)]


def _is_untested(check: Mapping[str, Any]) -> bool:
    return "no_worse_than" in check and "p" not in check


def _condition(check: Mapping[str, Any]) -> str:
    if "no_worse_than" not in check:
        name = "at_least" if "at_least" in check else "at_most"
        return f"{name.replace('_', ' ')} {check[name]:g}"
    test = (
        "" if _is_untested(check) else " by {margin:g}: {difference:+.3f} [{low:+.3f}, {high:+.3f}]"
    )
    return f"no worse than {check['no_worse_than']}{test.format(**check)}"
