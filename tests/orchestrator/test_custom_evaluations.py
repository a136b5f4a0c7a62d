"""A user's evaluation in one file, and what planning makes of defences and searches."""

import csv
import itertools
import math
import random
import shutil

import pytest

import orchestrator
from evaluators import Evaluation, Example, Metric, Victim
from evaluators.evaluation import measured
from evaluators.testing import EvaluationContract, ToyClassifier
from examples.word_removal import WordRemoval
from orchestrator import InputError
from orchestrator.report.runs import child_runs
from orchestrator.report.scoring import StudyResults
from orchestrator.running import prepare
from search_spaces import Range
from search_spaces.tuner import _rounded, reachable_points
from tests.helpers import ROOT, toy_grid
from tests.orchestrator.filling import printed

EXAMPLE = str(ROOT / "examples/word_removal.py")
PLUGIN = """from evaluators import Evaluation, Metric
class Mine(Evaluation):
    name, needs, metrics = "mine", {needs!r}, {metrics}
    def measure(self, victim, example): ...
"""


class TestWordRemoval(EvaluationContract):
    evaluation = WordRemoval()


def test_the_examples_values_by_hand():
    def probability(total):
        return 1 / (1 + math.exp(0.05 - total))

    record = measured(WordRemoval(), Victim(ToyClassifier()), Example("a", "good but slow", 1))
    drop = probability(2 - 0.9) - probability(-0.9)
    assert record["values"] == pytest.approx({"accuracy": 0, "largest_drop": drop})


def test_the_contract_catches_unseeded_randomness():
    class Dice(WordRemoval):
        def measure(self, victim, example):
            return {"accuracy": 1, "largest_drop": random.random()}

    contract = EvaluationContract()
    contract.evaluation = Dice()
    with pytest.raises(AssertionError):
        contract.test_an_example_gets_the_same_values_in_any_order_and_random_state()


@pytest.mark.parametrize(
    ("values", "message"), [({"x": math.nan}, "finite"), ({"y": 1}, r"\['x'\]"), (1, r"\['x'\]")]
)
def test_values_that_are_not_the_declared_numbers_are_refused(values, message):
    class Wrong(Evaluation):
        name, metrics = "wrong", {"x": Metric("x")}

        def measure(self, victim, example):
            return values

    with pytest.raises(ValueError, match=message):
        measured(Wrong(), Victim(ToyClassifier()), Example("a", "good", 1))


@pytest.mark.slow
def test_it_gets_a_column_in_every_table_and_in_mlflow(tmp_path):
    from mlflow import MlflowClient

    custom = {"custom": [{"name": "word_removal", "words": [1, 9]}]}
    grid = toy_grid(tmp_path, plugins=[EXAMPLE], evaluation=custom)
    results = orchestrator.run(grid, tmp_path / "out", ray=False, quiet=True)
    frame = results.to_pandas().query("evaluation == 'word_removal' and metric == 'largest_drop'")
    one, nine = frame.value
    assert 0 <= one < nine <= 1

    label = "word_removal words=9 largest drop"
    assert label in printed(results)
    assert f"{nine:.3f}" in printed(results)
    for name in ("tables.md", "tables.tex", "report.html"):
        assert label in (results.out / name).read_text().replace("\\_", "_")
    assert any(label in path.read_text() for path in (results.out / "tables").glob("*.csv"))
    with (results.out / "statistics.csv").open() as file:
        means = {(r["evaluation"], r["metric"]): r["mean"] for r in csv.DictReader(file)}
    assert float(means["word_removal words=9", "largest_drop"]) == pytest.approx(nine)
    assert list((results.out / "figures").glob("*sweep-word_removal-words.png"))

    client = MlflowClient(f"sqlite:///{results.out}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name(results.name).experiment_id])
    logged = {name: value for run in runs for name, value in run.data.metrics.items()}
    assert logged["word_removal words-9/largest_drop"] == nine
    assert logged.items() >= child_runs(results)[0].results.items()


def test_a_search_can_aim_at_it(tmp_path):
    search = {"trials": 2, "objective": "word_removal/largest_drop"}
    evaluation = {"custom": ["word_removal"]}
    grid = toy_grid(tmp_path, plugins=[EXAMPLE], evaluation=evaluation, search=search)
    assert prepare(grid, tmp_path / "out").searches[0].direction == "minimize"


@pytest.mark.parametrize(
    ("needs", "metrics", "message"),
    [
        ("scores", "{}", "must declare its `metrics`"),
        ("scores", "{'x': Metric('x', 'up')}", "`better` is 'higher', 'lower' or None"),
        ("gradients", "{'x': Metric('x')}", "needs gradients, and this model gives only scores"),
    ],
)
def test_what_cannot_be_measured_is_refused_at_planning(tmp_path, needs, metrics, message):
    (tmp_path / "mine.py").write_text(PLUGIN.format(needs=needs, metrics=metrics))
    plugins = [str(tmp_path / "mine.py"), str(ROOT / "examples/spell_corrector.py")]
    methods = [{"name": "finetune", "defence": "spell_corrector"}]
    grid = toy_grid(tmp_path, plugins=plugins, methods=methods, evaluation={"custom": ["mine"]})
    with pytest.raises(InputError, match=message):
        orchestrator.plan(grid, tmp_path / "out")


def test_a_defended_row_gets_no_certificate_and_a_note_says_why(tmp_path):
    grid = toy_grid(
        tmp_path,
        plugins=[shutil.copy(ROOT / "examples/spell_corrector.py", tmp_path)],
        methods=["finetune", {"name": "finetune", "as": "spelt", "defence": "spell_corrector"}],
        evaluation={"bounds": ["certificate"]},
    )
    study = prepare(grid, tmp_path / "out")
    names = [{job.evaluation.name for job in cell.jobs(cell.untrained)} for cell in study.cells]
    assert names == [{"clean", "certificate"}, {"clean"}]
    assert "There is no certificate for a row with an inference defence" in printed(
        StudyResults(study)
    )


@pytest.mark.parametrize(("low", "high"), [(1e-5, 1e-3), (0.1, 0.101), (0, 1), (-3, 0.5)])
def test_no_search_can_reach_more_points_than_are_counted(low, high):
    span = Range(low=low, high=high)
    reached = {_rounded(span, span.at(n / 20_000)) for n in range(20_000)}
    assert 50 < len(reached) <= reachable_points({"x": span}, 20, "tpe")


def test_delta_is_shared_among_the_trials_only_if_they_were_fixed_beforehand(tmp_path):
    rates = {"learning_rate": {"low": 1e-5, "high": 1e-3, "log": True}}
    priors = []
    for sampler, trials in itertools.product(("random", "tpe"), (8, 9)):
        search = {"trials": trials, "sampler": sampler, "objective": "clean/accuracy"}
        grid = toy_grid(tmp_path, evaluation={"bounds": ["certificate"]}, search=search)
        grid["training"] |= rates
        (cell,) = prepare(grid, tmp_path / "out").cells
        priors += [e.priors for e in cell.evaluations if e.name == "certificate"]
    assert priors == [8, 9, 8, 3002]
