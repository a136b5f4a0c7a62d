"""Smoothed models through a whole study."""

import pytest

from orchestrator.report.figures.charts import charts_of, method_colours
from tests.helpers import ROOT, toy_grid, write_jsonl
from tests.orchestrator.computing import compute, values
from trainers.testing.toys import LABELS

pytestmark = pytest.mark.slow


def grid(folder, **certified):
    """Each text is its class's name eight times, so one word of it decides."""
    rows = (
        {"text": " ".join([LABELS[n % 3]] * 8 + [f"w{n}"]), "label": LABELS[n % 3]}
        for n in range(90)
    )
    vote = {"name": "cert_ed", "rate": 0.7, "votes": 25}
    return toy_grid(
        folder,
        datasets=[str(write_jsonl(folder / "repeats.jsonl", rows))],
        plugins=[str(ROOT / "examples/spell_corrector.py")],
        methods=[
            "finetune",
            vote,
            {"name": "ranmask", "rate": 0.75, "votes": 25},
            vote | {"as": "wrapped", "defence": "spell_corrector"},
        ],
        evaluation={"certified": {"draws": 300} | certified},
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("certified")


@pytest.fixture(scope="module")
def results(folder):
    return compute(grid(folder), folder / "out")


def test_only_an_outermost_vote_is_certified(results):
    assert results.summary["failures"] == []
    assert set(values(results, "clean")) == {"finetune", "cert_ed", "ranmask", "wrapped"}
    assert set(values(results, "certified", "accuracy_at_1")) == {"cert_ed", "ranmask"}


@pytest.mark.parametrize(("method", "largest"), [("cert_ed", 1), ("ranmask", 2)])
def test_the_radii_are_those_of_a_nearly_unanimous_vote(results, method, largest):
    """0.7² < ½. And with 2 of 9 words kept, Δ(2) = 15/36 and Δ(3) = 21/36."""
    curve = [values(results, "certified", f"accuracy_at_{r}")[method] for r in range(6)]
    assert curve[: largest + 1] == [1] * (largest + 1)
    assert not any(curve[largest + 1 :])


def test_another_max_radius_computes_nothing(results, folder):
    def records():
        return {path: path.stat().st_mtime_ns for path in (folder / "out/store").rglob("*.jsonl*")}

    before = records()
    again = compute(grid(folder, max_radius=7), folder / "out")
    assert values(again, "certified", "accuracy_at_7") == {"cert_ed": 0, "ranmask": 0}
    assert records() == before != {}


def test_the_figure_has_a_line_for_each_smoothed_row(results):
    (group,) = results.groups
    (panel,) = dict(charts_of(group, method_colours([group])))["certified"].panels
    assert {s.label: list(s.y)[:4] for s in panel.series} == {
        "cert_ed": [100, 100, 0, 0],
        "ranmask": [100, 100, 100, 0],
    }
