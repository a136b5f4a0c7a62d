import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from evaluators.models.hardware import on_host, uploaded
from evaluators.models.tokens import token_spans
from evaluators.models.words import WORD
from trainers.methods.augment import SOURCE, synonyms_of
from trainers.methods.base import Numbers, Space, log_range
from trainers.methods.consistency import Consistency, kl_divergence
from trainers.methods.context import StepContext
from trainers.settings import CLASSIFICATION
from trainers.tasks.base import Batch, Task
from trainers.tools import Tool

WEIGHT_DECAY = 2e-5


class Hulls(NamedTuple):
    """One row for each token of a batch that has synonyms."""

    examples: Tensor
    positions: Tensor
    tokens: Tensor
    """The token itself, then its synonyms, padded with itself."""
    is_real: Tensor

    def weights(self, scores: Tensor) -> Tensor:
        return scores.masked_fill(~self.is_real, -math.inf).softmax(-1)

    def counts(self, batch: Batch) -> Tensor:
        """Of each example's hulls, on the host."""
        return on_host(self.examples).bincount(minlength=len(batch))

    def entropies(self, scores: Tensor) -> Tensor:
        logs = scores.masked_fill(~self.is_real, -math.inf).log_softmax(-1)
        return -(logs.exp() * logs.masked_fill(~self.is_real, 0)).sum(-1)

    def delta(self, scores: Tensor, vectors: Tensor, batch: Batch) -> Tensor:
        """What turns each token's embedding into the mixture of `vectors`, those of `tokens`."""
        shifts = (self.weights(scores)[..., None] * (vectors - vectors[:, :1])).sum(1)
        delta = shifts.new_zeros(*batch.mask.shape, shifts.shape[-1])
        return delta.index_put((self.examples, self.positions), shifts)


class SynonymTokens(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.by_word: dict[str, list[int]] = {}
        """A cache, so snapshots need not keep it."""


class ASCC(Consistency):
    """ASCC: keep the output the same under the worst mixture of each word's synonyms.

    Dong et al., "Towards Robustness Against Natural Language Word Substitutions", ICLR 2021, as
    TextDefender adapts it to transformers.

    Rule: replace each word's embedding by Σ_j softmax(w)_j·e_j, over itself and its synonyms. From
    a random w, take K Adam steps that maximise KL(clean ‖ mixed) − α·H, with the KL summed over
    the batch and H the tokens' mean entropy of softmax(w), which drives each mixture towards one
    word. Then minimise CE(clean) + β·KL(clean ‖ mixed). K + 3 passes, of which K skip the
    parameter gradients and one has no backward pass.

    Only words of one token are mixed, and only with synonyms of one token.

    Defaults: K = 5, a step size of 1, α = 10 and β = 4, as in TextDefender.

    Departures from that code: H averages over each example's own tokens, without padding, so that
    an example's mixture does not depend on the others in its batch; w starts from N(0, 0.1²); the
    ascent runs without dropout, and the last two passes share their masks.
    """

    name = "ascc"
    version = 2
    tasks = (CLASSIFICATION,)
    activity = "mixed"
    not_in_key = frozenset({"synonyms"})  # the tool's key has their content

    steps: int = Field(default=5, ge=1, description="K.")
    step_size: float = Field(default=1.0, gt=0, description="Adam's learning rate for w.")
    sparsity: float = Field(default=10.0, ge=0, description="α, the weight of the entropy.")
    beta: float = Field(default=4.0, ge=0, description="β, the weight of the KL term.")
    synonyms: str | None = Field(default=None, min_length=1, description=SOURCE)
    candidates: int = Field(default=8, ge=1, description="Synonyms considered per word.")

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"beta": log_range(0.25, 8)}

    def tools(self) -> Mapping[str, Tool]:
        return {"synonyms": Tool("synonyms", self.synonyms)}

    def cost(self) -> float:
        return self.steps + 2

    def create_state(self, task: Task) -> nn.Module:
        return SynonymTokens()

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        task, divergences, mixed = context.task, [], []
        for batch in batches:
            hulls = self.hulls(batch, context)
            with task.unrounded_logits():
                scores = self.worst_scores(hulls, batch, context)
                vectors = task.word_embeddings(hulls.tokens).to(task.dtype)
                forward = self.passes(batch, context)
                clean, perturbed = forward(None), forward(hulls.delta(scores, vectors, batch))
            divergences.append(kl_divergence(batch, clean.logits, perturbed.logits))
            context.backward(clean.losses + self.beta * divergences[-1])
            mixed.append(uploaded(hulls.counts(batch) > 0, task.device))
        return {"divergence": context.mean(divergences), "mixed": context.mean(mixed)}

    def worst_scores(self, hulls: Hulls, batch: Batch, context: StepContext) -> Tensor:
        """w after the ascent."""
        task = context.task
        scores = self.initial_scores(hulls, batch, context).requires_grad_()
        adam = torch.optim.Adam([scores], lr=self.step_size, weight_decay=WEIGHT_DECAY)
        tokens = context.training.batch_size * batch.mask.sum(1)[hulls.examples]
        with task.without_dropout():
            with torch.no_grad():
                clean = task.forward(batch).logits
                vectors = task.word_embeddings(hulls.tokens).to(task.dtype)
            for _ in range(self.steps):
                perturbed = task.forward(batch, hulls.delta(scores, vectors, batch)).logits
                entropy = (hulls.entropies(scores) / tokens).sum()
                loss = self.sparsity * entropy - kl_divergence(batch, clean, perturbed).sum()
                (scores.grad,) = torch.autograd.grad(loss, scores)
                adam.step()
        return scores.detach()

    def initial_scores(self, hulls: Hulls, batch: Batch, context: StepContext) -> Tensor:
        """Drawn per example, so that micro-batches and workers do not alter it."""
        counts = hulls.counts(batch).tolist()
        generators = (torch.Generator().manual_seed(context.seed_for(e)) for e in batch.examples)
        draws = [
            torch.randn(count, 1 + self.candidates, generator=generator)
            for count, generator in zip(counts, generators, strict=True)
        ]
        return 0.1 * uploaded(torch.cat(draws), context.task.device).to(context.task.dtype)

    def hulls(self, batch: Batch, context: StepContext) -> Hulls:
        tokenizer, width = context.task.tokenizer, 1 + self.candidates
        rows = []
        padded = zip(
            on_host(batch.token_ids).tolist(), on_host(batch.mask).sum(1).tolist(), strict=True
        )
        for index, (example, (ids, length)) in enumerate(zip(batch.examples, padded, strict=True)):
            fields = [example.text] if isinstance(example.text, str) else example.text
            words = {(n, w.end()): w for n, text in enumerate(fields) for w in WORD.finditer(text)}
            spans = token_spans(tokenizer, example.text, ids[:length], context.task.max_length)
            for position, span in enumerate(spans):
                # A token is a whole word if it covers one, and no other token has the same span.
                word = words.get((span[0], span[2])) if span else None
                if not span or not word or span[1] > word.start() or spans.count(span) > 1:
                    continue
                lead = " " if word.string[: word.start()].endswith(" ") else ""
                others = self.synonym_tokens(lead, word[0], context)
                if others := [token for token in others if token != ids[position]]:
                    tokens = [ids[position], *others] + [ids[position]] * width
                    rows.append([index, position, 1 + len(others), *tokens[:width]])
        table = torch.tensor(rows, dtype=torch.long).view(-1, 3 + width)
        parts = table[:, 0], table[:, 1], table[:, 3:], torch.arange(width) < table[:, 2:3]
        return Hulls(*(uploaded(part.contiguous(), context.task.device) for part in parts))

    def synonym_tokens(self, lead: str, word: str, context: StepContext) -> list[int]:
        """The synonyms that are one token, after the same `lead`: some tokenizers encode it."""
        assert isinstance(context.state, SynonymTokens)
        cache, tokenizer = context.state.by_word, context.task.tokenizer
        if lead + word not in cache:
            others = synonyms_of(word, context.tools["synonyms"], self.candidates)
            pieces = (tokenizer.encode(lead + other, add_special_tokens=False) for other in others)
            single = (
                ids[0] for ids in pieces if len(ids) == 1 and ids[0] != tokenizer.unk_token_id
            )
            cache[lead + word] = list(dict.fromkeys(single))
        return cache[lead + word]
