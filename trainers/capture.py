"""Replaying whole training steps as CUDA graphs, which spares the host thousands of launches.

The first batch of each shape takes a plain step, and is then captured. The second is taken both
ways, and the results are compared. Later ones are only replayed.
"""

import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evaluators.models.hardware import HOST_COPY
from trainers.dropout import DropoutReplay, KeptMasks
from trainers.methods.base import Method
from trainers.methods.context import StepContext
from trainers.tasks.base import Batch

MOST_GRAPHS = 64
TOLERANCE = 0.01
"""Of what a step changes. A replay runs the same kernels, so only their order of adding differs."""


class Logged(NamedTuple):
    """A step's numbers, still on the device. NaN stands for one that it did not log."""

    names: tuple[str, ...]
    values: Tensor


Step = Callable[[Method, Sequence[Batch]], Logged]


@dataclass
class _Graph:
    graph: Any
    inputs: list[Tensor]
    output: Logged
    is_checked: bool = False


class CapturedSteps:
    """Takes steps as `step` does. Where they cannot be replayed, it says why and calls `step`."""

    def __init__(self, step: Step, optimiser: torch.optim.AdamW, context: StepContext) -> None:
        self._step, self._optimiser, self._context = step, optimiser, context
        self._graphs: dict[Hashable, _Graph] = {}
        self._numbers: dict[str, Tensor] = {}
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self.has_failed, self.replays = False, 0

    def __call__(self, method: Method, automatic: dict[str, float], batches: list[Batch]) -> Logged:
        context = self._context
        count = method.model_copy(update=automatic).held_out_per_step(context.batch_size)
        held_out = context.held_out_batches(count) if count else []
        live = {name: self._number(name, value) for name, value in automatic.items() if value}
        rate = self._number("learning_rate", context.optimiser.learning_rate)
        step = partial(self._plain, method.model_copy(update=automatic | live), batches, held_out)
        parts = [context.task.tensors_of(batch) for batch in (*batches, *held_out)]
        if not (self.has_failed or all(parts)):
            self._give_up("only the packed pass of a BERT-family classifier has fixed shapes")
        if self.has_failed:
            return step(rate)
        inputs = [tensor for part in parts for tensor in part or ()]
        shape = (*live, *(tensor.shape for tensor in inputs))
        if not (known := self._graphs.get(shape)):
            if len(self._graphs) >= MOST_GRAPHS:
                return step(rate)
            return self._capture(shape, inputs, partial(step, rate))
        torch._foreach_copy_(known.inputs, inputs)
        return self._replay(known) if known.is_checked else self._check(known, partial(step, rate))

    def _number(self, name: str, value: float) -> Tensor:
        """A graph would keep a Python number for ever, and reads this tensor anew."""
        if name not in self._numbers:
            self._numbers[name] = torch.zeros((), device=self._context.task.device)
        return self._numbers[name].fill_(value)

    def _plain(
        self, method: Method, batches: list[Batch], held_out: list[Batch], rate: Tensor
    ) -> Logged:
        groups = self._optimiser.param_groups
        rates, self._context.drawn_held_out = [group["lr"] for group in groups], held_out or None
        try:
            for group in groups:
                group.update(lr=rate, capturable=True)
            with KeptMasks.in_use():
                return self._step(method, batches)
        finally:
            self._context.drawn_held_out = None
            for group, own in zip(groups, rates, strict=True):
                group.update(lr=own, capturable=False)

    def _capture(self, shape: Hashable, inputs: list[Tensor], step: Callable[[], Logged]) -> Logged:
        for tensor in inputs:  # what the step read from these would stay in the graph
            vars(tensor).pop(HOST_COPY, None)
        results: list[Logged] = []
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            waits = count_syncs(lambda: results.append(step()))
        torch.cuda.current_stream().wait_stream(self._stream)
        if waits:  # a capture that fails half way may leave CUDA unusable
            self._give_up("its step waits for the GPU, as a branch on data does")
            return results[0]
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._context.generator)
        try:
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                output = step()
        except RuntimeError as error:
            self._give_up(str(error).partition("\n")[0])
        else:
            self._graphs[shape] = _Graph(graph, inputs, output)
        return results[0]

    def _replay(self, known: _Graph) -> Logged:
        known.graph.replay()
        self.replays += 1
        return known.output._replace(values=known.output.values.clone())

    def _check(self, known: _Graph, step: Callable[[], Logged]) -> Logged:
        """It leaves what the plain step gives."""
        context = self._context
        compared = [p.detach() for p in context.optimiser.parameters], [*context.state.buffers()]
        moments = [part for own in self._optimiser.state.values() for part in own.values()]
        state = [*compared[0], *compared[1], *moments]
        before = [tensor.clone() for tensor in state]
        dropout, own_draws = DropoutReplay(context.task.device), context.generator.get_state()
        replayed = self._replay(known)
        found = [[tensor.clone() for tensor in kind] for kind in compared]
        torch._foreach_copy_(state, before)
        dropout.rewind()
        context.generator.set_state(own_draws)
        plain, earlier = step(), iter(before)
        known.is_checked = (
            replayed.names == plain.names
            and torch.allclose(replayed.values, plain.values, TOLERANCE, 1e-6, equal_nan=True)
            and all(
                _distance(now, own) <= TOLERANCE * _distance(now, earlier)
                for now, own in zip(compared, found, strict=True)
            )
        )
        if not known.is_checked:
            self._give_up("its first replay differed from the plain step")
        return plain

    def _give_up(self, reason: str) -> None:
        self.has_failed = True
        self._graphs.clear()
        self._context.warn(f"training.capture was turned off: {reason}.")


def _distance(these: Sequence[Tensor], others: Iterable[Tensor]) -> float:
    differences = (
        (a.float() - b.float()).nan_to_num(0) for a, b in zip(these, others, strict=False)
    )
    return float(sum(difference.square().sum() for difference in differences)) ** 0.5


def obstacle_to_capture(method: Method, context: StepContext) -> str | None:
    if not method.capturable:
        return f"the step of {method.name} is not declared `capturable`"
    if context.team.size > 1 or context.training.gradient_checkpointing:
        return "it takes one worker, without gradient checkpointing"
    return None


def count_syncs(work: Callable[[], object]) -> int:
    """How often the host waits for the GPU, which stands idle after each."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as said:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return sum("called a synchronizing" in str(warning.message) for warning in said)
