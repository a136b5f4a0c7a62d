"""What a method may ask of its context, and what it declares."""

import pytest
import torch

from trainers import Classifier, Tool, TrainingError, methods, train
from trainers.testing import toy_examples, toy_stepper


@pytest.mark.parametrize(("task", "model"), [("classification", "bert"), ("summarisation", "t5")])
def test_a_batch_carries_its_examples_and_can_be_encoded_again(task, model):
    stepper = toy_stepper(methods.FineTune(), model, task=task)
    context, examples = stepper.context, stepper.examples[:5]
    (batch,) = context.own_batches(stepper.rows[:5])
    assert list(batch.examples) == examples
    assert batch.select(torch.tensor([3, 1])).examples == (examples[3], examples[1])
    assert batch.select(torch.arange(5) > 3).examples == (examples[4],)
    assert torch.equal(context.encode(examples).token_ids, batch.token_ids)

    rewritten = context.with_texts(batch, ["the sky"] * 5)
    assert torch.equal(rewritten.labels, batch.labels)
    assert len(rewritten.token_ids.unique(dim=0)) == 1


@pytest.mark.parametrize(("task", "model"), [("classification", "gpt2"), ("summarisation", "t5")])
def test_losses_come_in_order_and_leave_training_as_it_was(task, model):
    stepper = toy_stepper(methods.FineTune(), model, task=task)
    examples, random_state = stepper.examples[:20], torch.get_rng_state()
    losses = stepper.context.losses(examples)
    assert stepper.task.model.training
    assert not losses.requires_grad
    assert torch.equal(torch.get_rng_state(), random_state)
    stepper.task.model.eval()
    alone = [stepper.task.forward(stepper.context.encode([e])).losses for e in examples]
    torch.testing.assert_close(losses, torch.cat(alone))


def test_the_live_classifier_follows_training_and_agrees_with_a_saved_one(tmp_path):
    stepper = toy_stepper(methods.FineTune(), precision="bf16")
    texts = [example.text for example in toy_examples(40)]
    live = stepper.context.classifier()
    before = live.logits(texts)
    stepper.step(stepper.rows[:8])
    stepper.task.save(tmp_path)
    assert not torch.allclose(live.logits(texts), before)
    torch.testing.assert_close(live.logits(texts), Classifier.load(tmp_path).logits(texts))
    assert stepper.task.bf16


def test_an_examples_seed_depends_on_the_epoch_and_the_example():
    stepper = toy_stepper(methods.FineTune())
    seeds = [stepper.context.seed_for(example) for example in stepper.examples[:3]]
    stepper.step(stepper.rows[:8])
    assert [stepper.context.seed_for(example) for example in stepper.examples[:3]] == seeds
    stepper.epoch(2)
    assert len({*seeds, stepper.context.seed_for(stepper.examples[0])}) == 4


def test_a_tool_that_was_not_lent_is_named(tmp_path):
    class Borrower(methods.FineTune):
        def tools(self):
            return {"typos": Tool("perturbation", "typo")}

    stepper = toy_stepper(methods.FineTune())
    examples = stepper.examples
    with pytest.raises(TrainingError, match=r"'typos' \(perturbation\)"):
        train(stepper.task, Borrower(), stepper.settings, examples, examples, tmp_path)


def test_a_subclass_has_no_search_space_until_it_declares_one():
    class Silent(methods.FreeLB):
        name = "silent"

    class Asking(methods.FreeLB):
        name = "asking"

        @classmethod
        def search_space(cls, fixed=None):
            return super().search_space(fixed)

    assert Silent.search_space() == {}
    assert set(Asking.search_space()) == {"step_size", "init_magnitude"}


@pytest.mark.parametrize(
    ("method", "active"),
    [
        (methods.FloodingX(level=50), 1),
        (methods.FloodingX(level=0), 0),
        (methods.DSRM(epsilon=50, held_out_batch=2), 1),
        (methods.DSRM(epsilon=0), 0),
        (methods.FineTune(), None),
    ],
)
def test_each_epoch_records_how_active_the_defence_was(method, active, tmp_path):
    stepper = toy_stepper(method, epochs=2)
    examples = toy_examples(24)
    result = train(stepper.task, method, stepper.settings, examples, examples[:4], tmp_path)
    assert [epoch.get("active") for epoch in result.epochs] == [active, active]
    second = [step["loss"] for step in result.steps[3:]]
    assert result.epochs[1]["step_loss"] == pytest.approx(sum(second) / 3)
