"""What cells need of a GPU: the share that an actor takes, and what no card can give."""

from collections.abc import Sequence

from orchestrator.common.errors import InputError
from orchestrator.execution.capacity import Capacity
from orchestrator.execution.devices import Devices
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import Model
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.estimates import Shape
from orchestrator.planning.pending import PendingWork

ACTOR_OVERHEAD = 3 * 2**30
"""CUDA's context, the largest batch's activations, and the small victims that an actor holds."""
VICTIM_COPIES = 3
"""Its weights, the packed pass's or a certificate's copy of them, and room for longer texts."""


def actor_memory(cell: PlannedCell) -> int | None:
    """A generous guess at the GPU memory that scoring the cell takes; None if there is no guide."""
    used = [evaluation.resources for evaluation in cell.evaluations]
    used += [defence.resources for defence in cell.untrained.defences]
    sources = {resource.source for resources in used for _, resource in resources}
    tools = [_weight_bytes(source) for source in sources if isinstance(source, Pretrained)]
    victim = _weight_bytes(cell.untrained.model)
    if not (victim and all(tools)):
        return None
    return ACTOR_OVERHEAD + VICTIM_COPIES * victim + 2 * sum(tools)


def check_gpus(pending: PendingWork, nodes: Sequence[Devices], capacity: Capacity) -> None:
    """Refuse work that would leave GPUs idle, or run on the CPU or in emulation instead."""
    untrained = set(pending.untrained)
    for cell in pending.cells:
        training, evaluation = capacity.requests(cell.cell.resources)
        unit = cell.training if cell in untrained else None
        if unit and training.gpus > 1:
            raise InputError(
                f"`resources.gpus` is {training.gpus:g}, but a worker trains on one GPU. To share "
                f"a cell among them, set resources.workers to {training.gpus:g} and .gpus to 1."
            )
        if evaluation.gpus > 1 and not cell.untrained.source:  # a function may use several
            raise InputError(
                f"`resources.evaluation.gpus` is {evaluation.gpus:g}, but an actor scores on one "
                "GPU. Leave it out, and every GPU gets actors of its own."
            )
        trains_on_gpu = bool(unit and training.gpus)
        in_bf16 = trains_on_gpu and unit is not None and unit.settings.precision == "bf16"
        for node in nodes if trains_on_gpu or evaluation.gpus else ():
            node.check(in_bf16 or bool(evaluation.gpus and cell.untrained.bf16))


def _weight_bytes(model: Model) -> int:
    return 4 * Shape.of(model.config).weights
