"""The section that puts a study's datasets side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from orchestrator.report.tables.table import GAP, Section, Table, mean_and_spread
from orchestrator.report.tables.training import SECONDS_PER_EPOCH
from orchestrator.results.groups import ComparisonGroup
from orchestrator.results.ranking import rank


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
