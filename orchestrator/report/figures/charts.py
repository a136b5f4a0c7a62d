"""Which charts a group gets, and what is in them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import cycle

from orchestrator.report.figures.drawing import Chart, Kind, Panel, Series
from orchestrator.report.figures.sweep_charts import Styles, sweep_charts
from orchestrator.report.figures.training_charts import training_charts
from orchestrator.report.tables.searches import searches_in, trial_states
from orchestrator.report.tables.sweeps import find_sweeps
from orchestrator.results.groups import ComparisonGroup
from orchestrator.results.ranking import rank
from orchestrator.results.statistics import mean_of

# Okabe and Ito's palette without its yellow, then colours of Paul Tol's muted scheme.
PALETTE = (
    *("#000000", "#E69F00", "#56B4E9", "#009E73", "#0072B2", "#D55E00", "#CC79A7"),
    *("#332288", "#999933", "#882255", "#44AA99", "#888888"),
)


def method_colours(groups: Iterable[ComparisonGroup]) -> dict[str, str]:
    """The same in every chart of a study; the baseline's is black."""
    rows = sorted((row for group in groups for row in group.rows), key=lambda r: not r.is_baseline)
    return dict(zip(dict.fromkeys(row.family for row in rows), cycle(PALETTE)))


def charts_of(group: ComparisonGroup, colours: Mapping[str, str]) -> Iterator[tuple[str, Chart]]:
    used: Counter[str] = Counter()
    styles = {}
    for row in group.rows:
        styles[row] = colours[row.family], used[colours[row.family]]
        used[colours[row.family]] += 1
    charts = [
        ("trade-off", _trade_off(group, styles)),
        *_plots(group, styles).items(),
        *training_charts(group, styles).items(),
        ("search", _trials(group, styles)),
        *(named for sweep in find_sweeps(group) for named in sweep_charts(sweep, styles)),
    ]
    for name, chart in charts:
        if any(panel.series or panel.heat for panel in chart.panels):
            yield name, replace(chart, title=f"{group.title}: {chart.title}")


def _trade_off(group: ComparisonGroup, styles: Styles) -> Chart:
    columns, series = (group.clean, group.headline), []
    for row in group.rows if columns[0] != columns[1] else ():
        samples = [sample for column in columns if (sample := group.sample(row, column))]
        if len(samples) == 2:
            (x, dx), (y, dy) = (
                ([100 * e.value], [100 * (e.interval[1] - e.value)]) for e in map(mean_of, samples)
            )
            kind: Kind = "hollow" if row in rank(group, group.headline).excluded else "points"
            series.append(Series(row.name, styles[row][0], x, y, kind, styles[row][1], dy, dx))
    unit = f"{group.clean.style.label}, %"
    panel = Panel(f"clean {unit}", f"{group.headline.label} {unit}", series)
    caption = "Further up and right is better. Bars are 95% intervals."
    caption += " Hollow points are not ranked." if _has("hollow", [panel]) else ""
    return Chart("clean against robust", [panel], caption)


def _plots(group: ComparisonGroup, styles: Styles) -> dict[str, Chart]:
    """The figures that the evaluations describe."""
    plots = {(plot.name, plot.panel): plot for e in group.names for plot in e.plots(group)}
    charts: dict[str, Chart] = {}
    for plot in plots.values():
        series = [
            Series(row.name, styles[row][0], x, y, variant=styles[row][1])
            for row, (x, y) in plot.lines.items()
        ]
        panel = Panel(plot.x_label, plot.y_label, series, plot.panel, plot.log_x)
        before = charts[plot.name].panels if plot.name in charts else ()
        charts[plot.name] = Chart(plot.title, [*before, panel], plot.caption)
    return charts


def _trials(group: ComparisonGroup, styles: Styles) -> Chart:
    panels = []
    for row, search in searches_in(group).items():
        trials: dict[Kind, list[tuple[float, float]]] = {"hollow": [], "points": [], "star": []}
        for number, _, state in trial_states(search):
            if not state["failed"]:
                kind: Kind = (
                    "star" if state["winner"] else "points" if state["allowed"] else "hollow"
                )
                trials[kind].append((search.trials[number].clean_quality or 0, state["objective"]))
        series = [
            Series("", styles[row][0], [x for x, _ in xy], [y for _, y in xy], kind)
            for kind, xy in trials.items()
            if xy
        ]
        if series and search.floor is not None:
            series.append(Series("", "#888888", [search.floor], [], "floor"))
        clean = f"clean/{group.clean.metric}"
        panels.append(Panel(clean, search.settings.objective, series, row.name))
    caption = "On the validation split."
    caption += " The star is the winner." if _has("star", panels) else ""
    caption += " The dotted line is the least clean score allowed." if _has("floor", panels) else ""
    caption += " Hollow trials could not win." if _has("hollow", panels) else ""
    return Chart("the search's trials", panels, caption, same_scale=True)


def _has(kind: Kind, panels: Iterable[Panel]) -> bool:
    return any(series.kind == kind for panel in panels for series in panel.series)
