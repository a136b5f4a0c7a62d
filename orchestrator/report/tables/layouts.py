"""The tables of one block: the overview, the two papers' layouts, bounds and classes."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from orchestrator.evaluations.attacks import AttackEvaluation
from orchestrator.evaluations.attention import AttentionShift
from orchestrator.evaluations.audit import WAYS, Audited
from orchestrator.evaluations.bounds import BoundEvaluation
from orchestrator.evaluations.perturbed import Consistency, PerturbedClasses
from orchestrator.report.tables.table import GAP, Field, Table, block_table, row_name
from orchestrator.results.groups import BOUND, CONSISTENCY, Column, ComparisonGroup

NORMS = {
    "Σ‖A‖": "lora_a_sum",
    "Σ‖B‖": "lora_b_sum",
    "Σ|‖A‖−‖B‖|": "lora_difference",
    "Σ‖A‖‖B‖": "lora_product",
}
MAX_CLASSES_SHOWN = 10
SECONDS = Column.of("training", "seconds", "train s")


def layout_tables(block: ComparisonGroup) -> Iterator[Table]:
    yield _overview(block)
    if block.named(AttackEvaluation):
        yield _dsrm_layout(block)
    if block.named(Audited):
        yield _audit(block)
    if block.named(Consistency):
        yield _s2r2_layout(block)
    if block.named(Consistency, PerturbedClasses):
        yield _perturbations(block)
    for name in block.named(BoundEvaluation):
        yield _certificate(block, name)
    if not block.is_transfer and any("lora_product" in scores.training for scores in block.cells):
        fields = [_plain(Column.of("training", m, label), 2) for label, m in NORMS.items()]
        yield block_table(block, "LoRA's Frobenius norms", fields)
    if not block.summarises:
        yield _per_class(block)
        clean = block.clean_columns[0].label
        metrics = ("macro_f1", "calibration_error", "saturated")
        fields = [Field(Column.of(clean, m, m), ranked=False) for m in metrics]
        yield block_table(block, "Clean scores, %", fields, in_terminal=False)


def _plain(column: Column, digits: int, group: str = "", spread: bool = True) -> Field:
    return Field(column, group, scale=1, digits=digits, spread=spread, ranked=False)


def _overview(block: ComparisonGroup) -> Table:
    fields = [Field(column) for column in (*block.clean_columns, *block.robust_columns)]
    if block.summarises:
        for clean in block.clean_columns:
            group = clean.label if len(block.clean_columns) > 1 else ""
            fields += [
                Field(Column.of(clean.label, metric, metric), group, ranked=metric == "rouge_lsum")
                for metric in ("rouge_lsum", "lead_3", "distinct")
            ]
    if not (block.compares_checkpoints or block.is_transfer):
        fields.append(_plain(SECONDS, 0, spread=False))
    return block_table(block, "ROUGE-L, %" if block.summarises else "Accuracy, %", fields)


def _dsrm_layout(block: ComparisonGroup) -> Table:
    fields = [Field(block.clean_columns[0]._replace(label="Clean%"), spread=False)]
    for name in block.named(AttackEvaluation):
        fields += [
            Field(Column.of(name, "accuracy", "Aua%"), name, spread=False),
            Field(Column.of(name, "success_rate", "Suc%"), name, spread=False, ranked=False),
            _plain(Column.of(name, "queries", "#Query"), 1, name, spread=False),
        ]
    return block_table(block, "Attacks, as in the DSRM paper's Table 1", fields)


def _audit(block: ComparisonGroup) -> Table:
    (name,) = block.named(Audited)
    fields = [
        Field(Column.of(name, f"lost_to_{way}", way.replace("_", " ")), ranked=False)
        for way in WAYS
    ]
    fields.append(_plain(Column.of(name, "temperature", "fitted T"), 2, spread=False))
    return block_table(block, "Points that the audit takes; replay overlaps the others", fields)


def _s2r2_layout(block: ComparisonGroup) -> Table:
    def field(column: Column, group: str, digits: int = 4) -> Field:
        return Field(column, group, scale=1, digits=digits, spread=False)

    clean = block.clean_columns[0].label
    fields = [
        field(Column.of(clean, "rouge_l", "ROUGE-L"), "clean"),
        field(Column.of(clean, "distinct", "distinct"), "clean", 2),
    ]
    for column in block.consistency_columns:
        if column.metric in CONSISTENCY:
            fields.append(field(column, CONSISTENCY[column.metric]))
        else:
            shown, digits = BOUND[column.metric], 3 if column.metric == "kl" else 4
            fields.append(field(column._replace(label=shown), f"{column.label} score", digits))
    number = 2 if block.is_transfer else 1
    return block_table(block, f"Consistency, as in the S²R² paper's Table {number}", fields)


def _perturbations(block: ComparisonGroup) -> Table:
    shown = {"input changed": "input_changed", "untouched": "inputs_unchanged"}
    shown |= {} if block.summarises else {"flipped": "flip_rate"}
    fields = []
    for name in block.named(Consistency, PerturbedClasses):
        columns = (Column.of(name, metric, label) for label, metric in shown.items())
        fields += [Field(column, name, spread=False, ranked=False) for column in columns]
        if name in block.named(AttentionShift):
            fields.append(_plain(Column.of(name, "attention_shift", "|ζ′−ζ|"), 4, name))
    return block_table(block, "What the perturbations change of the tokens read, %", fields)


def _certificate(block: ComparisonGroup, name: str) -> Table:
    shown = {
        "bound": ("bound", 3),
        "risk": ("empirical_risk", 3),
        "KL": ("kl", 1),
        "τ": ("tau", 4),
        "n": ("n", 0),
        "test bound": ("test_bound", 3),
    }
    fields = [
        _plain(Column.of(name, metric, label), digits, spread=metric.endswith("bound"))
        for label, (metric, digits) in shown.items()
    ]
    loss = "1 − ROUGE-L" if block.summarises else "the error rate"
    return block_table(block, f"{name}: a bound on {loss}", fields)


def _per_class(block: ComparisonGroup) -> Table:
    rows = block.named(object)[block.clean_columns[0].label].part.rows
    label_of = {row.id: row.label for row in rows.rows}
    labels = np.array([label_of[example_id] for example_id in rows.sampling_order])
    classes = sorted(name for name, _ in Counter(label_of.values()).most_common(MAX_CLASSES_SHOWN))
    columns = list(dict.fromkeys([block.clean_columns[0], block.headline]))
    body = []
    for row in block.rows:
        body.append([row_name(block, row)])
        for column in columns:
            sample = block.sample(row, column)
            values = sample.per_example if sample else np.zeros(0)
            for own in (values[labels[: len(values)] == name] for name in classes):
                body[-1].append(f"{100 * own.mean():.1f}" if len(own) else GAP)
    which = "class" if len(classes) == len(set(labels)) else f"class, of the {len(classes)} largest"
    groups = ["", *(column.label for column in columns for _ in classes)]
    header = ["method", *classes * len(columns)]
    return Table(f"Accuracy per {which}, %", header, body, groups=groups, in_terminal=False)
