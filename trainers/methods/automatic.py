"""Settings that scale themselves to the run, for `Method.automatic_settings`.

A paper's radius or loss level suits one model, dataset and schedule. Elsewhere it does nothing,
or makes a constant answer the best one.
"""

import math
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor

from trainers.methods.context import StepContext
from trainers.tasks.base import Task

MIDWAY = 0.4, 0.5
"""The part of training over which a loss level is measured."""
LEVEL_SHARE = 0.7
"""Of that loss. A short run is still learning there, and held at all of it loses accuracy."""
ASCENT_LENGTHS = 1e-3, 0.02, 0.5
"""The least, first and greatest length of a whole ascent, relative to a word embedding's."""
ADJUSTMENT = 0.2
"""The most that one step changes the logarithm of that length."""
ADJUSTMENT_PER_READ = 1.0
"""The same for all the steps between two reads. With more, late numbers make the length swing."""
CALIBRATION_STEPS = 20


def settled(setting: object) -> float:
    """The number that a step sees in place of `auto`. In a captured step it may be a tensor."""
    return cast(float, setting)


def is_zero(setting: object) -> bool:
    return not isinstance(setting, Tensor) and setting == 0


@torch.no_grad()
def embedding_rms(task: Task) -> Tensor:
    """The root mean square of the word embeddings, through their module: BART's scales them."""
    words, width = task.word_embeddings.weight.shape
    chunks = torch.arange(words, device=task.device).split(4096)
    squares = torch.stack([task.word_embeddings(ids).float().square().sum() for ids in chunks])
    return (squares.sum() / (words * width)).sqrt()


def initial_rms(context: StepContext) -> float:
    if "embedding_rms" not in context.running:
        context.running["embedding_rms"] = embedding_rms(context.task).item()
    return context.running["embedding_rms"]


def midway_level(context: StepContext, logged: Mapping[str, float]) -> float:
    """A share of the mean loss shortly before the middle of training, and 0 until then."""
    running, (start, end) = context.running, MIDWAY
    if logged and context.progress > start and (context.progress <= end or not running):
        running["losses"] = running.get("losses", 0) + logged["loss"]
        running["steps"] = running.get("steps", 0) + 1
    if context.progress < end:
        return 0
    return LEVEL_SHARE * running["losses"] / running["steps"]


def ascent_length(context: StepContext, logged: Mapping[str, float], share: float) -> float:
    """A length at which the ascent takes back `share` of what the model has learnt.

    That is the loss of guessing less the recent loss, counted up to ln 2. Since the ascent never
    takes back all of it, a constant answer never has the lower loss.
    """
    running, width = context.running, context.task.word_embeddings.weight.shape[1]
    least, length, greatest = ASCENT_LENGTHS
    length = running.get("length", length)
    if "loss_rise" in logged:
        loss, rise = logged["first_loss"], max(logged["loss_rise"], 0)
        running["loss"] = 0.9 * running.get("loss", loss) + 0.1 * loss
        wanted = share * min(max(context.chance_loss - running["loss"], 0), math.log(2))
        error = (wanted - rise) / (wanted + rise) if wanted else -1
        rate = min(ADJUSTMENT, ADJUSTMENT_PER_READ / context.steps_per_read)
        length = running["length"] = min(max(length * math.exp(rate * error), least), greatest)
    return length * initial_rms(context) * math.sqrt(width)


def balancing_weight(
    context: StepContext, loss: float | None, term: float | None, share: float
) -> float | None:
    """The weight that makes a term `share` of the loss over the first steps. Then it is fixed."""
    running = context.running
    if loss is not None and term and running.get("steps", 0) < CALIBRATION_STEPS:
        for name, value in (("steps", 1), ("losses", loss), ("terms", term)):
            running[name] = running.get(name, 0) + value
    return share * running["losses"] / running["terms"] if running else None
