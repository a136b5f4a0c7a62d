import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field
from torch import nn

from evaluators.protocols import Example as AttackedExample
from evaluators.protocols import Text
from trainers.errors import TrainingError
from trainers.examples import Example
from trainers.methods.base import Method, Numbers, Setup, Space, log_range
from trainers.methods.context import StepContext
from trainers.tasks.base import Batch, Task
from trainers.tools import Tool

ATTEMPTS_PER_SUCCESS = 3
FEWEST_AT_ONCE = 16
"""Searches share their batches, so the last few successes are not sought one by one."""


class AdversarialTexts(nn.Module):
    """This epoch's successful attacks, by their example's seed. Snapshots keep them."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: dict[int, Text] = {}
        self.counts = {"examples": 1, "wanted": 1, "attempts": 0}

    def get_extra_state(self) -> Any:
        return self.texts, self.counts

    def set_extra_state(self, state: Any) -> None:
        self.texts, self.counts = state


class AdversarialTraining(Method):
    """Attack the model before each epoch, and train on the texts that fooled it.

    Yoo and Qi, "Towards Improving Adversarial Training of NLP Models", Findings of EMNLP 2021
    (A2T), with any attack that a grid can name.

    Rule: the first epoch is plain. Before each later one, attack the N training examples in a
    fresh random order until ⌈γN⌉ attacks have succeeded. Train that epoch on all clean texts and
    on those, under their true labels and at equal weight. The next epoch's set replaces them.

    Defaults: γ = 0.2, one clean epoch and 200 queries an example, as in the authors' code.

    Departures: the attack is TextFooler unless another is named. Attempts are capped, since a
    robust model never yields γN successes; an example that is already wrong counts as an attempt.
    An adversarial text joins its original's batch instead of being shuffled in, so an epoch has
    as many steps as any other method's.
    """

    name = "adversarial_training"
    activity = "quota_filled"

    attack: str | dict[str, Any] = Field(
        default={"name": "textfooler", "query_budget": 200},
        description="As under evaluation.attacks.",
    )
    fraction: float = Field(default=0.2, gt=0, le=1, description="γ, successes sought per example.")
    clean_epochs: int = Field(default=1, ge=0, description="Plain epochs before the first attack.")
    max_attempts: int | None = Field(
        default=None, ge=1, description="Examples attacked per epoch; 3γN if not set."
    )

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"fraction": log_range(0.05, 1)}

    def tools(self) -> Mapping[str, Tool]:
        return {"attack": Tool("attack", self.attack)}

    def cost(self) -> float:
        return 1 + 30 * self.fraction  # a success takes some 100 forward passes

    def objection(self, setup: Setup) -> str | None:
        if setup.training.epochs <= self.clean_epochs:
            epochs = "posterior_epochs and epochs" if setup.training.prior_fraction else "epochs"
            return (
                f"its first {self.clean_epochs} epoch(s) are plain, so it would never attack. "
                f"Raise training.{epochs}, or lower clean_epochs."
            )
        return None

    def create_state(self, task: Task) -> nn.Module:
        return AdversarialTexts()

    def before_epoch(self, context: StepContext) -> None:
        if context.epoch <= self.clean_epochs:
            return
        state, examples = _state(context), {context.seed_for(e): e for e in context.examples}
        wanted = math.ceil(round(self.fraction * len(examples), 9))
        queue = sorted(examples)[: self.max_attempts or ATTEMPTS_PER_SUCCESS * wanted]
        texts: dict[int, Text] = {}
        attempts = 0
        while len(texts) < wanted and attempts < len(queue):
            seeds = queue[attempts : attempts + max(wanted - len(texts), FEWEST_AT_ONCE)]
            results = self.attack_examples([examples[seed] for seed in seeds], context)
            for seed, text in zip(seeds, results, strict=True):
                attempts += len(texts) < wanted
                if text is not None and len(texts) < wanted:
                    texts[seed] = text
        state.texts = texts
        state.counts = {"examples": len(examples), "wanted": wanted, "attempts": attempts}

    def attack_examples(self, examples: list[Example], context: StepContext) -> list[Text | None]:
        """For each example the text that fooled the model, or None. Workers share the work."""
        share = [
            AttackedExample(str(context.seed_for(example)), example.text, int(example.label))
            for example in context.team.share(examples)
        ]
        attacked = context.tools["attack"](context.classifier(), share) if share else []
        records = [record for part in context.team.gather(list(attacked)) for record in part]
        errors = [record["error"] for record in records if record.get("error")]
        if errors and len(errors) == len(records) >= min(FEWEST_AT_ONCE, len(context.examples)):
            raise TrainingError(f"The attack in training failed on every example: {errors[0]}")
        if errors:
            context.warn(f"The attack in training gave up on some examples: {errors[0]}")
        return [
            _as_text(r["perturbed_text"]) if r["outcome"] == "succeeded" else None for r in records
        ]

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        texts, counts = _state(context).texts, _state(context).counts
        # The epoch's loss is then the mean over its clean and adversarial texts together.
        weight = counts["examples"] / (counts["examples"] + len(texts))
        for batch in batches:
            seeds = map(context.seed_for, batch.examples)
            adversarial = [
                example._replace(text=texts[seed])
                for example, seed in zip(batch.examples, seeds, strict=True)
                if seed in texts
            ]
            joined = context.encode([*batch.examples, *adversarial]) if adversarial else batch
            context.backward(weight * context.task.forward(joined).losses)
        return {"quota_filled": len(texts) / counts["wanted"]}

    def after_epoch(self, context: StepContext) -> Numbers:
        state = _state(context)
        return {"adversarial_examples": len(state.texts), "attempts": state.counts["attempts"]}


def _state(context: StepContext) -> AdversarialTexts:
    assert isinstance(context.state, AdversarialTexts)
    return context.state


def _as_text(text: str | Sequence[str]) -> Text:
    return str(text) if isinstance(text, str) else (str(text[0]), str(text[1]))
