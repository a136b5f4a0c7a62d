"""A summariser's batch in groups of like length, each cut to its own longest row."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trainers.tasks.base import IGNORED, Batch, Output
from trainers.tasks.packing import real_lengths

PASS_COST = 48
"""What one more pass through the model costs, in tokens."""


def length_groups(lengths: Sequence[int]) -> list[list[int]]:
    """The grouping of the rows with the fewest tokens, padding and the cost of passes included."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    best: list[tuple[int, list[list[int]]]] = [(0, [])]
    for end, longest in enumerate(order, 1):
        best.append(
            min(
                (cost + (end - start) * lengths[longest] + PASS_COST, [*groups, order[start:end]])
                for start, (cost, groups) in enumerate(best)
            )
        )
    return best[-1][1]


def in_groups(
    batch: Batch, delta: Tensor | None, forward: Callable[[Batch, Tensor | None], Output]
) -> Output:
    """What `forward` gives for the whole batch, apart from the draws of dropout."""
    lengths = real_lengths(batch.inputs["attention_mask"])
    is_per_token = delta is None or delta.shape[:2] == batch.mask.shape
    is_plain = batch.inputs.keys() <= {"input_ids", "attention_mask", "decoder_input_ids"}
    if not (lengths and is_per_token and is_plain) or len(groups := length_groups(lengths)) == 1:
        return forward(batch, delta)
    outputs = []
    for rows in groups:
        width = max(lengths[row] for row in rows)
        part = _trimmed(batch.select(torch.tensor(rows)), width)
        outputs.append(forward(part, None if delta is None else delta[rows, :width]))

    order = torch.tensor([row for rows in groups for row in rows])
    owners = order.repeat_interleave(batch.predicted.sum(1)[order])
    by_token = owners.argsort(stable=True)
    return Output(
        torch.cat([output.losses for output in outputs])[order.argsort()],
        torch.cat([output.logits for output in outputs])[by_token],
        target_states=torch.cat([o.target_states for o in outputs if o.target_states is not None])[
            by_token
        ],
    )


def _trimmed(batch: Batch, width: int) -> Batch:
    inputs = {name: values[:, :width] for name, values in batch.inputs.items()}
    targets = width
    if "decoder_input_ids" in inputs:
        targets = int((batch.labels != IGNORED).any(0).nonzero().max()) + 1
        inputs["decoder_input_ids"] = batch.inputs["decoder_input_ids"][:, :targets]
    return Batch(inputs, batch.labels[:, :targets], batch.mask[:, :width])
