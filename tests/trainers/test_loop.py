import copy
import json
import statistics
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from trainers import ClassificationTask, Classifier, TrainingError, TrainingSettings, train
from trainers.methods import DSRM, FineTune
from trainers.testing import toy_examples, toy_model, toy_stepper
from trainers.testing.toys import LABELS


def run(folder, method=None, architecture="bert", validation=None, seed=0, **training):
    settings = TrainingSettings(**{"learning_rate": 1e-2, "batch_size": 8} | training)
    task = ClassificationTask.load(toy_model(architecture), LABELS, settings, seed=seed)
    validation = validation or toy_examples(30, seed=1)
    return train(
        task, method or FineTune(), settings, toy_examples(60), validation, folder, seed=seed
    )


def test_the_steps_equal_those_of_transformers_trainer(tmp_path):
    from transformers import Trainer, TrainingArguments

    stepper = toy_stepper(FineTune(), epochs=1, warmup=0.4, weight_decay=0.1, max_grad_norm=0.5)
    for module in stepper.task.model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
        elif hasattr(module, "dropout_prob"):
            module.dropout_prob = 0
    stepper.task.model.double()
    batches = list(stepper.epoch(1))
    collated = [{**b.inputs, "labels": b.labels} for b in map(stepper.task.collate, batches)]

    class OnTheseBatches(Trainer):
        def get_train_dataloader(self):
            return torch.utils.data.DataLoader(collated, batch_size=None)

    arguments = TrainingArguments(
        tmp_path,
        num_train_epochs=1,
        learning_rate=1e-2,
        warmup_steps=2,
        weight_decay=0.1,
        max_grad_norm=0.5,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    theirs = copy.deepcopy(stepper.task.model)
    OnTheseBatches(theirs, arguments, train_dataset=collated).train()
    norms = [stepper.step(rows)["gradient_norm"] for rows in batches]
    assert max(norms) > 0.5
    assert_close(stepper.task.model.state_dict(), theirs.state_dict(), atol=1e-6, rtol=0)


def test_it_learns_and_records_the_loss_of_each_epoch(tmp_path):
    result = run(tmp_path, epochs=12, select="last")
    last = result.epochs[-1]
    assert last["validation_accuracy"] > 0.9

    validation = toy_examples(30, seed=1)
    logits = Classifier.load(result.checkpoints[0]).logits([e.text for e in validation])
    losses = [
        -row.log_softmax(0)[e.label].item() for row, e in zip(logits, validation, strict=True)
    ]
    assert last["validation_loss"] == pytest.approx(statistics.fmean(losses), abs=1e-5)
    assert last["validation_loss_std"] == pytest.approx(statistics.pstdev(losses), abs=1e-5)
    assert result.loss == last["train_loss"] < result.epochs[0]["train_loss"]


@pytest.mark.parametrize("select", ["accuracy", "loss", "last"])
def test_only_the_best_epochs_are_kept(tmp_path, select):
    # With shifted labels, validation gets worse as training gets better.
    misleading = [e._replace(label=(e.label + 1) % 3) for e in toy_examples(30, seed=1)]
    result = run(tmp_path, validation=misleading, epochs=6, select=select, keep_best=2)
    kept = [int(path.name.removeprefix("epoch-")) for path in result.checkpoints]
    score = {
        "accuracy": lambda e: e["validation_accuracy"],
        "loss": lambda e: -e["validation_loss"],
        "last": lambda e: e["epoch"],
    }[select]
    assert [score(result.epochs[n - 1]) for n in kept] == sorted(map(score, result.epochs))[:-3:-1]
    assert (kept == [6, 5]) == (select == "last")
    assert sorted(tmp_path.glob("epoch-*")) == sorted(result.checkpoints)


def test_the_seed_decides_the_weights(tmp_path):
    first, again, other = (
        (
            run(tmp_path / str(n), epochs=1, seed=seed).checkpoints[0] / "model.safetensors"
        ).read_bytes()
        for n, seed in enumerate((3, 3, 4))
    )
    assert first == again != other


def test_max_examples_limits_the_steps(tmp_path):
    assert run(tmp_path, epochs=1, max_examples=24).steps[-1]["step"] == 3


def test_divergence_names_the_step(tmp_path):
    with pytest.raises(TrainingError, match=r"diverged.* at step \d+ of 24.*learning_rate"):
        run(tmp_path, learning_rate=1e30)


def test_a_step_without_gradients_is_an_error(tmp_path):
    class Idle(FineTune):
        def step(self, batches, context):
            return {}

    with pytest.raises(TrainingError, match="left no gradients"):
        run(tmp_path, Idle())


def test_an_objection_stops_training(tmp_path):
    with pytest.raises(TrainingError, match="leaves one side empty"):
        run(tmp_path, DSRM(held_out=0.1), max_examples=3)


@pytest.mark.slow
def test_a_lora_cell_stores_adapters_head_and_their_initial_values(tmp_path):
    result = run(tmp_path, architecture="distilbert", epochs=1, lora={"rank": 2})
    stored = load_file(result.checkpoints[0] / "adapter_model.safetensors")
    assert {name.split(".")[-2] for name in stored} == {
        "lora_A",
        "lora_B",
        "pre_classifier",
        "classifier",
    }
    assert {name.split(".")[-3] for name in stored if "lora" in name} == {"q_lin", "v_lin"}
    initial = load_file(tmp_path / "initial.safetensors")
    assert len(initial) == len(stored)
    assert not any(values.any() for name, values in initial.items() if "lora_B" in name)

    script = "print(__import__('trainers').Classifier.load(input()).logits(['a red car']).tolist())"
    folder = result.checkpoints[0]
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", script], input=str(folder), text=True
    )
    assert_close(torch.tensor(json.loads(elsewhere)), Classifier.load(folder).logits(["a red car"]))


def test_unknown_lora_modules_are_named(tmp_path):
    with pytest.raises(TrainingError, match=r"cannot find q_proj.*query"):
        run(tmp_path, lora={"modules": ["q_proj"]})


def test_a_model_without_a_head_is_not_used_for_prediction():
    with pytest.raises(TrainingError, match="no trained value for classifier"):
        Classifier.load(toy_model("bert"))


def test_a_causal_classifier_takes_an_empty_text(tmp_path):
    classifier = Classifier.load(run(tmp_path, architecture="gpt2", epochs=1).checkpoints[0])
    assert classifier.logits(["", "red"]).isfinite().all()
