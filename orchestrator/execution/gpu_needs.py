"""What cells need of a GPU: the share that each takes, and what no card can give."""

from collections.abc import Hashable, Sequence

from orchestrator.common.errors import InputError
from orchestrator.execution.capacity import Capacity
from orchestrator.execution.devices import CONTEXT_BYTES, Devices
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import Model
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.estimates import Shape
from orchestrator.planning.pending import PendingWork

ACTOR_OVERHEAD = 3 * 2**30
"""CUDA's context, the largest batch's activations, and the small victims that an actor holds."""
VICTIM_COPIES = 3
"""Its weights, the packed pass's or a certificate's copy of them, and room for longer texts."""
ACTIVATION_BYTES = 64
"""For each token, layer and unit of width, in one pass that is kept for its gradient."""
HEADROOM = 1.5
"""Over the peak of a cell's first steps: later batches may be longer."""


class CellMemory:
    """What training takes of a GPU. A guess stands until a cell of the same kind is measured."""

    def __init__(self) -> None:
        self._peaks: dict[Hashable, int] = {}
        self.alone: set[str] = set()
        """The keys of the cells that have run out of their share."""

    def record(self, cell: PlannedCell, peak: int) -> None:
        self._peaks[_kind(cell)] = max(peak, self._peaks.get(_kind(cell), 0))

    def needed(self, cell: PlannedCell) -> int | None:
        """None for a whole card."""
        peak = self._peaks.get(_kind(cell)) or _guessed_peak(cell)
        return int(HEADROOM * peak) + CONTEXT_BYTES if peak and cell.key not in self.alone else None


def _kind(cell: PlannedCell) -> Hashable:
    sizes = {"batch_size", "gradient_accumulation", "gradient_checkpointing", "max_length", "lora"}
    training, own = cell.cell.training.model_dump_json(include=sizes), cell.cell
    return own.model.display, own.dataset.display, own.method.name, training


def _guessed_peak(cell: PlannedCell) -> int:
    shape, training = Shape.of(cell.untrained.model.config), cell.cell.training
    length = min(cell.untrained.max_length, 4 * cell.dataset.splits["train"].mean_words)
    passes = min(cell.cell.method.value.instance.cost(), 3)
    per_token = ACTIVATION_BYTES * shape.width * shape.layers
    per_token += 12 * shape.vocabulary * cell.task.writes
    held = (1 if training.lora else 4 + passes) * _weight_bytes(cell.untrained.model)
    return int(held and held + passes * training.micro_batch_size * length * per_token)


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
