"""What every method must do, built in or a user's."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor

from evaluators.models.classifier import Classifier
from evaluators.models.summariser import Summariser
from trainers.loop import train
from trainers.methods.base import Method
from trainers.settings import CLASSIFICATION, SUMMARISATION
from trainers.stepper import Stepper
from trainers.tasks.summarisation import SummarisationTask
from trainers.testing.toys import (
    ARCHITECTURES,
    SUMMARISERS,
    toy_documents,
    toy_examples,
    toy_stepper,
)

LORA = {"rank": 2}
ALL = [(CLASSIFICATION, name, weights) for name in ARCHITECTURES for weights in ("full", "lora")]
ALL += [(SUMMARISATION, name, "lora") for name in SUMMARISERS]
FEW = [(CLASSIFICATION, "bert", "full"), (CLASSIFICATION, "gpt2", "full")]
FEW += [(SUMMARISATION, "t5", "lora"), (SUMMARISATION, "gpt2", "lora")]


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

    def test_accepts_the_ends_of_its_search_space(self) -> None:
        kind = type(self.method)
        settings = self.method.model_dump(by_alias=True)
        for name, span in kind.search_space().items():
            for value in span.get("choices") or (span["low"], span["high"]):
                kind.model_validate(settings | {name: value})

    def pytest_generate_tests(self, metafunc: Any) -> None:
        """Each test runs for the tasks that the method declares."""
        if "setting" in metafunc.fixturenames:
            metafunc.parametrize(
                "setting", [s for s in FEW if s[0] in self.method.tasks], ids="-".join
            )
        if "any_setting" in metafunc.fixturenames:
            metafunc.parametrize(
                "any_setting", [s for s in ALL if s[0] in self.method.tasks], ids="-".join
            )

    def _stepper(self, setting: tuple[str, str, str], **options: Any) -> Stepper:
        task, architecture, weights = setting
        lora = LORA if weights == "lora" else None
        return toy_stepper(self.method, architecture, task=task, lora=lora, **options)

    def test_trains_and_reloads(self, any_setting: Any, tmp_path: Path) -> None:
        """Under bf16, accumulation and checkpointing at once; classifiers on pairs."""
        stepper = self._stepper(
            any_setting,
            epochs=2,
            select="last",
            precision="bf16",
            gradient_accumulation=2,
            gradient_checkpointing=True,
        )
        task = stepper.task
        examples = toy_examples(9, pairs=True) if task.name == CLASSIFICATION else toy_documents(9)
        before = _flat(task.trainable().values())
        result = train(
            task,
            self.method,
            stepper.settings,
            examples,
            examples[:3],
            tmp_path,
            tools=stepper.context.tools,
        )
        assert not torch.equal(before, _flat(task.trainable().values()))

        batch = task.collate(task.encode(examples))
        if task.name == CLASSIFICATION:
            # Under bf16 the frozen weights were rounded, and a classifier is scored in float32.
            trained, task = task.trainable(), self._stepper(any_setting, precision="fp32").task
            task.model.load_state_dict(trained, strict=False)
            reloaded = Classifier.load(result.checkpoints[0]).logits([e.text for e in examples])
        else:
            model = Summariser.load(result.checkpoints[0], bf16=True).model
            reloaded = (
                SummarisationTask(model, task.tokenizer, stepper.settings, set(), True)
                .forward(batch)
                .logits
            )
        with task.without_dropout():
            torch.testing.assert_close(reloaded, task.forward(batch).logits, atol=1e-4, rtol=1e-4)

    def test_leaves_the_update_to_the_loop(self, setting: Any) -> None:
        stepper = self._stepper(setting)
        _after_steps(stepper, 2)

        def held() -> Tensor:
            states = stepper.context.optimiser
            return _flat(t for s in states for t in (s.parameter, s.first_moment, s.second_moment))

        before = held()
        assert gradients_of(stepper).abs().sum() > 0
        assert torch.equal(before, held())
        assert stepper.task.model.training

    def test_a_seed_decides_the_weights(self, setting: Any) -> None:
        first = _after_steps(self._stepper(setting))
        assert torch.equal(first, _after_steps(self._stepper(setting)))

    def test_a_resumed_run_equals_an_unbroken_one(self, setting: Any, tmp_path: Path) -> None:
        """It fails if the method keeps anything between steps outside `context.state`."""

        def run(folder: Path, on_snapshot: Callable[[], Any]) -> Any:
            stepper = self._stepper(setting, epochs=2, select="loss", checkpoint_seconds=0)
            task, examples = stepper.task, stepper.examples[:11]
            result = train(
                *(task, self.method, stepper.settings, examples, examples[:4], folder),
                on_snapshot=on_snapshot,
                tools=stepper.context.tools,
            )
            (weights,) = result.checkpoints[0].glob("*.safetensors")
            last = _flat(task.trainable().values()).tolist()
            return weights.read_bytes(), last, result.epochs, result.steps, result.warnings

        copies: list[Path] = []
        whole = tmp_path / "whole"
        unbroken = run(
            whole, lambda: copies.append(shutil.copytree(whole, tmp_path / str(len(copies))))
        )
        # Within the first epoch, at its end, and within the second.
        for folder in (copies[0], copies[len(copies) // 2], copies[-1]):
            assert run(folder, lambda: None) == unbroken

    def test_checkpointing_changes_nothing(self, setting: Any) -> None:
        plain, recomputed = (
            gradients_of(self._stepper(setting, gradient_checkpointing=on)) for on in (False, True)
        )
        torch.testing.assert_close(recomputed, plain)

    def test_accumulation_gives_the_whole_batchs_gradient(self, setting: Any) -> None:
        whole, pieces = (
            gradients_of(self._stepper(setting, exact=True, gradient_accumulation=parts))
            for parts in (1, 3)
        )
        if self.same_under_accumulation:
            # Some models compute their norms and attention in float32 whatever their type.
            torch.testing.assert_close(pieces, whole, atol=1e-5, rtol=1e-4)
        else:
            assert pieces.norm() / whole.norm() == pytest.approx(1, abs=0.5)

    def test_works_without_dropout(self, setting: Any) -> None:
        """Attention then takes the fused kernel, as it does on a GPU."""
        stepper = self._stepper(setting)
        stepper.task.model.eval()
        assert _after_steps(stepper).isfinite().all()

    def test_survives_a_zero_gradient(self, setting: Any) -> None:
        stepper = self._stepper(setting, precision="bf16")
        for name, parameter in stepper.task.model.named_parameters(remove_duplicate=False):
            if parameter.ndim == 2 and any(
                head in name for head in ("classifier", "score", "lm_head")
            ):
                torch.nn.init.zeros_(parameter)
        assert gradients_of(stepper).isfinite().all()

    def test_survives_a_last_batch_of_one(self, setting: Any) -> None:
        assert gradients_of(self._stepper(setting), examples=1).isfinite().all()
