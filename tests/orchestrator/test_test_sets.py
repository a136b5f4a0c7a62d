"""Rows that are scored whole: test sets, and files that nothing trains on."""

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.grid.resolved import resolved_yaml
from orchestrator.running import prepare
from tests.helpers import toy_grid, toy_summaries_grid, write_jsonl, write_toy_data
from tests.orchestrator.computing import compute, copy_of_trained_toy, values
from trainers.testing.toys import LABELS, toy_examples

# The model answers with the colour in the text, so it gets all but the last of these right.
TRICKY = [("red sky", "red"), ("blue car", "blue"), ("green door", "green"), ("red car", "blue")]


@pytest.fixture
def tricky(tmp_path):
    return str(write_jsonl(tmp_path / "tricky.jsonl", ({"text": t, "label": y} for t, y in TRICKY)))


@pytest.fixture
def checkpoint(tmp_path):
    return {"models": [str(copy_of_trained_toy(tmp_path / "model"))], "methods": ["none"]}


def test_a_test_set_is_one_more_column(tmp_path, tricky, checkpoint):
    evaluation = {"examples": 2, "perturbations": ["typo"], "test_sets": [tricky]}
    results = compute(toy_grid(tmp_path, evaluation=evaluation, **checkpoint), tmp_path / "out")
    assert values(results, "tricky") == {"none": 0.75}
    assert values(results, "tricky", "examples") == {"none": 4}
    assert any("tricky" in label for label in results.sections[0].tables[0].flat_header)
    (again := tmp_path / "again.yaml").write_text(resolved_yaml(results.study.grid, {}))
    assert orchestrator.plan(again, tmp_path / "out")["cells"][0]["status"] == "done"
    (tmp_path / "tricky.jsonl").unlink()
    assert orchestrator.status(tmp_path / "out")["state"] == "finished"


def test_its_overlap_with_the_training_rows_is_flagged(tmp_path, tricky):
    grid = toy_grid(tmp_path)
    seen = prepare(grid, tmp_path / "out").datasets["colours"].splits["train"].rows[0]
    rows = [{"text": seen.text, "label": seen.label}, {"text": "new", "label": seen.label}]
    grid["evaluation"] = {"test_sets": [tricky, str(write_jsonl(tmp_path / "leaky.jsonl", rows))]}
    messages = [flag["message"] for flag in compute(grid, tmp_path / "out").summary["flags"]]
    assert "leaky: 1 of 2 test rows repeat a training text." in messages
    assert not any("tricky" in message for message in messages)


def test_its_codes_are_read_as_the_datasets_and_never_guessed(tmp_path):
    coded = ({"text": e.text, "label": e.label} for e in toy_examples(60))
    dataset = {"path": str(write_jsonl(tmp_path / "coded.jsonl", coded)), "labels": list(LABELS)}
    rows = [{"text": "a", "label": 0}, {"text": "b", "label": 2}]
    evaluation = {"test_sets": [str(write_jsonl(tmp_path / "codes.jsonl", rows))]}
    study = prepare(toy_grid(tmp_path, datasets=[dataset], evaluation=evaluation), tmp_path / "out")
    scored = [*study.cells[0].evaluations][-1].part.rows.rows
    assert {row.text: row.label for row in scored} == {"a": "red", "b": "blue"}
    with pytest.raises(InputError, match="Name its codes with `labels`"):
        prepare(toy_grid(tmp_path, evaluation=evaluation), tmp_path / "out")


def test_summaries_have_test_sets_too(tmp_path):
    rows = [{"text": f"the red door {n}", "summary": "the sky is red"} for n in range(3)]
    grid = toy_summaries_grid(tmp_path, methods=["none"])
    grid["evaluation"] |= {
        "examples": 1,
        "test_sets": [str(write_jsonl(tmp_path / "s.jsonl", rows))],
    }
    results = compute(grid, tmp_path / "out")
    assert values(results, "s", "examples") == {"none": 3}
    assert 0 <= values(results, "s", "rouge_l")["none"] <= 1


def test_a_file_is_scored_whole_where_nothing_trains_on_it(tmp_path, tricky, checkpoint):
    write_toy_data(tmp_path / "other/test.jsonl", 7)
    evaluation = {
        "attacks": ["deepwordbug"],
        "audit": True,
        "transfer_to": [str(tmp_path / "other")],
    }
    whole = [{"path": tricky, "test_share": 1}]
    grid = toy_grid(tmp_path, datasets=whole, evaluation=evaluation, **checkpoint)
    assert orchestrator.plan(grid, tmp_path / "out")["datasets"]["tricky"]["rows"]["test"] == 4
    results = compute(grid, tmp_path / "out")
    assert results.ok
    assert values(results, "deepwordbug", "examples", "eval_dataset") == {"tricky": 4, "other": 7}


@pytest.mark.parametrize(
    ("entry", "message"),
    [({"as": "clean"}, "is taken"), ({"test_share": 0.5}, "scored whole"), ({"text": "x"}, "'x'")],
)
def test_faults_are_found_at_planning(tmp_path, tricky, entry, message):
    with pytest.raises(InputError, match=message):
        prepare(toy_grid(tmp_path, evaluation={"test_sets": [{"path": tricky} | entry]}), tmp_path)


def test_training_on_test_rows_is_refused(tmp_path, tricky):
    with pytest.raises(InputError, match="only test rows"):
        prepare(toy_grid(tmp_path, datasets=[{"path": tricky, "test_share": 1}]), tmp_path / "out")
