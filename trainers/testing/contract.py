"""What every method must do, built in or a user's."""

from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor

from trainers.loop import train
from trainers.methods.base import Method
from trainers.stepper import Stepper
from trainers.tasks.classifier import Classifier
from trainers.testing.toys import ARCHITECTURES, toy_examples, toy_stepper

LORA = {"rank": 2}


def gradients_of(stepper: Stepper, examples: int = 8) -> Tensor:
    """The model's gradients after the method's step on the first examples, as one vector."""
    stepper.compute_gradients(stepper.rows[:examples])
    return _flat(
        [
            torch.zeros_like(p) if p.grad is None else p.grad
            for p in stepper.task.trainable().values()
        ]
    )


def _flat(tensors: Any) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def _after_steps(stepper: Stepper, steps: int = 3) -> Tensor:
    for _ in range(steps):
        stepper.step(stepper.rows[:8])
    return _flat(stepper.parameters)


class MethodContract:
    """Subclass it in a pytest file, and set `method` to settings that exercise the whole step.

    class TestMine(MethodContract):
        method = Mine(strength=0.5)
    """

    method: Method
    same_under_accumulation = True
    """False for a method whose estimates are made per micro-batch. Say so in its docstring."""

    def test_is_named_and_documented(self) -> None:
        assert vars(type(self.method)).get("name")
        assert type(self.method).__doc__

    def test_settings_survive_json(self) -> None:
        written = self.method.model_dump_json(by_alias=True)
        assert type(self.method).model_validate_json(written) == self.method

    @pytest.mark.parametrize("architecture", ARCHITECTURES)
    @pytest.mark.parametrize("lora", [None, LORA], ids=["full", "lora"])
    def test_trains_and_reloads(self, architecture: str, lora: Any, tmp_path: Path) -> None:
        """Three classes of pairs, under bf16, accumulation and checkpointing all at once."""
        stepper = toy_stepper(
            self.method,
            architecture,
            lora=lora,
            epochs=2,
            select="last",
            precision="bf16",
            gradient_accumulation=2,
            gradient_checkpointing=True,
        )
        task, examples = stepper.task, toy_examples(18, pairs=True)
        before = _flat(task.trainable().values())
        result = train(task, self.method, stepper.settings, examples, examples, tmp_path)
        assert not torch.equal(before, _flat(task.trainable().values()))

        task.bf16 = False
        with task.without_dropout():
            expected = task.forward(task.collate(task.encode(examples))).logits
        reloaded = Classifier.load(result.checkpoints[0]).logits([e.text for e in examples])
        torch.testing.assert_close(reloaded, expected, atol=1e-4, rtol=1e-4)

    def test_leaves_the_update_to_the_loop(self) -> None:
        stepper = toy_stepper(self.method)
        _after_steps(stepper, 2)

        def held() -> Tensor:
            states = stepper.context.optimiser
            return _flat(t for s in states for t in (s.parameter, s.first_moment, s.second_moment))

        before = held()
        assert gradients_of(stepper).abs().sum() > 0
        assert torch.equal(before, held())
        assert stepper.task.model.training

    def test_a_seed_decides_the_weights(self) -> None:
        first = _after_steps(toy_stepper(self.method))
        assert torch.equal(first, _after_steps(toy_stepper(self.method)))

    @pytest.mark.parametrize("architecture", ["bert", "gpt2"])
    def test_checkpointing_changes_nothing(self, architecture: str) -> None:
        plain, recomputed = (
            gradients_of(toy_stepper(self.method, architecture, gradient_checkpointing=on))
            for on in (False, True)
        )
        torch.testing.assert_close(recomputed, plain)

    def test_accumulation_gives_the_whole_batchs_gradient(self) -> None:
        whole, pieces = (
            gradients_of(toy_stepper(self.method, exact=True, gradient_accumulation=parts))
            for parts in (1, 3)
        )
        if self.same_under_accumulation:
            torch.testing.assert_close(pieces, whole)
        else:
            assert pieces.norm() / whole.norm() == pytest.approx(1, abs=0.5)

    def test_works_without_dropout(self) -> None:
        """Attention then takes the fused kernel, as it does on a GPU."""
        stepper = toy_stepper(self.method)
        stepper.task.model.eval()
        assert _after_steps(stepper).isfinite().all()

    def test_survives_a_zero_gradient(self) -> None:
        stepper = toy_stepper(self.method, precision="bf16")
        torch.nn.init.zeros_(stepper.task.model.classifier.weight)
        assert gradients_of(stepper).isfinite().all()

    def test_survives_a_last_batch_of_one(self) -> None:
        assert gradients_of(toy_stepper(self.method), examples=1).isfinite().all()
