"""Testing one model with no grid file, from the command and from a notebook."""

import pandas
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import orchestrator
from orchestrator import InputError
from orchestrator.cli.starter import write_starter
from orchestrator.running import prepare
from tests.end_to_end.processes import command_here
from tests.helpers import toy_grid, write_toy_data
from tests.orchestrator.computing import copy_of_trained_toy
from trainers import Classifier
from trainers.testing.toys import LABELS, toy_examples

ROWS = [(example.text, LABELS[example.label]) for example in toy_examples(12)]


@pytest.mark.slow
def test_the_command_scores_a_whole_file_and_leaves_a_grid_to_go_on_from(tmp_path):
    copy_of_trained_toy(tmp_path / "model")
    write_toy_data(tmp_path / "colours.jsonl", 12)
    ended = command_here("attack", "./model", "colours.jsonl", "--examples", "6", cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert all(word in ended.stdout for word in ("audited", "any_typo", "texts that fooled it"))
    assert ended.stdout.count(", %") == 1
    out = tmp_path / "runs/attack"
    plan = orchestrator.plan(out / "grid.yaml", out)
    assert (plan["cells"][0]["status"], plan["datasets"]["colours"]["rows"]["test"]) == ("done", 12)


def test_a_model_in_memory_gives_a_table_and_is_left_trainable(tmp_path):
    loaded = Classifier.load(copy_of_trained_toy(tmp_path / "model"), max_length=32)
    model = loaded.model.train().requires_grad_()
    table = orchestrator.attack(model, ROWS, tokenizer=loaded.tokenizer, examples=6, quiet=True)
    assert table.loc["clean", ["accuracy", "examples"]].tolist() == [1, 12]
    assert table.loc["audited", "accuracy"] <= table.loc["any_typo", "accuracy"] < 1
    assert len(table.attrs["broken"]) == round(6 * (1 - table.loc["audited", "accuracy"]))
    assert model.training
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_scikit_learn_pipeline_on_a_data_frame():
    frame = pandas.DataFrame(ROWS, columns=["review", "label"])
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(frame.review, frame.label)
    table = orchestrator.attack(
        model, frame, examples=12, quiet=True, changes=["evaluation.attacks=[deepwordbug]"]
    )
    assert table.loc["clean", "accuracy"] == model.score(frame.review, frame.label)
    for broken in table.attrs["broken"]:
        assert model.predict([broken["perturbed_text"]])[0] != broken["label"]
    assert table.attrs["broken"]


def test_what_cannot_be_known_is_asked_for():
    with pytest.raises(InputError, match="--labels blue,green,red"):
        orchestrator.attack(lambda texts: [[0, 0, 1]] * len(texts), ROWS)
    with pytest.raises(InputError, match="Cannot attack a dict"):
        orchestrator.attack({}, ROWS)


def test_the_version(tmp_path):
    assert command_here("--version", cwd=tmp_path).stdout.startswith("orchestrator 0.")


def test_the_rough_time_follows_the_work_and_the_device(tmp_path):
    def seconds(*changes):
        grid = toy_grid(tmp_path, resources={"gpus": 0})
        return orchestrator.plan(grid, tmp_path, changes=changes)["estimate"]["rough_seconds"]

    assert seconds("seeds=[0, 1]") == pytest.approx(2 * seconds())
    assert 8 < seconds("training.epochs=60") / seconds() <= 10
    attacked = "evaluation.attacks=[deepwordbug]"
    assert seconds(attacked) > seconds(attacked, "evaluation.audit=false") > seconds() > 0
    on_gpu = orchestrator.plan(toy_grid(tmp_path, resources={"gpus": 1}), tmp_path)["estimate"]
    assert (on_gpu["rough_on"], on_gpu["rough_seconds"] > 0) == ("one A100", True)


@pytest.mark.parametrize(("gpus", "model"), [(0, "L-2_H-128"), (1, "distilbert")])
def test_the_starter_is_sized_to_the_machine(tmp_path, monkeypatch, gpus, model):
    monkeypatch.setattr("torch.cuda.is_available", lambda: gpus > 0)
    write_starter("movie_reviews", tmp_path / "grid.yaml", {})
    text = (tmp_path / "grid.yaml").read_text()
    assert model in next(line for line in text.splitlines() if line.startswith("models:"))
    if not gpus:
        assert len(prepare(tmp_path / "grid.yaml", tmp_path / "out").cells) == 6
