"""A group's tables: the overview, those that its evaluations describe, and those of training."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from evaluators import Metric
from orchestrator.evaluations.display import Column, Layout
from orchestrator.report.tables.table import GAP, Table, group_table, row_name
from orchestrator.results.groups import TRAINING, ComparisonGroup

NORMS = {
    "Σ‖A‖": "lora_a_sum",
    "Σ‖B‖": "lora_b_sum",
    "Σ|‖A‖−‖B‖|": "lora_difference",
    "Σ‖A‖‖B‖": "lora_product",
}
MAX_CLASSES_SHOWN = 10


def training_column(metric: str, label: str, form: str, spread: bool = False) -> Column:
    return Column(label, (TRAINING,), metric, Metric(label, format=form), spread=spread)


SECONDS = training_column("seconds", "train s", ".0f")


def overview(group: ComparisonGroup) -> Table:
    seconds = [] if group.compares_checkpoints or group.is_transfer else [SECONDS]
    caption = "ROUGE-L, %" if group.summarises else "Accuracy, %"
    return group_table(group, Layout(caption, [*group.columns, *seconds]))


def detail_tables(group: ComparisonGroup) -> Iterator[Table]:
    for layout in group.layouts:
        yield group_table(group, layout)
    if not group.is_transfer and any("lora_product" in scores.training for scores in group.cells):
        norms = [training_column(metric, label, ".2f", True) for label, metric in NORMS.items()]
        yield group_table(group, Layout("LoRA's Frobenius norms", norms))
    if not group.summarises:
        yield _per_class(group)


def _per_class(group: ComparisonGroup) -> Table:
    rows = group.owners[group.clean].part.rows
    label_of = {row.id: row.label for row in rows.rows}
    labels = np.array([label_of[example_id] for example_id in rows.sampling_order])
    classes = sorted(name for name, _ in Counter(label_of.values()).most_common(MAX_CLASSES_SHOWN))
    columns = list(dict.fromkeys([group.clean, group.headline]))
    body = []
    for row in group.rows:
        body.append([row_name(group, row)])
        for column in columns:
            sample = group.sample(row, column)
            values = sample.per_example if sample else np.zeros(0)
            for of_class in (values[labels[: len(values)] == name] for name in classes):
                body[-1].append(f"{100 * of_class.mean():.1f}" if len(of_class) else GAP)
    which = "class" if len(classes) == len(set(labels)) else f"class, of the {len(classes)} largest"
    groups = ["", *(column.label for column in columns for _ in classes)]
    header = ["method", *classes * len(columns)]
    return Table(f"Accuracy per {which}, %", header, body, groups=groups, in_terminal=False)
