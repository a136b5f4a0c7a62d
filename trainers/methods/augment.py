"""Training on randomly edited texts."""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, Literal

import regex
from pydantic import Field

from evaluators.models.words import WORD
from evaluators.protocols import Text, fields_of, with_fields
from trainers.examples import Example
from trainers.methods.base import Method, Numbers, Space
from trainers.methods.consistency import kl_divergence
from trainers.methods.context import StepContext
from trainers.settings import BOTH_TASKS
from trainers.tasks.base import Batch
from trainers.tools import Synonyms, Tool

SOURCE = "`wordnet`, `counter-fitted` or a JSON file; evaluation.synonyms if not set."


def synonyms_of(word: str, synonyms: Synonyms, count: int) -> list[str]:
    """The nearest `count`, in the word's own case."""
    others = list(synonyms(word.lower()) or ())[:count]
    if word[0].isupper():
        return [other.upper() if word[1:].isupper() else other.capitalize() for other in others]
    return others


def edit_fields(text: Text, edit: Callable[[str], str]) -> Text:
    return edit(text) if isinstance(text, str) else (edit(text[0]), edit(text[1]))


class Augment(Method):
    """Train on each text and on the worst of a few randomly edited copies.

    Data augmentation: the control that other defences must beat. The consistency term is that of
    Zhang et al., "Theoretically Principled Trade-off between Robustness and Accuracy", ICML 2019.

    Rule: in every epoch, draw n copies of a text x, in which each word is edited with probability
    `rate`. Let x′ be the copy with the highest loss, scored without dropout. Minimise
    (1 − s)·CE(x) + s·CE(x′) + β·KL(f(x) ‖ f(x′)). Two passes, and n forward passes if n > 1.

    A typo inserts, deletes, replaces or swaps a letter. A synonym is drawn evenly from the word's
    nearest; stopwords and words without one stay. With `edits: both`, each kind gets half the rate.
    Both texts of a pair are edited; in summarisation the document is, and the summary is not.

    Defaults, all ours: n = 4, a rate of 0.25, s = ½ and β = 0.

    A model gains most against the very edits that it trained on, so attack it with others too.
    """

    name = "augment"
    version = 2
    tasks = BOTH_TASKS
    activity = "edited"
    not_in_key = frozenset({"synonyms"})  # the tool's key has their content

    edits: Literal["typos", "synonyms", "both"] = "typos"
    rate: float = Field(default=0.25, ge=0, le=1, description="Chance of an edit, per word.")
    worst_of: int = Field(default=4, ge=1, description="n, the copies drawn of each text.")
    edited_weight: float = Field(default=0.5, ge=0, le=1, description="s, the copy's share.")
    consistency: float = Field(default=0.0, ge=0, description="β, the weight of the KL term.")
    synonyms: str | None = Field(default=None, min_length=1, description=SOURCE)
    candidates: int = Field(default=8, ge=1, description="Synonyms drawn from, per word.")

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"rate": {"low": 0.05, "high": 0.6}, "consistency": {"low": 0, "high": 6}}

    def tools(self) -> Mapping[str, Tool]:
        tools = {
            "synonyms": Tool("synonyms", self.synonyms),
            "typos": Tool("perturbation", {"name": "misspelling", "rate": self._rate}),
        }
        return tools if self.edits == "both" else {self.edits: tools[self.edits]}

    def cost(self) -> float:
        return 2 + (self.worst_of / 3 if self.worst_of > 1 else 0)

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        changed, clean_losses, edited_losses = [], [], []
        for batch in batches:
            copies = self.worst_copies(batch.examples, context)
            clean = context.task.forward(batch)
            edited = context.task.forward(context.encode(copies))
            losses = clean.losses.lerp(edited.losses, self.edited_weight)
            if self.consistency:
                losses = losses + self.consistency * kl_divergence(
                    batch, clean.logits, edited.logits
                )
            context.backward(losses)

            differs = [
                copy != example for copy, example in zip(copies, batch.examples, strict=True)
            ]
            changed.append(losses.new_tensor(differs))
            clean_losses.append(clean.losses)
            edited_losses.append(edited.losses)
        return {
            "edited": context.mean(changed),
            "clean_loss": context.mean(clean_losses),
            "edited_loss": context.mean(edited_losses),
        }

    def worst_copies(self, examples: Sequence[Example], context: StepContext) -> list[Example]:
        draws = range(self.worst_of)
        copies = [self.edited(example, draw, context) for example in examples for draw in draws]
        if self.worst_of == 1:
            return copies
        worst = context.losses(copies).view(len(examples), self.worst_of).argmax(1)
        return [copies[row * self.worst_of + draw] for row, draw in enumerate(worst.tolist())]

    def edited(self, example: Example, draw: int, context: StepContext) -> Example:
        text, seed = example.text, f"{context.seed_for(example)}/{draw}"
        if self.edits != "typos":
            random = Random(f"{seed}/synonyms")

            def replaced(word: regex.Match[str]) -> str:
                if random.random() >= self._rate:
                    return word[0]
                others = synonyms_of(word[0], context.tools["synonyms"], self.candidates)
                return random.choice(others) if others else word[0]

            text = edit_fields(text, lambda field: WORD.sub(replaced, field))
        if self.edits != "synonyms":
            text = context.tools["typos"](text, seed)
        return example._replace(text=with_fields(text, fields_of(example.text)))

    @property
    def _rate(self) -> float:
        """Of each kind of edit."""
        return self.rate / 2 if self.edits == "both" else self.rate
