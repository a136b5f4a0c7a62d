"""A sweep as lines with bands over the seeds, or for two settings as heat maps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

from orchestrator.evaluations.evaluation import plain
from orchestrator.report.figures.drawing import Chart, Panel, Series
from orchestrator.report.tables.sweeps import Point, Sweep
from orchestrator.results.groups import GroupRow

LOG_RATIO, MAX_TICK = 20, 18
Styles = Mapping[GroupRow, tuple[str, int]]
"""Each row's colour, and its number among the rows of that colour."""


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
