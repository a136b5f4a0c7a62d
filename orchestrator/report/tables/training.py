"""Tables of what training did and cost."""

from collections.abc import Iterator

from evaluators import Metric
from orchestrator.evaluations.evaluation import Column, TablePlan
from orchestrator.report.tables.metrics import group_table
from orchestrator.report.tables.table import Table
from orchestrator.results.groups import TRAINING, ComparisonGroup


def _column(metric: str, label: str, form: str, spread: bool = False) -> Column:
    return Column(label, (TRAINING,), metric, Metric(label, format=form), spread=spread)


PASSES = _column("passes", "passes", ".1f")
SECONDS_PER_EPOCH = _column("seconds_per_epoch", "s per epoch", ".1f")
KEPT_EPOCH = _column("kept_epoch", "kept epoch", ".1f")
ACTIVE = _column("active", "active, %", ".1%")
PLAIN_LOSS = _column("plain_loss", "plain loss", ".3f")
NORMS = [
    _column("lora_a_sum", "Σ‖A‖", ".2f", spread=True),
    _column("lora_b_sum", "Σ‖B‖", ".2f", spread=True),
    _column("lora_difference", "Σ|‖A‖−‖B‖|", ".2f", spread=True),
    _column("lora_product", "Σ‖A‖‖B‖", ".2f", spread=True),
]
MEANINGS = {
    KEPT_EPOCH: "kept epoch: the one that is scored, averaged over the seeds.",
    ACTIVE: (
        "active: how much the defence acted up to it, as the share of batches that it changed, "
        "of texts that it edited, or of the adversarial texts it wanted that it found."
    ),
    PLAIN_LOSS: "plain loss: the unweighted loss on training rows at it, without dropout.",
}


def training_tables(group: ComparisonGroup) -> Iterator[Table]:
    def measured(*columns: Column) -> list[Column]:
        held = {metric for scores in group.cells for metric in scores.training}
        return [column for column in columns if column.metric in held and not group.is_transfer]

    if columns := measured(*MEANINGS, SECONDS_PER_EPOCH):
        notes = [" ".join(MEANINGS[column] for column in columns if column in MEANINGS)]
        yield group_table(group, TablePlan("Training", columns, ACTIVE in columns, notes=notes))
    if columns := measured(*NORMS):
        notes = ["A and B are each adapter's two matrices; Σ sums over the adapters."]
        yield group_table(group, TablePlan("LoRA's Frobenius norms", columns, notes=notes))
