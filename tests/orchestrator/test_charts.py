import tempfile
from pathlib import Path

import matplotlib
import pytest

from orchestrator.report.figures.charts import charts_of, method_colours
from orchestrator.report.figures.drawing import STYLE, Chart, Panel, Series, figure_of
from orchestrator.report.scoring import StudyResults
from orchestrator.running import prepare
from orchestrator.store.store import TrainedCell
from tests.helpers import toy_grid, toy_summaries_grid
from tests.orchestrator.filling import fill, surviving


def charts_in(study):
    (group,) = StudyResults(study).groups
    return dict(charts_of(group, method_colours([group])))


def commit(study, cell, epochs, steps):
    with tempfile.TemporaryDirectory() as empty:
        trained = TrainedCell({"epoch-1": cell.key}, 3, 0.5, epochs, steps, {}, [], {})
        study.store.commit_cell(cell.key, Path(empty), trained)


def test_no_axis_goes_where_no_value_can():
    extremes = Series("a", "black", [2, 99], [1, 98], "points", 0, [9, 9], [9, 9])
    signed = Series("b", "black", [1, 2], [-3, 1], y_margin=[1, 1])
    panels = [Panel("clean, %", "robust, %", [extremes]), Panel("x", "drop, %", [signed])]
    bounded, free = figure_of(Chart("", panels)).axes
    assert (bounded.get_xlim(), bounded.get_ylim()) == ((0, 100), (0, 100))
    assert free.get_ylim()[0] < -4


def test_long_labels_stay_within_the_figure_and_distinct():
    long = "deepwordbug max_words_changed=0.1 query_budget=200 max_edit_distance="
    series = [Series(f"{long}{n}", "black", [0, 1], [n, n]) for n in range(26)]
    ticks = {n / 7: f"a_long_value_{n}" for n in range(8)}
    for count in (2, 26):
        with matplotlib.rc_context(STYLE):
            figure = figure_of(
                Chart(long * 2, [Panel(long, long, series[:count], long, x_ticks=ticks)])
            )
            figure.draw_without_rendering()
            (axes,), (legend,) = figure.axes, figure.legends
            parts = [axes.title, axes.xaxis.label, axes.yaxis.label, legend, *figure.texts]
            boxes = [part.get_window_extent() for part in parts]
        assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
        assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
        labels = [text.get_text() for text in legend.texts]
        assert len(set(labels)) == min(count, 25)
    assert labels[-1] == "and 2 more"


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_a_caption_speaks_only_of_what_is_drawn(tmp_path, seeds):
    methods, evaluation = (
        [{"name": "pgd", "steps": [1, 2]}],
        {"attacks": ["deepwordbug"], "examples": 4},
    )
    study = prepare(
        toy_grid(tmp_path, methods=methods, seeds=seeds, evaluation=evaluation), tmp_path / "out"
    )
    for cell in study.cells:
        fill(study, cell, surviving(1 + cell.cell.seed, 4))
    charts = charts_in(study)
    assert ("Bands" in charts["sweep-pgd-steps"].caption) == (len(seeds) > 1)
    assert ("seeds" in charts["curves"].caption) == (len(seeds) > 1)
    assert "baseline" not in charts["sweep-pgd-steps"].caption
    assert "Hollow" not in charts["trade-off"].caption
    assert "leaderboard" not in charts


def test_the_leaderboard_lists_the_best_first_with_its_gain(tmp_path):
    survivors = {"finetune": 2, "pgd": 1, "freelb": 4, "smart": 3}
    evaluation = {"attacks": ["deepwordbug"], "examples": 4}
    grid = toy_grid(tmp_path, methods=[*survivors], seeds=[0, 1], evaluation=evaluation)
    study = prepare(grid, tmp_path / "out")
    for cell in study.cells:
        fill(study, cell, surviving(survivors[cell.cell.method.name], 4))
    chart = charts_in(study)["leaderboard"]
    scores, gains = (
        [(panel.y_ticks[own.y[0]].rstrip(" *"), *own.x) for own in panel.series if own.y]
        for panel in chart.panels
    )
    assert scores == [("freelb", 100), ("smart", 75), ("finetune", 50), ("pgd", 25)]
    assert gains == [("freelb", 50), ("smart", 25), ("pgd", -25)]
    left, right = figure_of(chart).axes
    assert left.get_ylim() == right.get_ylim()
    # At 100% an interval has no upper half, and four examples leave a long lower one.
    (below,), (above,) = chart.panels[0].series[0].x_margin
    assert below >= 100 * 3.7 / 4
    assert above == 0
    (bar,) = left.collections[0].get_segments()
    assert bar[:, 0].tolist() == pytest.approx([100 - below, 100])


def test_the_loss_per_epoch_has_its_spread_over_the_examples(tmp_path):
    study = prepare(
        toy_grid(tmp_path, methods=["finetune", "dsrm"], seeds=[0, 1]), tmp_path / "out"
    )
    for number, cell in enumerate(study.cells):
        losses = {"train_loss": number, "validation_loss": 10 + number}
        commit(
            study,
            cell,
            [losses | {"epoch": n, "validation_loss_std": n * number} for n in (1, 2)],
            [],
        )
    (panel,) = charts_in(study)["loss-per-epoch"].panels
    assert panel.title == "dsrm"
    assert [(line.y, line.y_margin) for line in panel.series if line.y] == [
        *(([0.5, 0.5], ()), ([10.5, 10.5], [0.5, 1])),
        *(([2.5, 2.5], ()), ([12.5, 12.5], [2.5, 5])),
    ]


def test_the_segment_loss_is_drawn_unsmoothed_for_the_rows_that_have_it(tmp_path):
    study = prepare(toy_summaries_grid(tmp_path, methods=["finetune", "s2r2"]), tmp_path / "out")
    commit(study, study.cells[0], [], [{"step": n, "loss": 1} for n in range(100)])
    commit(study, study.cells[1], [], [{"step": n, "segment_loss": n % 2} for n in range(100)])
    (line,) = charts_in(study)["segment-loss"].panels[0].series
    assert (line.label, line.y) == ("s2r2", [0, 1] * 50)


@pytest.mark.parametrize("same_scale", [False, True])
def test_panels_share_their_limits_only_when_asked(same_scale):
    panels = [Panel("x", "y", [Series("", "black", [n, n + 1], [n, n + 1])]) for n in (1, 5)]
    first, second = figure_of(Chart("", panels, same_scale=same_scale)).axes
    assert (first.viewLim.bounds == second.viewLim.bounds) == same_scale
    assert first.viewLim.contains(1, 1)
    assert second.viewLim.contains(6, 6)
