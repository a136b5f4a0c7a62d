"""Which charts a block gets, and what is in them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle

import numpy as np

from orchestrator.evaluations.attacks import AttackEvaluation
from orchestrator.planning.searches import clean_quality
from orchestrator.report.figures.drawing import Chart, Kind, Panel, Series
from orchestrator.report.figures.sweep_charts import Styles, sweep_charts
from orchestrator.report.tables.searches import searches_in, trial_states
from orchestrator.report.tables.sweeps import find_sweeps
from orchestrator.results.groups import Column, ComparisonGroup
from orchestrator.results.ranking import rank
from orchestrator.results.statistics import mean_of

# Okabe and Ito's palette without its yellow, then colours of Paul Tol's muted scheme.
PALETTE = (
    *("#000000", "#E69F00", "#56B4E9", "#009E73", "#0072B2", "#D55E00", "#CC79A7"),
    *("#332288", "#999933", "#882255", "#44AA99", "#888888"),
)
CURVES = {"loss": "training loss", "lora_product": "Σ‖A‖‖B‖"}
CURVE_POINTS = 60


def method_colours(blocks: Iterable[ComparisonGroup]) -> dict[str, str]:
    """The same in every chart of a study; the baseline's is black."""
    rows = sorted((row for block in blocks for row in block.rows), key=lambda r: not r.is_baseline)
    return dict(zip(dict.fromkeys(row.family for row in rows), cycle(PALETTE)))


def charts_of(block: ComparisonGroup, colours: Mapping[str, str]) -> Iterator[tuple[str, Chart]]:
    used: Counter[str] = Counter()
    styles = {}
    for row in block.rows:
        styles[row] = colours[row.family], used[colours[row.family]]
        used[colours[row.family]] += 1
    found = [
        ("trade-off", _trade_off(block, styles)),
        ("query-budget", _query_budget(block, styles)),
        ("curves", _curves(block, styles)),
        ("search", _trials(block, styles)),
        *(named for sweep in find_sweeps(block) for named in sweep_charts(sweep, styles)),
    ]
    for name, chart in found:
        if any(panel.series or panel.heat for panel in chart.panels):
            yield name, Chart(f"{block.title}: {chart.title}", chart.panels, chart.caption)


def _trade_off(block: ComparisonGroup, styles: Styles) -> Chart:
    columns, series = (block.clean_columns[0], block.headline), []
    for row in block.rows if columns[0] != columns[1] else ():
        samples = [sample for column in columns if (sample := block.sample(row, column))]
        if len(samples) == 2:
            (x, dx), (y, dy) = (
                ([100 * e.value], [100 * (e.interval[1] - e.value)]) for e in map(mean_of, samples)
            )
            kind: Kind = "hollow" if row in rank(block, block.headline).excluded else "points"
            series.append(Series(row.name, styles[row][0], x, y, kind, styles[row][1], dy, dx))
    unit = f"{block.quality}, %"
    panel = Panel(f"clean {unit}", f"{block.headline.label} {unit}", series)
    return Chart(
        "clean against robust", [panel], "Bars are 95% intervals. Hollow points are not ranked."
    )


def _query_budget(block: ComparisonGroup, styles: Styles) -> Chart:
    panels = []
    for name in block.named(AttackEvaluation):
        column = Column.of(name, "broken_at")
        found = {row: block.per_checkpoint(row, column) for row in block.rows}
        broken = {r: np.concatenate([a.ravel() for a in own]) for r, own in found.items() if own}
        most = max((own[np.isfinite(own)].max(initial=2) for own in broken.values()), default=2)
        budgets = np.unique(np.geomspace(1, most, CURVE_POINTS).round()).tolist()
        series = [
            Series(
                row.name,
                styles[row][0],
                budgets,
                [100 * float((own > b).mean()) for b in budgets],
                variant=styles[row][1],
            )
            for row, own in broken.items()
        ]
        panels.append(Panel("queries", "accuracy, %", series, name, log_x=True))
    caption = "The share of examples that the attack had not broken after so many queries."
    return Chart("accuracy against query budget", panels, caption)


def _curves(block: ComparisonGroup, styles: Styles) -> Chart:
    panels = []
    wanted = [("step", *curve) for curve in CURVES.items()]
    for axis, name, label in [*wanted, ("epoch", "validation_loss", "validation loss")]:
        series = []
        for row in [] if block.is_transfer else block.rows:
            runs = [getattr(s.trained, f"{axis}s") for s in row.cells if s.trained]
            runs = [
                run for run in runs if len(run) > 1 and len(run) == len(runs[0]) and name in run[0]
            ]
            if runs:
                x = np.array([record[axis] for record in runs[0]])
                y = np.mean([[record[name] for record in run] for run in runs], axis=0)
                parts = np.array_split(np.arange(len(x)), min(len(x), CURVE_POINTS))
                xs, ys = ([float(own[part].mean()) for part in parts] for own in (x, y))
                kind: Kind = "marked" if axis == "epoch" else "line"
                series.append(Series(row.name, styles[row][0], xs, ys, kind, styles[row][1]))
        if series:
            last = int(max(own.x[-1] for own in series))
            ticks = (
                {float(n): str(n) for n in range(1, last + 1)}
                if axis == "epoch" and last < 12
                else {}
            )
            panels.append(Panel(axis, label, series, x_ticks=ticks))
    return Chart(
        "training", panels, "Means over the seeds. The training loss is each method's own."
    )


def _trials(block: ComparisonGroup, styles: Styles) -> Chart:
    panels = []
    for row, search in searches_in(block).items():
        groups: dict[Kind, list[tuple[float, float]]] = {"hollow": [], "points": [], "star": []}
        for number, _, state in trial_states(search):
            if not state["failed"]:
                kind: Kind = (
                    "star" if state["winner"] else "points" if state["allowed"] else "hollow"
                )
                groups[kind].append((clean_quality(search.trials[number]) or 0, state["objective"]))
        series = [
            Series("", styles[row][0], [x for x, _ in xy], [y for _, y in xy], kind)
            for kind, xy in groups.items()
            if xy
        ]
        if series and search.floor is not None:
            series.append(Series("", "#888888", [search.floor], [], "floor"))
        clean = f"clean/{block.metric}"
        panels.append(Panel(clean, search.settings.objective, series, row.name))
    caption = "On validation. The star is the winner; hollow trials fell below the dotted floor."
    return Chart("the search's trials", panels, caption)
