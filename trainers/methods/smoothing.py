"""Training on the noise of a smoothed model: RanMASK and CERT-ED."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from evaluators.protocols import Text
from trainers.methods.base import Method, Numbers, Space
from trainers.methods.context import StepContext
from trainers.tasks.base import Batch
from trainers.tools import Entry, Tool

PLACEHOLDER = "\ue000"  # a private-use character, since the model's mask is not known at planning
WITHOUT_MASK_TOKEN = "_"  # as in the defence `ranmask`


class RanMASK(Method):
    """RanMASK: train on texts with most words masked, and predict by a vote over such copies.

    Zeng et al., "Certified Robustness to Text Adversarial Attacks by Randomized [MASK]",
    Computational Linguistics 2023.

    Rule: in every epoch, replace round(ρ·h) of each text's h words by the mask token, keeping at
    least two, and minimise the cross-entropy. The model predicts through the defence `ranmask`,
    which certifies it against substitutions if fewer than half of the words are kept.

    Defaults: ρ = 0.7 and 100 votes, as in the authors' code. Departure: a tokenizer without a mask
    token gets `_`. One forward and one backward pass.
    """

    name = "ranmask"
    not_in_key = frozenset({"votes"})  # it enters the defence's key, and leaves the weights alone

    rate: float = Field(default=0.7, gt=0, lt=1, description="ρ, the share of words masked.")
    votes: int = Field(default=100, ge=1, description="Copies per prediction.")

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"rate": {"low": 0.3, "high": 0.9}}

    def tools(self) -> Mapping[str, Tool]:
        entry = {"name": "mask", "rate": self.rate, "token": PLACEHOLDER}
        return {"noise": Tool("perturbation", entry)}

    def defence(self) -> Entry:
        return {"name": "ranmask", "rate": self.rate, "votes": self.votes}

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        noise, mask = context.tools["noise"], context.task.tokenizer.mask_token
        for batch in batches:
            copies = (noise(e.text, str(context.seed_for(e))) for e in batch.examples)
            masked = [_with_mask(copy, mask or WITHOUT_MASK_TOKEN) for copy in copies]
            context.backward(context.task.forward(context.with_texts(batch, masked)).losses)
        return {}


def _with_mask(text: Text, mask: str) -> Text:
    if isinstance(text, str):
        return text.replace(PLACEHOLDER, mask)
    return text[0].replace(PLACEHOLDER, mask), text[1].replace(PLACEHOLDER, mask)


class CertED(Method):
    """CERT-ED: train on texts with most words deleted, and predict by a vote over such copies.

    Huang et al., "CERT-ED: Certifiably Robust Text Classification for Edit Distance", 2024.

    Rule: in every epoch, delete each word with probability d, and minimise the cross-entropy. The
    model predicts through the defence `cert_ed`, which certifies it against insertions, deletions
    and substitutions of words.

    Default: d = 0.7, which certifies one edit at most. The authors' 0.9 certifies up to six, and
    suits texts of 40 words or more: it leaves a sentence of 19 empty 13.5% of the time. Departure:
    100 votes, not 1,000. One forward and one backward pass, on shorter texts.
    """

    name = "cert_ed"
    not_in_key = frozenset({"votes"})  # it enters the defence's key, and leaves the weights alone

    rate: float = Field(default=0.7, gt=0, lt=1, description="d, the chance of deleting a word.")
    votes: int = Field(default=100, ge=1, description="Copies per prediction.")

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"rate": {"low": 0.5, "high": 0.95}}

    def tools(self) -> Mapping[str, Tool]:
        return {"noise": Tool("perturbation", {"name": "delete", "rate": self.rate})}

    def defence(self) -> Entry:
        return {"name": "cert_ed", "rate": self.rate, "votes": self.votes}

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        noise = context.tools["noise"]
        for batch in batches:
            copies = [noise(e.text, str(context.seed_for(e))) for e in batch.examples]
            context.backward(context.task.forward(context.with_texts(batch, copies)).losses)
        return {}
