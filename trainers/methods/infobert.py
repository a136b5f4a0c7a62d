import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from evaluators.models.hardware import on_host
from trainers.methods.ascent import ASCENT_SPACE, EmbeddingAscent, loss_rise
from trainers.methods.base import Numbers, Setup, Space, log_range
from trainers.methods.context import StepContext
from trainers.tasks.base import Batch, Task, places_of

CRITIC_WIDTH = 300


class Critic(nn.Module):
    """f(t, z) = softplus(linear(relu(linear([t, z]))))."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * width, CRITIC_WIDTH)
        self.out = nn.Linear(CRITIC_WIDTH, 1)

    def forward(self, tokens: Tensor, summaries: Tensor) -> Tensor:
        """The matrix of f(t_j, z_i), with i down the rows."""
        # The first layer is linear, so each half is applied once, not once per pair.
        for_tokens, for_summaries = self.hidden.weight.chunk(2, dim=1)
        rows = functional.linear(summaries, for_summaries, self.hidden.bias)
        pairs = rows[:, None] + functional.linear(tokens, for_tokens)[None]
        return functional.softplus(self.out(pairs.relu_())).squeeze(-1)


def info_nce(scores: Tensor) -> Tensor:
    """mean_i[f(t_i, z_i) − ln mean_j exp f(t_j, z_i)], at most ln M."""
    return (scores.diagonal() - scores.logsumexp(1)).mean() + math.log(len(scores))


def anchor_mask(gradient_norms: Tensor, mask: Tensor, low: float, high: float) -> Tensor:
    """The real tokens whose rank by increasing gradient norm is in [⌈low·L⌉, ⌈high·L⌉)."""
    ranks = gradient_norms.masked_fill(~mask, math.inf).argsort(dim=1, stable=True).argsort(dim=1)
    lengths = mask.sum(1, keepdim=True).double()
    # The nudge keeps a product like 0.7 · 10 from being rounded up past its integer.
    first, end = ((share * lengths - 1e-9).ceil() for share in (low, high))
    return (ranks >= first) & (ranks < end)


class InfoBERT(EmbeddingAscent):
    """InfoBERT: FreeLB with two mutual-information regularisers.

    Wang et al., "InfoBERT: Improving Robustness of Language Models from an Information Theoretic
    Perspective", ICLR 2021.

    Rule: with t the embedding block's outputs and z the state that the head reads, each FreeLB
    pass adds a bottleneck, mean ½‖t_i − t_π(i)‖² for a random π, and subtracts the InfoNCE
    estimate of the information between z and its anchors: the tokens that rank in the middle by
    the norm of their gradient in δ. That gradient, of the cross-entropy plus the bottleneck, also
    drives the ascent. K forward and 2K backward passes, of which K skip the parameter gradients.

    Defaults: K = 3, m = 0.08, both weights 0.005, anchors from 0.5 to 0.9, as in the authors' code,
    whose α is 0.04. Ours is `auto`. The critic is trained, as there; TextDefender leaves it at its
    initial values.

    Departures: FreeLB's, and shared dropout masks. A causal model's z is its last token's state.
    Tokens are paired and contrasted within a micro-batch, so gradient accumulation and several
    workers change both estimates.
    """

    name = "infobert"

    steps: int = Field(default=3, ge=1, description="K.")
    init_magnitude: float = Field(
        default=0.08, ge=0, description="m; δ starts with a norm near m/√3."
    )
    bottleneck_weight: float = Field(default=0.005, ge=0)
    anchor_weight: float = Field(default=0.005, ge=0)
    anchors_from: float = Field(default=0.5, ge=0, le=1, description="The lowest rank, as a share.")
    anchors_to: float = Field(
        default=0.9, ge=0, le=1, description="The end of the ranks, as a share."
    )

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        weight = log_range(1e-4, 0.05)
        return ASCENT_SPACE | {"bottleneck_weight": weight, "anchor_weight": weight}

    def objection(self, setup: Setup) -> str | None:
        if self.anchor_weight and self.anchors_from >= self.anchors_to:
            return "anchors_from must be below anchors_to, or no token is an anchor."
        if self.anchor_weight and setup.training.micro_batch_size < 2:
            return (
                "its anchors are contrasted within a micro-batch, which here holds one example. "
                "Raise training.batch_size or lower training.gradient_accumulation."
            )
        if setup.model_config.get("text_config", setup.model_config).get("hc_count", 1) > 1:
            return "the model has several residual streams, and its estimates read one."
        return super().objection(setup)

    def create_state(self, task: Task) -> nn.Module:
        return Critic(task.hidden_size)

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        logged: dict[str, list[Tensor]] = {"bottleneck": [], "anchor_information": []}
        paths: list[list[Tensor]] = [[] for _ in batches]
        for batch, path in zip(batches, paths, strict=True):
            delta, real = (
                self.initial_delta(batch, context),
                places_of(batch.mask, batch.mask.device),
            )
            seen = on_host(batch.mask)  # the lengths alone decide how many anchors there are
            count = int(anchor_mask(seen.float(), seen, self.anchors_from, self.anchors_to).sum())
            for _ in context.same_dropout(self.steps):
                output = context.task.forward(batch, delta.requires_grad_(), hidden_states=True)
                tokens = output.hidden_states[0]
                assert output.summary is not None

                bottleneck = self.bottleneck(tokens[real], context)
                losses = output.losses + self.bottleneck_weight * bottleneck
                (gradient,) = torch.autograd.grad(losses.sum(), delta, retain_graph=True)
                anchors = anchor_mask(
                    gradient.norm(dim=-1), batch.mask, self.anchors_from, self.anchors_to
                )
                information = self.information(tokens, output.summary, anchors, context, count)
                context.backward((losses - self.anchor_weight * information) / self.steps)

                delta = self.ascend(delta, gradient, batch)
                path.append(output.losses.detach())
                logged["bottleneck"].append(bottleneck.detach())
                logged["anchor_information"].append(information.detach())
        means = {name: torch.stack(values).mean() for name, values in logged.items()}
        return {**means, **loss_rise(paths, context)}

    def bottleneck(self, tokens: Tensor, context: StepContext) -> Tensor:
        if not self.bottleneck_weight:
            return tokens.new_zeros(())
        count = len(tokens)
        partners = torch.randint(count, (count,), generator=context.generator, device=tokens.device)
        return (tokens - tokens.index_select(0, partners)).square().sum(-1).mean() / 2

    def information(
        self,
        tokens: Tensor,
        summaries: Tensor,
        anchors: Tensor,
        context: StepContext,
        count: int | None = None,
    ) -> Tensor:
        # Sorting finds them without a wait for their number.
        places = (~anchors).flatten().byte().argsort(stable=True)[: count or int(anchors.sum())]
        owners, positions = places // anchors.shape[1], places % anchors.shape[1]
        if not self.anchor_weight or not len(owners):
            return tokens.new_zeros(())
        order = torch.randperm(len(owners), generator=context.generator, device=tokens.device)
        owners, positions, size = owners[order], positions[order], len(summaries)
        chunks = zip(
            tokens[owners, positions].split(size), summaries[owners].split(size), strict=True
        )
        return torch.stack([info_nce(context.state(t, z)) for t, z in chunks]).mean()
