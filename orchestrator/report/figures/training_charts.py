"""What happened during training: the losses by step and by epoch."""

from dataclasses import replace
from statistics import fmean

import numpy as np

from orchestrator.report.figures.drawing import Chart, Panel, Series
from orchestrator.report.figures.sweep_charts import Styles
from orchestrator.results.groups import ComparisonGroup, GroupRow

CURVES = {"loss": "training loss", "lora_product": "Σ‖A‖‖B‖"}
SMOOTH_POINTS, MAX_PANELS = 60, 12
GREY = "#777777"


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
        series += [replace(line, label="") for line in losses(row)]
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
