"""What is refused before any work, and what a folder pins."""

import json
import pickle
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file

import orchestrator
from orchestrator import InputError
from orchestrator.common.pins import Pins
from orchestrator.grid.resolved import resolved_yaml
from orchestrator.running import prepare
from tests.helpers import (
    ROOT,
    TINY_BERT,
    toy_grid,
    toy_summaries_grid,
    write_grid,
    write_jsonl,
    write_toy_data,
)
from trainers.testing import toy_model


def model_with(tmp_path, **config):
    folder = shutil.copytree(toy_model("bert"), tmp_path / "model", dirs_exist_ok=True)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return str(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": ["none"]}, "no trained classification head"),
        ({"training": {"max_length": 500}}, "reads at most 300 tokens"),
        ({"methods": ["infobert"], "training": {"batch_size": 1}}, "holds one example"),
        (
            {"methods": [{"name": "dsrm", "held_out": 0.1}], "training": {"max_examples": 3}},
            "leaves one side empty",
        ),
        ({"methods": [{"name": "dsrm", "eta": 2}]}, "eta has no effect"),
        (
            {"methods": [{"name": "flooding_x", "level": "auto"}], "training": {"epochs": 1}},
            "two epochs",
        ),
        ({"evaluation": {"attacks": [{"name": "pwws", "field": "text_pair"}]}}, "has single texts"),
        ({"evaluation": {"attacks": ["textbugger"], "synonyms": "word-net"}}, "mean 'wordnet'"),
        ({"models": ["./no/such/model"]}, "does not exist"),
        ({"datasets": ["nowhere/data.csv"]}, "does not exist"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        orchestrator.run(toy_grid(tmp_path, **changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("config", "changes", "message"),
    [
        ({"is_encoder_decoder": True}, {"methods": ["freelb"]}, "reads its input twice"),
        ({"model_type": "albert"}, {"training": {"gradient_checkpointing": True}}, "Turn it off"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(tmp_path, config, changes, message):
    with pytest.raises(InputError, match=message):
        orchestrator.plan(toy_grid(tmp_path, models=[model_with(tmp_path, **config)], **changes))


def test_a_model_without_a_language_head_is_no_masked_lm(tmp_path):
    evaluation = {"attacks": ["bert_attack"], "masked_lm": str(toy_model("bert"))}
    with pytest.raises(InputError, match=r"evaluation.masked_lm: .* is no masked language model"):
        orchestrator.plan(toy_grid(tmp_path, evaluation=evaluation))


def test_pickled_weights_need_consent(tmp_path):
    folder = model_with(tmp_path)
    weights = tmp_path / "model/model.safetensors"
    torch.save(load_file(weights), tmp_path / "model/pytorch_model.bin")
    weights.unlink()
    with pytest.raises(InputError, match="allow_pickle"):
        orchestrator.plan(toy_grid(tmp_path, models=[folder]))
    assert orchestrator.plan(toy_grid(tmp_path, models=[{"path": folder, "allow_pickle": True}]))[
        "cells"
    ]


def test_a_missing_resource_stops_the_run_before_training(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TA_CACHE_DIR", str(tmp_path / "empty"))
    grid = toy_grid(
        tmp_path, evaluation={"attacks": [{"name": "textfooler", "min_similarity": None}]}
    )
    with pytest.raises(InputError, match=r"textfooler cannot run.*counter-fitted.*wordnet.*fetch"):
        orchestrator.run(grid, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_checkpoints_labels_are_matched_by_name(tmp_path):
    def outputs(names, data=None, **entry):
        head = {
            "architectures": ["BertForSequenceClassification"],
            "id2label": dict(enumerate(names)),
        }
        grid = toy_grid(
            tmp_path, models=[{"path": model_with(tmp_path, **head), **entry}], methods=["none"]
        )
        return prepare(grid | ({"datasets": [str(data)]} if data else {})).cells[0].untrained.labels

    generic = ["LABEL_0", "LABEL_1", "LABEL_2"]
    assert outputs(["RED", "Blue", "green"]) == ("red", "blue", "green")
    assert outputs(generic, labels=["green", "red", "blue"]) == ("green", "red", "blue")
    with pytest.raises(InputError, match="Give the class of each output"):
        outputs(generic)
    coded = write_jsonl(
        tmp_path / "coded.jsonl", ({"text": f"t{n}", "label": n % 3} for n in range(30))
    )
    assert outputs(generic, coded) == ("0", "1", "2")
    with pytest.raises(InputError, match="Give the class of each output"):
        outputs(["red", "green", "blue"], coded)


def test_a_folder_pins_revisions_and_precision_until_refreshed(tmp_path):
    pins = Pins(tmp_path)
    assert (pins.revision("a/b", None, lambda: "old"), pins.precision(lambda: "bf16")) == (
        "old",
        "bf16",
    )
    pins.save()
    for refresh, expected in ((False, ("old", "bf16")), (True, ("new", "fp32"))):
        later = Pins(tmp_path, refresh)
        assert (
            later.revision("a/b", None, lambda: "new"),
            later.precision(lambda: "fp32"),
        ) == expected
        assert later.study == pins.study


def test_the_resolved_grid_gives_the_same_cells_from_anywhere(tmp_path):
    write_toy_data(tmp_path / "study/data/colours.jsonl")
    shutil.copy(ROOT / "examples/embedding_noise.py", tmp_path / "study")
    grid = {
        "plugins": ["embedding_noise.py"],
        "models": [TINY_BERT],
        "datasets": ["data/colours.jsonl"],
        "methods": ["embedding_noise", {"name": "pgd", "steps": [1, 2], "as": "p"}],
        "evaluation": {"attacks": "deepwordbug"},
        "overrides": [{"where": {"method": "p"}, "training": {"lora": {"rank": 2}}}],
    }
    study = prepare(write_grid(tmp_path / "study/mine.yaml", grid), tmp_path / "out")
    revision = study.models[TINY_BERT].revision
    text = resolved_yaml(study.grid, {TINY_BERT: revision})
    assert all(part in text for part in (revision, "weight_decay: 0.01", "max_edit_distance: 30"))
    (tmp_path / "resolved.yaml").write_text(text)
    again = prepare(tmp_path / "resolved.yaml", tmp_path / "out")
    assert [(c.key, c.cell.columns) for c in again.cells] == [
        (c.key, c.cell.columns) for c in study.cells
    ]


def test_a_folder_with_other_peoples_files_is_not_overwritten(tmp_path):
    path = write_grid(tmp_path / "grid.yaml", toy_grid(tmp_path))
    with pytest.raises(InputError, match=r"would overwrite its grid.yaml"):
        orchestrator.run(path, tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": ["dsrm"]}, "it is for classification, and this is summarisation"),
        ({"methods": ["s2r2"], "training": {}}, "Set training.lora, or `lambda: 0`"),
        ({"methods": [{"name": "s2r2", "segmenter": TINY_BERT}]}, "is no T5 model"),
        ({"models": [str(toy_model("bert"))]}, "cannot generate text"),
        (
            {"models": [str(toy_model("gpt2", "summarisation"))], "training": {"max_length": 290}},
            "would need 302",
        ),
        ({"training": {"select": "accuracy"}}, "summaries have no accuracy"),
        ({"training": {"instruction": "Summarise"}}, "should contain {text} once"),
        ({"evaluation": {"decoding": {"beam": 4}}}, "Did you mean 'beams'"),
    ],
)
def test_what_cannot_work_for_summaries_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        orchestrator.plan(toy_summaries_grid(tmp_path, **changes))


@pytest.mark.parametrize(
    ("evaluation", "training", "message"),
    [
        (
            {"bounds": ["s2r2"], "perturbations": ["typo"]},
            {"lora": {}},
            "needs a dataset of summaries",
        ),
        ({"bounds": ["certificate"]}, {"prior_fraction": 0.95}, "needs 8 training rows"),
        ({"bounds": [{"name": "certificate", "perturbation": "tpyo"}]}, {}, "Did you mean 'typo'"),
        ({"attention_shift": True, "perturbations": ["typo"]}, {}, "is for summaries"),
        ({"perturbations": [{"name": "typo", "swap": 15}]}, {}, "less than or equal to 1"),
        ({"perturbations": [{"name": "typo", "as": "clean"}]}, {}, "is reserved"),
        ({"perturbations": ["paraphrase"], "paraphraser": TINY_BERT}, {}, "is no encoder-decoder"),
        ({"transfer_to": ["movie_reviews"]}, {}, "has the class 'negative'"),
        ({"transfer_to": ["aclsum"]}, {}, "same kind of rows"),
        ({}, {"posterior_epochs": 2}, "no effect without prior_fraction"),
    ],
)
def test_evaluations_that_cannot_work_are_refused(tmp_path, evaluation, training, message):
    with pytest.raises(InputError, match=message):
        orchestrator.plan(toy_grid(tmp_path, evaluation=evaluation, training=training))


def test_a_batch_too_small_for_its_workers_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be shared among 9 workers"):
        orchestrator.plan(toy_grid(tmp_path, resources={"workers": 9}))


def test_a_jobs_working_directory_is_no_place_for_results(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    with pytest.raises(InputError, match="which Ray deletes"):
        orchestrator.plan(toy_grid(tmp_path), tmp_path / "runtime_resources/working_dir_files/runs")


def test_a_file_that_is_only_scored_can_give_more_test_rows(tmp_path):
    def plan(**entry):
        other = {"path": str(write_toy_data(tmp_path / "other.jsonl", 100)), **entry}
        found = orchestrator.plan(toy_grid(tmp_path, evaluation={"transfer_to": [other]}))
        return found["datasets"]["other"]["rows"]["test"], "`test_share: 1`" in str(found["notes"])

    assert (plan(), plan(test_share=0.8)) == ((10, True), (80, False))


def test_no_rows_travel_with_a_task(tmp_path):
    def sizes(rows):
        data = write_toy_data(tmp_path / str(rows) / "data.jsonl", rows)
        evaluation = {"attacks": ["deepwordbug"], "perturbations": ["typo"], "audit": True}
        evaluation["bounds"] = ["certificate"]
        (cell,) = prepare(toy_grid(tmp_path, datasets=[str(data)], evaluation=evaluation)).cells
        return [
            len(pickle.dumps(u))
            for u in (cell.training, *(j.evaluation for j in cell.jobs(cell.untrained)))
        ]

    assert sizes(100) == pytest.approx(sizes(5000), abs=8)


def test_a_certificate_on_phrases_of_the_same_sentences_is_flagged(tmp_path):
    phrases = (
        {"text": f"sentence {n // 3} goes" + " on" * (n % 3), "label": n % 2} for n in range(300)
    )
    grid = toy_grid(tmp_path, datasets=[str(write_jsonl(tmp_path / "phrases.jsonl", phrases))])
    (cell,) = prepare(grid | {"evaluation": {"bounds": ["certificate"]}}).cells
    certified = [*cell.evaluations][-1]
    assert [flag.name for flag in certified.flags(0.3)] == ["dependent_rows"]
    assert [flag.name for flag in certified.flags(0.6)] == ["vacuous", "dependent_rows"]


@pytest.mark.parametrize(("fraction", "cure"), [(None, "prior_fraction"), (0.5, "more `draws`")])
def test_a_vacuous_certificate_names_a_cure_that_is_not_in_use(tmp_path, fraction, cure):
    grid = toy_grid(tmp_path, evaluation={"bounds": ["certificate"]})
    grid["training"] |= {"prior_fraction": fraction}
    (cell,) = prepare(grid, tmp_path / "out").cells
    assert cure in next([*cell.evaluations][-1].flags(0.9)).message


def test_the_slurm_script_is_valid_shell():
    assert not subprocess.run(["bash", "-n", ROOT / "examples/cluster/slurm.sbatch"]).returncode
