import shutil

import pytest
import torch
from safetensors.torch import load_file

from trainers import ClassificationTask, Classifier, Posterior, TrainingSettings, train
from trainers.methods import FineTune
from trainers.stages import plan_stages, prior_split
from trainers.testing import toy_examples, toy_model
from trainers.testing.toys import LABELS


def run(folder, examples=None, on_snapshot=lambda: None, **training):
    base = {"epochs": 2, "learning_rate": 1e-2, "batch_size": 8, "lora": {"rank": 2}}
    settings = TrainingSettings(**base | training)
    task = ClassificationTask.load(toy_model("bert"), LABELS, settings)
    examples = examples or toy_examples(60)
    result = train(
        task, FineTune(), settings, examples, toy_examples(9), folder, on_snapshot=on_snapshot
    )
    classifier = Classifier.load(result.checkpoints[0], merge=False)
    prior = load_file(folder / "initial.safetensors")
    return result, classifier, prior, Posterior(classifier.model, prior)


def test_the_prior_knows_nothing_of_the_certificates_rows(tmp_path):
    examples = toy_examples(60)
    _, rest = prior_split(60, 0.5)
    relabelled = [e._replace(label=0) if i in rest else e for i, e in enumerate(examples)]
    (_, _, first, one), (_, _, second, other) = (
        run(tmp_path / str(n), rows, prior_fraction=0.5, max_examples=40)
        for n, rows in enumerate((examples, relabelled))
    )
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert any(value.any() for name, value in first.items() if "lora_B" in name)
    assert 0 < one.squared_distance != other.squared_distance


def test_the_stages_share_no_row_and_respect_max_examples():
    settings = TrainingSettings(prior_fraction=0.25, max_examples=40)
    prior, rest = (set(stage.indices) for stage in plan_stages(toy_examples(100), settings))
    assert (len(prior), len(rest)) == (10, 30)
    assert prior <= set(prior_split(100, 0.25)[0])
    assert not rest & set(prior_split(100, 0.25)[0])


@pytest.mark.parametrize("lora", [{"rank": 2}, None])
def test_without_further_training_the_posterior_is_the_prior(tmp_path, lora):
    *_, posterior = run(tmp_path, prior_fraction=0.5, posterior_epochs=0, lora=lora)
    assert posterior.squared_distance == 0


def test_a_run_resumes_in_either_stage(tmp_path):
    options = {"prior_fraction": 0.5, "checkpoint_seconds": 0}
    copies = []

    def keep():
        copies.append(shutil.copytree(tmp_path / "whole", tmp_path / str(len(copies))))

    whole, *_, posterior = run(tmp_path / "whole", on_snapshot=keep, **options)
    assert [record["epoch"] for record in whole.epochs] == [1, 2, 3]
    for folder in (copies[2], copies[7], copies[9]):
        again, *_, other = run(folder, **options)
        assert (again.steps, other.squared_distance) == (whole.steps, posterior.squared_distance)


def test_a_draw_has_the_deviation_follows_its_seed_and_is_undone(tmp_path):
    _, classifier, prior, posterior = run(tmp_path)

    def weights():
        return torch.cat([classifier.model.get_parameter(name).flatten() for name in prior])

    mean, start = weights(), torch.cat([value.flatten() for value in prior.values()])
    assert posterior.squared_distance == pytest.approx((mean - start).square().sum().item())
    drawn = []
    for seed in (1, 1, 2):
        with posterior.drawn(0.5, seed):
            drawn.append(weights())
    assert (drawn[0] - mean).std().item() == pytest.approx(0.5, rel=0.15)
    assert (drawn[0] != mean).all()
    assert (torch.equal(drawn[0], drawn[1]), torch.equal(drawn[0], drawn[2])) == (True, False)
    assert torch.equal(weights(), mean)
