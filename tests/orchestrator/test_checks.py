"""A grid's checks, on functions whose answers are known."""

import json

import pytest

from orchestrator import InputError
from orchestrator.running import prepare
from tests.end_to_end.processes import command_here
from tests.helpers import write_grid, write_jsonl
from tests.orchestrator.computing import compute

MODELS = """
def wrong_on(count):
    return lambda texts: [(int(text) + (int(text) < count)) % 2 for text in texts]

march, april, may, june = map(wrong_on, (10, 37, 11, 0))
"""
NO_WORSE = {"metric": "clean/accuracy", "no_worse_than": "march", "margin": 0.05}


@pytest.fixture
def grid(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    write_jsonl(tmp_path / "data.jsonl", ({"text": str(n), "label": n % 2} for n in range(100)))

    def of(*checks, months=("march", "april", "may", "june")):
        content = {
            "models": [{"function": f"models.py:{m}", "labels": [0, 1], "as": m} for m in months],
            "datasets": [{"path": "data.jsonl", "test_share": 1}],
            "methods": ["none"],
            "checks": list(checks),
        }
        return write_grid(tmp_path / "grid.yaml", content)

    return of


def outcomes(results):
    return [(check["model"], check["passed"]) for check in results.checks]


def test_a_comparison_passes_only_if_its_interval_excludes_a_loss_beyond_the_margin(grid, tmp_path):
    strict = compute(grid(NO_WORSE | {"margin": None}), tmp_path / "out")
    assert [check["reasons"] for check in strict.checks] == [["worse"], ["too_little_data"], []]
    results = compute(grid(NO_WORSE), tmp_path / "out")
    assert outcomes(results) == [("april", False), ("may", True), ("june", True)]
    april = results.summary["checks"][0]
    assert (april["value"], april["reference"]) == pytest.approx((0.63, 0.9))
    # 27 differences of −1 among 100 have a standard error of 0.0446, and t(99) is 1.984.
    assert (april["low"], april["high"]) == pytest.approx((-0.3585, -0.1815), abs=1e-3)
    assert (results.ok, results.passed) == (True, False)


def test_limits_include_their_ends_and_where_narrows_them(grid, tmp_path):
    floor = {"metric": "clean/accuracy", "at_least": 0.9}
    ceiling = {"metric": "clean/accuracy", "at_most": 0.63, "where": {"model": ["april", "may"]}}
    assert outcomes(compute(grid(floor, ceiling), tmp_path / "out")) == [
        *(("march", True), ("april", False), ("may", False), ("june", True)),
        *(("april", True), ("may", False)),
    ]


def test_a_missing_result_never_passes(grid, tmp_path):
    broken = "may = lambda texts: [0] * len(texts) if len(texts) <= 3 else 1 / 0"
    (tmp_path / "models.py").write_text(MODELS + broken)
    checks = NO_WORSE | {"at_least": 0.0}
    results = compute(grid(checks, months=["march", "may"]), tmp_path / "out")
    assert outcomes(results) == [("march", True), ("may", False), ("may", False)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("month", "status", "word"), [("april", 3, "FAILED"), ("may", 0, "passed")]
)
def test_the_exit_status(grid, tmp_path, month, status, word):
    grid(NO_WORSE, months=["march", month])
    ended = command_here("run", "grid.yaml", "--no-ray", "--out", "out", cwd=tmp_path)
    assert (ended.returncode, word in ended.stdout) == (status, True)
    (check,) = json.loads((tmp_path / "out/summary.json").read_text())["checks"]
    assert check["passed"] is not bool(status)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"metric": "clean/acuracy", "at_least": 0.5}, "Did you mean 'clean/accuracy'"),
        ({"metric": "clean/auc", "at_least": 0.5}, "Choose from: clean/accuracy, "),
        ({"metric": "clean/accuracy", "at_least": 0.5, "margin": 0.1}, "has no effect"),
        ({"metric": "clean/accuracy"}, "give `at_least`"),
        (NO_WORSE | {"no_worse_than": "marc"}, "Did you mean 'march'"),
        (NO_WORSE | {"metric": "clean/macro_f1"}, "a score for each example"),
        (NO_WORSE | {"where": {"model": "march"}}, "no cell to compare"),
        (NO_WORSE | {"where": {"model": "july"}}, "the grid has no model 'july'"),
    ],
)
def test_a_check_that_nothing_could_settle_is_refused(grid, tmp_path, check, message):
    with pytest.raises(InputError, match=message):
        prepare(grid(check), tmp_path / "out")
