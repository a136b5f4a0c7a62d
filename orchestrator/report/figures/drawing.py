"""Charts as plain data, and drawing them with matplotlib as PDF and PNG."""

import io
import json
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from orchestrator.common.errors import first_line
from orchestrator.common.escaping import printable
from orchestrator.common.files import write_local
from orchestrator.common.keys import key_of

DRAWING_VERSION = 3
INDEX_FILE = ".drawn.json"
PANEL_INCHES, PANELS_PER_ROW, DPI = (3.7, 2.9), 3, 140
CHARACTERS_PER_INCH, LINE_INCHES, NARROWEST = 11, 0.19, 4.5
MAX_LEGEND, LEGEND_CHARACTERS, MAX_LINES, FLOOR_MARGIN = 24, 36, 3, 0.01
DASHES = ("-", "--", "-.", ":", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)))
STYLE = {
    "text.parse_math": False,  # a name with two dollar signs is no formula
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}
Kind = Literal["line", "marked", "points", "hollow", "star", "level", "floor"]


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    x: Sequence[float]
    y: Sequence[float]
    kind: Kind = "line"
    variant: int = 0
    """Tells apart the series that share a colour."""
    y_margin: Sequence[Any] = ()
    x_margin: Sequence[Any] = ()
    """One distance for each point. Unjoined points may have two such lists: below and above."""


@dataclass(frozen=True)
class Panel:
    x_label: str
    y_label: str
    series: Sequence[Series] = ()
    title: str = ""
    log_x: bool = False
    x_ticks: dict[float, str] = field(default_factory=dict)
    y_ticks: dict[float, str] = field(default_factory=dict)
    heat: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Chart:
    title: str
    panels: Sequence[Panel]
    caption: str = ""
    same_scale: bool = False
    """For panels that show the same quantities, and are meant to be compared."""
    same_rows: bool = False
    """For panels side by side, with a row for each of their `y_ticks`."""


def write_charts(folder: Path, charts: dict[str, Chart]) -> dict[str, str]:
    """By file name. Only those that changed are drawn, and only ours are ever removed.

    Returns the cause for each chart that could not be drawn; the others are written all the same.
    """
    try:
        drawn = dict(json.loads((folder / INDEX_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        drawn = {}
    digests, failures = {}, {}
    for stem, chart in charts.items():
        # Through JSON, so that a chart which was read back from it counts as the same.
        content = json.dumps([DRAWING_VERSION, asdict(chart)], default=float)
        digests[stem] = key_of(chart=json.loads(content, parse_constant=str))
        paths = {kind: folder / f"{stem}.{kind}" for kind in ("png", "pdf")}
        if drawn.get(stem) != digests[stem] or not all(path.exists() for path in paths.values()):
            try:
                for kind, image in draw(chart).items():
                    write_local(paths[kind], image)
            except Exception as error:
                failures[stem] = f"{type(error).__name__}: {first_line(error)}"
                del digests[stem]
    for stem in drawn.keys() - digests.keys():
        for kind in ("png", "pdf"):
            (folder / f"{Path(stem).name}.{kind}").unlink(missing_ok=True)
    write_local(folder / INDEX_FILE, json.dumps(digests, indent=1) + "\n")
    return failures


def draw(chart: Chart) -> dict[str, bytes]:
    import matplotlib

    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figure = figure_of(chart)
        files = {}
        for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=kind, metadata=metadata)
            files[kind] = buffer.getvalue()
            figure.set_layout_engine(None)  # it takes most of the time, and once is enough
    return files


def figure_of(chart: Chart) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    columns = min(len(chart.panels), PANELS_PER_ROW)
    rows = -(-len(chart.panels) // columns)
    figure, handles = Figure(layout="constrained", dpi=DPI), dict[str, Any]()
    for number, panel in enumerate(chart.panels, 1):
        first = figure.axes[0] if chart.same_rows and figure.axes else None
        axes = figure.add_subplot(rows, columns, number, sharey=first)
        handles |= _draw_panel(axes, panel)
        if chart.same_rows:
            axes.tick_params(labelleft=not first, left=False)
            axes.grid(axis="y", alpha=0.2)
    if chart.same_scale:
        _match_scales(figure.axes)
    if (more := len(handles) - MAX_LEGEND) > 0:
        handles = dict(list(handles.items())[:MAX_LEGEND])
        handles[f"and {more} more"] = Line2D([], [], linestyle="")
    labels = [_wrapped(label, LEGEND_CHARACTERS) for label in handles]
    width = max(NARROWEST, columns * PANEL_INCHES[0])
    # The legend lies below the first panel, where a narrow window shows it too.
    longest = max(map(len, "\n".join(labels).splitlines()), default=0)
    across = max(1, int(NARROWEST / (0.7 + 0.07 * longest)))
    lines = -(-len(labels) // across) * max((n.count("\n") + 1 for n in labels), default=0)
    title = _wrapped(chart.title, CHARACTERS_PER_INCH * width)
    lines += title.count("\n")
    height = rows * PANEL_INCHES[1]
    if chart.same_rows:
        names = chart.panels[0].y_ticks.values()
        height = LINE_INCHES * (len(names) + 3)
        width += max(map(len, names)) / CHARACTERS_PER_INCH / 2
    figure.set_size_inches(width, height + 0.4 + LINE_INCHES * lines)
    if labels:
        figure.legend(list(handles.values()), labels, loc="outside lower left", ncols=across)
    figure.suptitle(title, fontsize=10)
    return figure


def _match_scales(panels: Sequence[Any]) -> None:
    xs = [end for axes in panels for end in axes.get_xlim()]
    ys = [end for axes in panels for end in axes.get_ylim()]
    for axes in panels:
        axes.set(xlim=(min(xs), max(xs)), ylim=(min(ys), max(ys)))


def _wrapped(text: str, characters: float) -> str:
    """Not matplotlib's `wrap`, which reads text between dollar signs as a formula regardless."""
    lines = textwrap.wrap(printable(text), int(characters))
    if len(lines) > MAX_LINES:  # names that are alike differ at the end
        lines = [*lines[: MAX_LINES - 1], f"…{lines[-1]}"]
    return "\n".join(lines)


def _possible_range(
    limits: tuple[float, float], values: Sequence[float], label: str
) -> tuple[float, float]:
    """Margins and intervals must not take an axis below 0, or one in per cent above 100."""
    low, high = limits
    if values and min(values) >= 0:
        low = max(low, 0)
        high = min(high, 100) if label.endswith("%") and max(values) <= 100 else high
    return low, high


def _draw_panel(axes: Any, panel: Panel) -> dict[str, Any]:
    handles = {own.label: _draw_series(axes, own) for own in panel.series}
    if panel.heat:
        image = axes.imshow(panel.heat, cmap="viridis", origin="lower", aspect="auto")
        for y, row in enumerate(panel.heat):
            for x, value in enumerate(row):
                colour = "black" if image.norm(value) > 0.55 else "white"
                text = f"{value:.3g}" if value == value else ""
                axes.text(x, y, text, ha="center", va="center", color=colour, fontsize=8)
    if panel.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.minorticks_off()
        low, high = axes.get_xlim()
        axes.xaxis.get_major_locator().set_params(subs=(1, 2, 5) if high < 300 * low else (1,))
    for axis, ticks in ((axes.xaxis, panel.x_ticks), (axes.yaxis, panel.y_ticks)):
        if ticks:
            axis.set_ticks(list(ticks), [printable(label) for label in ticks.values()])
    width, height = (CHARACTERS_PER_INCH * inches for inches in PANEL_INCHES)
    if len(panel.x_ticks) * max(map(len, panel.x_ticks.values()), default=0) > width * 0.8:
        axes.tick_params("x", labelrotation=40)
        for tick in axes.get_xticklabels():
            tick.set(horizontalalignment="right", rotation_mode="anchor")
    if not (panel.log_x or panel.x_ticks):
        xs = [x for series in panel.series for x in series.x]
        axes.set_xlim(_possible_range(axes.get_xlim(), xs, panel.x_label))
    ys = [y for series in panel.series for y in series.y]
    axes.set_ylim(_possible_range(axes.get_ylim(), ys, panel.y_label))
    axes.set_xlabel(_wrapped(panel.x_label, width * 0.8))
    axes.set_ylabel(_wrapped(panel.y_label, height * 0.8))
    axes.set_title(_wrapped(panel.title, width * 0.8), fontsize=9)
    return {label: handle for label, handle in handles.items() if label}


def _draw_series(axes: Any, series: Series) -> Any:
    colour, marker = series.colour, "osD^vP<X>"[series.variant % 9]
    dashes = DASHES[series.variant % len(DASHES)]
    # Unclipped, so that a mark at 0% or 100% is whole.
    plot = partial(axes.plot, series.x, series.y, clip_on=False, in_layout=False)
    if series.kind == "level":
        return axes.axhline(series.y[0], color=colour, linestyle="--", linewidth=1)
    if series.kind == "floor":
        axes.update_datalim([(series.x[0] - FLOOR_MARGIN, 0)], updatey=False)
        return axes.axvline(series.x[0], color=colour, linestyle=":", linewidth=1)
    if series.kind in ("line", "marked"):
        if series.y_margin:
            edges = (
                [y + s * m for y, m in zip(series.y, series.y_margin, strict=True)] for s in (-1, 1)
            )
            axes.fill_between(series.x, *edges, color=colour, alpha=0.18, linewidth=0)
        dots = {"marker": marker, "markersize": 4} if series.kind == "marked" else {}
        return plot(color=colour, linestyle=dashes, linewidth=1.4, **dots)[0]
    if series.y_margin:
        margins = {"xerr": series.x_margin, "yerr": series.y_margin}
        axes.errorbar(series.x, series.y, **margins, fmt="none", ecolor=colour, alpha=0.35)
    style = {"marker": "*", "markersize": 14} if series.kind == "star" else {"marker": marker}
    face = "none" if series.kind == "hollow" else colour
    return plot(linestyle="", color=colour, markerfacecolor=face, **style)[0]
