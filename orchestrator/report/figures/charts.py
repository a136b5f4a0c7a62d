"""Which charts a group gets, and what is in them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from statistics import fmean, stdev
from typing import Any

import numpy as np

from orchestrator.common.keys import plain
from orchestrator.report.figures.drawing import Chart, Kind, Panel, Series
from orchestrator.report.tables.searches import searches_in, trial_states
from orchestrator.report.tables.sweeps import Point, Sweep, find_sweeps
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import rank
from orchestrator.results.statistics import Estimate, mean_of

LOG_RATIO, MAX_TICK, FEWEST_RANKED = 20, 18, 4
Styles = Mapping[GroupRow, tuple[str, int]]
"""Each row's colour, and its number among the rows of that colour."""
CURVES = {"loss": "training loss", "lora_product": "Σ‖A‖‖B‖"}
SMOOTH_POINTS, MAX_PANELS = 60, 12
GREY = "#777777"
# Okabe and Ito's palette without its yellow, then colours of Paul Tol's muted scheme.
PALETTE = (
    *("#000000", "#E69F00", "#56B4E9", "#009E73", "#0072B2", "#D55E00", "#CC79A7"),
    *("#332288", "#999933", "#882255", "#44AA99", "#888888"),
)


def sweep_charts(sweep: Sweep, styles: Styles) -> Iterator[tuple[str, Chart]]:
    if len(sweep.settings) == 2:
        yield f"sweep-{sweep.subject}-{'-'.join(sweep.settings)}", _heat_maps(sweep)
        return
    for axis, setting in enumerate(sweep.settings):
        panels = [_lines(sweep, axis, measure, styles) for measure in sweep.measures]
        lines = [series for panel in panels for series in panel.series]
        has_bands = any(len(line.x) > 1 and any(line.y_margin) for line in lines)
        caption = "Bands are one standard deviation over the seeds. " if has_bands else ""
        if any(line.kind == "level" for line in lines):
            caption += "The dashed horizontal line is the baseline."
        yield (
            f"sweep-{sweep.subject}-{setting}",
            Chart(f"{sweep.subject} by {setting}", panels, caption.strip()),
        )


def axis_of(values: Sequence[Any]) -> tuple[dict[str, float], bool]:
    """Each value's place, and whether the axis is logarithmic.

    Words and null have no place on a number line, and neither has 0 on a logarithmic one: such
    values are spaced evenly.
    """
    numbers = sorted({v for v in values if type(v) in (int, float)})
    others = list(dict.fromkeys(plain(v) for v in values if type(v) not in (int, float)))
    positive = [number for number in numbers if number > 0]
    is_wide = len(positive) > 1 and positive[-1] / positive[0] >= LOG_RATIO
    if others or (is_wide and positive != numbers):
        return {name: n for n, name in enumerate([*map(plain, numbers), *others])}, False
    return {plain(number): number for number in numbers}, is_wide


def _lines(sweep: Sweep, axis: int, measure: str, styles: Styles) -> Panel:
    places, is_log = axis_of([point.values[axis] for point in sweep.points])
    scale = sweep.measures[measure].scale
    lines: dict[str, list[Point]] = defaultdict(list)
    for point in sorted(sweep.points, key=lambda point: places[plain(point.values[axis])]):
        pairs = enumerate(zip(sweep.settings, point.values, strict=True))
        others = [f"{name}={plain(value)}" for n, (name, value) in pairs if n != axis]
        if point.numbers[measure]:
            lines[" ".join([point.line, *others])].append(point)

    series: list[Series] = []
    for label, points in lines.items():
        colour, seeds = styles[points[0].row][0], [point.numbers[measure] for point in points]
        series.append(
            Series(
                *(label, colour, [places[plain(point.values[axis])] for point in points]),
                *([scale * fmean(own) for own in seeds], "marked"),
                variant=sum(other.colour == colour for other in series),
                y_margin=[scale * stdev(own) if len(own) > 1 else 0 for own in seeds],
            )
        )
    if series and (baseline := sweep.baseline) and baseline.numbers[measure]:
        level = [scale * fmean(baseline.numbers[measure])]
        series.append(Series(baseline.line, styles[baseline.row][0], [], level, "level"))
    is_placed = all(name == plain(place) for name, place in places.items())
    ticks = {} if is_placed and len(places) > 7 else {p: _short(name) for name, p in places.items()}
    label = f"{measure}, %" if scale == 100 and "%" not in measure else measure
    return Panel(sweep.settings[axis], label, series, log_x=is_log, x_ticks=ticks)


def _heat_maps(sweep: Sweep) -> Chart:
    xs, ys = (list(axis_of([point.values[n] for point in sweep.points])[0]) for n in (0, 1))
    lines = list(dict.fromkeys(point.line for point in sweep.points))
    # An attack's or a perturbation's settings leave the clean score as it is.
    measures = list(sweep.measures)[1:2] if len(lines) > 1 else sweep.measures
    x_ticks, y_ticks = ({float(n): _short(name) for n, name in enumerate(own)} for own in (xs, ys))
    blank = Panel(sweep.settings[0], sweep.settings[1], x_ticks=x_ticks, y_ticks=y_ticks)
    panels = []
    for line in lines:
        for measure in measures:
            heat = [[math.nan] * len(xs) for _ in ys]
            for point in sweep.points:
                if point.line == line and (seeds := point.numbers[measure]):
                    x, y = map(plain, point.values)
                    heat[ys.index(y)][xs.index(x)] = sweep.measures[measure].scale * fmean(seeds)
            title = f"{line}: {measure}" if len(lines) > 1 else measure
            if not all(math.isnan(value) for row in heat for value in row):
                panels.append(replace(blank, title=title, heat=heat))
    has_seeds = any(len(seeds) > 1 for point in sweep.points for seeds in point.numbers.values())
    caption = "Means over the seeds." if has_seeds else ""
    return Chart(f"{sweep.subject} by {' and '.join(sweep.settings)}", panels, caption)


def _short(name: str) -> str:
    name = name.removesuffix(".0")
    return name if len(name) <= MAX_TICK else f"…{name[1 - MAX_TICK :]}"  # paths differ at the end


def training_charts(group: ComparisonGroup, styles: Styles) -> dict[str, Chart]:
    rows = [] if group.is_transfer else group.rows
    means = "Means over the seeds. " if any(len(row.cells) > 1 for row in rows) else ""
    charts = {
        "curves": _overview(rows, styles),
        "loss-per-epoch": _loss_per_epoch(group, rows, styles),
        "segment-loss": _segment_loss(rows, styles),
    }
    return {name: replace(chart, caption=means + chart.caption) for name, chart in charts.items()}


def _overview(rows: list[GroupRow], styles: Styles) -> Chart:
    panels = []
    wanted = [("step", *curve) for curve in CURVES.items()]
    for axis, name, label in [*wanted, ("epoch", "validation_loss", "validation loss")]:
        if series := [line for row in rows if (line := _curve(row, axis, name, styles))]:
            ticks = _epoch_ticks(series) if axis == "epoch" else {}
            panels.append(Panel(axis, label, series, x_ticks=ticks))
    return Chart("training", panels, "The training loss is each method's own.")


def _loss_per_epoch(group: ComparisonGroup, rows: list[GroupRow], styles: Styles) -> Chart:
    """As Figure 1 of the DSRM paper, with the validation split in place of the test split."""

    def losses(row: GroupRow) -> list[Series]:
        names = ("train_loss", "validation_loss", "validation_loss_std")
        train, validation, spread = (_curve(row, "epoch", name, styles) for name in names)
        if not (train and validation and spread):
            return []
        return [
            replace(train, label="", kind="line", variant=1),
            replace(validation, variant=0, y_margin=spread.y),
        ]

    measured = [row for row in rows if losses(row)]
    shown = [row for row in measured if not row.is_baseline] or measured
    key = [
        Series("training", GREY, [], [], variant=1),
        Series("validation", GREY, [], [], "marked"),
    ]
    panels = []
    for row in shown[:MAX_PANELS]:
        baseline = group.baseline_of(row)
        series = losses(baseline) if baseline and baseline is not row else []
        series += losses(row)
        panels.append(Panel("epoch", "loss", series + key, row.name, x_ticks=_epoch_ticks(series)))
    caption = (
        "The plain loss after each epoch, without dropout or any defence. A gap between training "
        "and validation is overfitting. Bands are one standard deviation over the validation "
        "examples."
    )
    if len(shown) > MAX_PANELS:
        caption += f" These are the first {MAX_PANELS} of {len(shown)} rows; MLflow has them all."
    return Chart("loss per epoch", panels, caption)


def _segment_loss(rows: list[GroupRow], styles: Styles) -> Chart:
    """As Figure 4 of the S²R² paper. It is not smoothed, since its volatility is the point."""
    lines = {row: _curve(row, "step", "segment_loss", styles, smooth=False) for row in rows}
    caption = "How far the segments of a target moved under the adversary's perturbation."
    for row in (row for row, line in lines.items() if line):
        timed = [cell.training for cell in row.cells if "segmentation_seconds" in cell.training]
        if timed:
            cutting = timed[0]["segmentation_seconds"]
            training = fmean(metrics["seconds"] for metrics in timed)
            caption += (
                f" For {row.name}, segmenting took {cutting:,.1f} s, once, and training "
                f"{training:,.1f} s a seed."
            )
    series = [line for line in lines.values() if line]
    return Chart("segment loss", [Panel("step", "segment loss", series)], caption)


def _curve(
    row: GroupRow, axis: str, name: str, styles: Styles, smooth: bool = True
) -> Series | None:
    """The mean over the row's seeds of a number that is recorded by `step` or by `epoch`."""
    runs = [getattr(scores.trained, f"{axis}s") for scores in row.cells if scores.trained]
    runs = [[record for record in run if name in record] for run in runs]
    if not (runs := [run for run in runs if len(run) > 1 and len(run) == len(runs[0])]):
        return None
    x = np.array([record[axis] for record in runs[0]])
    y = np.mean([[record[name] for record in run] for run in runs], axis=0)
    parts = np.array_split(np.arange(len(x)), min(len(x), SMOOTH_POINTS) if smooth else len(x))
    xs, ys = ([float(values[part].mean()) for part in parts] for values in (x, y))
    colour, variant = styles[row]
    return Series(row.name, colour, xs, ys, "marked" if axis == "epoch" else "line", variant)


def _epoch_ticks(series: list[Series]) -> dict[float, str]:
    last = int(max(line.x[-1] for line in series))
    return {float(n): str(n) for n in range(1, last + 1)} if last < 12 else {}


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
        ("leaderboard", _leaderboard(group, styles)),
        ("trade-off", _trade_off(group, styles)),
        *_plots(group, styles).items(),
        *training_charts(group, styles).items(),
        ("search", _trials(group, styles)),
        *(named for sweep in find_sweeps(group) for named in sweep_charts(sweep, styles)),
    ]
    for name, chart in charts:
        if any(panel.series or panel.heat for panel in chart.panels):
            yield name, replace(chart, title=f"{group.title}: {chart.title}")


def _with_interval(estimate: Estimate) -> tuple[list[float], list[list[float]]]:
    """A point and its margins, in per cent. A limit or undecided examples make them unequal."""
    value, (low, high) = estimate.value, estimate.interval
    return [100 * value], [[100 * max(value - low, 0)], [100 * max(high - value, 0)]]


def _leaderboard(group: ComparisonGroup, styles: Styles) -> Chart:
    """The verdict's column, best first, beside each row's difference from the baseline."""
    ranking, scores, gains = rank(group, group.headline), list[Series](), list[Series]()
    rows = [*ranking.ranked, *sorted(ranking.excluded, key=lambda r: -ranking.samples[r].mean)]
    if len(rows) < FEWEST_RANKED or not (ranking.is_comparable and ranking.has_baseline):
        return Chart("", [])
    places = {row: float(len(rows) - n) for n, row in enumerate(rows)}

    def point(row: GroupRow, estimate: Estimate) -> Series:
        kind: Kind = "hollow" if row in ranking.excluded else "points"
        x, margin = _with_interval(estimate)
        return Series("", styles[row][0], x, [places[row]], kind, 0, [0], margin)

    for row in rows:
        scores.append(point(row, mean_of(ranking.samples[row])))
        if (versus := ranking.differences.get(row)) and not versus.voided_by:
            gains.append(point(row, versus.estimate))
    names = {y: row.name + " *" * (row in ranking.bold) for row, y in places.items()}
    label = f"{group.headline.label} {group.clean.style.label}, %"
    zero = Series("", GREY, [0], [], "floor")
    panels = [
        Panel(label, "", scores, y_ticks=names),
        Panel("gain over the baseline, points", "", [*gains, zero], y_ticks=names),
    ]
    caption = "Bars are 95% intervals, not corrected for the number of comparisons."
    caption += " A star marks a row that is significantly better." if ranking.bold else ""
    caption += " Hollow points are not ranked." if ranking.excluded else ""
    return Chart("leaderboard", panels, caption, same_rows=True)


def _trade_off(group: ComparisonGroup, styles: Styles) -> Chart:
    columns, series = (group.clean, group.headline), []
    for row in group.rows if columns[0] != columns[1] else ():
        samples = [sample for column in columns if (sample := group.sample(row, column))]
        if len(samples) == 2:
            (x, dx), (y, dy) = (_with_interval(mean_of(sample)) for sample in samples)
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
