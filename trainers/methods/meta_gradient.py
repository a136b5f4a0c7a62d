"""How a batch's example weights move the held-out loss after one AdamW step, exactly.

With G(w) the gradient of mean(w·l), θ′ the parameters after a step along G(1), u the gradient of
the held-out loss at θ′ and D the elementwise derivative of AdamW's update in G,

    ∂L_held_out/∂w_i = −lr·⟨D ⊙ u, ∂G/∂w_i⟩.

G is linear in w, so one double backward pass gives all the inner products.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import torch
from torch import Tensor, nn

from trainers.dropout import DropoutReplay
from trainers.methods.context import StepContext
from trainers.optimiser import ParameterState
from trainers.tasks.base import Batch

CPU_CHUNK = 2**15  # entries; a dozen passes over this many stay in the cache
GPU_GROUP = 2**24  # entries; launching a kernel for each parameter takes longer than running it
Pair = tuple[ParameterState, Tensor]
"""A parameter's state and its gradient."""


class RepeatableLosses:
    """The micro-batches' per-example losses, to be differentiated more than once.

    A lone micro-batch keeps its graph. Several are run again with the same dropout, since holding
    all their graphs would take the memory that accumulation is meant to save. `values` are the
    whole batch's, over all workers.
    """

    def __init__(self, batches: Sequence[Batch], context: StepContext) -> None:
        self._batches, self._task, self._team = batches, context.task, context.team
        self._dropout = DropoutReplay(context.task.device)
        self.keeps_graph = len(batches) == 1
        with torch.set_grad_enabled(self.keeps_graph):
            self._first = [self._task.forward(batch).losses for batch in batches]
        self.values = self._team.joined(torch.cat(self._first))

    def own_parts(self, values: Tensor) -> Sequence[Tensor]:
        """From one value per example of the whole batch, those of each micro-batch here."""
        sizes = [len(batch) for batch in self._batches]
        return values.split(self._team.gather(sum(sizes)))[self._team.rank].split(sizes)

    def __iter__(self) -> Iterator[Tensor]:
        if self.keeps_graph:
            return iter(self._first)
        self._dropout.rewind()
        return (self._task.forward(batch).losses for batch in self._batches)


def meta_gradient(
    passes: RepeatableLosses, held_out: Sequence[Batch], context: StepContext
) -> Tensor:
    """∂L_held_out/∂w at w = 1, divided by the learning rate. Changes no parameter or state."""
    parameters = context.optimiser.parameters

    def weighted_gradient(losses: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        weights = torch.ones_like(losses, requires_grad=True)
        objective = (weights * losses).sum() / context.batch_size
        return weights, torch.autograd.grad(
            objective, parameters, create_graph=True, materialize_grads=True
        )

    def inner_products(weights: Tensor, gradient: Sequence[Tensor]) -> Tensor:
        pairs = [(g, p) for g, p in zip(gradient, direction, strict=True) if g.grad_fn]
        outputs, cotangents = zip(*pairs, strict=True)
        return torch.autograd.grad(outputs, weights, cotangents, retain_graph=True)[0]

    if passes.keeps_graph:
        kept = weighted_gradient(next(iter(passes)))
        direction = _held_out_direction(kept[1], held_out, context)
        return -context.team.joined(inner_products(*kept))
    direction = _held_out_direction(
        _mean_gradient(iter(passes), context.batch_size, parameters), held_out, context
    )
    own = torch.cat([inner_products(*weighted_gradient(losses)) for losses in passes])
    return -context.team.joined(own)


def _held_out_direction(
    gradient: Sequence[Tensor], held_out: Sequence[Batch], context: StepContext
) -> list[Tensor]:
    """D ⊙ u."""
    rate, parameters = context.optimiser.learning_rate, context.optimiser.parameters
    team = context.team
    if team.size > 1:
        gradient = [part.detach().clone() for part in gradient]
        team.add_up(gradient)
    pairs = list(zip(context.optimiser.on_device(), gradient, strict=True))
    steps = [step for group in _groups(pairs) for step in _joint_step(group, rate)]
    with _values_replaced(parameters, [stepped for stepped, _ in steps]):
        losses = (context.task.forward(batch).losses for batch in held_out)
        u = _mean_gradient(losses, sum(team.gather(sum(map(len, held_out)))), parameters)
    team.add_up(u)
    return [slope.mul_(part) for (_, slope), part in zip(steps, u, strict=True)]


def _groups(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    """Runs of neighbours that can take one step together."""

    def rule(pair: Pair) -> object:
        state, gradient = pair
        return state.betas, state.stabiliser, state.weight_decay, gradient.dtype

    for _, alike in groupby(pairs, rule):
        group: list[Pair] = []
        entries = 0
        for state, gradient in alike:
            if group and entries + gradient.numel() > (CPU_CHUNK if gradient.is_cpu else GPU_GROUP):
                yield group
                group, entries = [], 0
            group.append((state, gradient))
            entries += gradient.numel()
        yield group


@torch.no_grad()
def _joint_step(group: Sequence[Pair], rate: float) -> list[tuple[Tensor, Tensor]]:
    """θ′ and D for each parameter, from one step of all their entries laid end to end."""
    if len(group) == 1:
        return [virtual_step(*group[0], rate)]
    columns = zip(
        *((s.parameter, s.first_moment, s.second_moment, g) for s, g in group), strict=True
    )
    theta, m, v, gradient = (torch.cat([t.flatten() for t in column]) for column in columns)
    sizes = [g.numel() for _, g in group]
    steps = torch.cat([s.step.expand(size) for (s, _), size in zip(group, sizes, strict=True)])
    state = group[0][0]._replace(
        parameter=nn.Parameter(theta), first_moment=m, second_moment=v, step=steps
    )
    stepped, slopes = (whole.split(sizes) for whole in virtual_step(state, gradient, rate))
    return [
        (part.view_as(g), slope.view_as(g))
        for (_, g), part, slope in zip(group, stepped, slopes, strict=True)
    ]


@torch.no_grad()
def virtual_step(state: ParameterState, gradient: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    """θ′ and D for one parameter."""
    beta1, beta2 = state.betas
    step = torch.as_tensor(state.step).to(gradient.dtype)
    bias1, bias2 = (-(step * math.log(beta)).expm1() for beta in state.betas)
    pace, bend, gain = rate / bias1, -(1 - beta2) / (bias1 * bias2), (1 - beta1) / bias1
    stepped, slope = gradient.new_empty(gradient.shape), gradient.new_empty(gradient.shape)
    tensors = (state.parameter, state.first_moment, state.second_moment, gradient, stepped, slope)
    size = CPU_CHUNK if gradient.is_cpu else gradient.numel()
    for theta, m, v, g, theta_out, d_out in zip(
        *(t.reshape(-1).split(size) for t in tensors), strict=True
    ):
        root = (v * beta2).addcmul_(g, g, value=1 - beta2).div_(bias2).sqrt_()
        denominator = root + state.stabiliser
        update = torch.lerp(m, g, 1 - beta1).div_(denominator)  # times bias1
        torch.mul(theta, 1 - rate * state.weight_decay, out=theta_out).addcmul_(
            update, pace, value=-1
        )
        # Where the root is zero the gradient is too, and so is this term.
        curvature = update.mul_(g).div_(root.clamp_min_(torch.finfo(root.dtype).tiny))
        torch.div(curvature.mul_(bend).add_(gain), denominator, out=d_out)
    return stepped, slope


def _mean_gradient(
    losses: Iterator[Tensor], examples: int, parameters: Sequence[nn.Parameter]
) -> Sequence[Tensor]:
    """Summed in `.grad`, which frees each part while it is still in the cache; then moved out."""
    held = [parameter.grad for parameter in parameters]
    for parameter in parameters:
        parameter.grad = None
    for part in losses:
        (part.sum() / examples).backward()
    total = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    for parameter, gradient in zip(parameters, held, strict=True):
        parameter.grad = gradient
    return total


@contextmanager
def _values_replaced(parameters: Sequence[nn.Parameter], values: list[Tensor]) -> Iterator[None]:
    # Not functional_call: gradient checkpointing reads the parameters again in the backward pass.
    originals = [parameter.data for parameter in parameters]
    try:
        for parameter, value in zip(parameters, values, strict=True):
            parameter.data = value
        yield
    finally:
        for parameter, original in zip(parameters, originals, strict=True):
            parameter.data = original
