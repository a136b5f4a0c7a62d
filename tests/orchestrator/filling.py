"""Stores that are filled by hand, so that a report can be tested on known outcomes."""

import io
import tempfile
from pathlib import Path

from rich.console import Console

from orchestrator.evaluations.attacks import AttackEvaluation
from orchestrator.evaluations.audit import Audited
from orchestrator.evaluations.clean import CleanEvaluation
from orchestrator.evaluations.computation import Job, with_inputs
from orchestrator.report.formats.text import print_sections
from orchestrator.store.store import TrainedCell


def fill(study, planned, *outcomes, right=lambda position: True, constant=False, margin=5, on=()):
    """One checkpoint for each list of outcomes, which every attack gets. The audit finds nothing.

    `on` is the hardware that the cell was trained on.
    """
    checkpoints = {f"epoch-{n + 1}": f"{planned.key}{n}" for n in range(len(outcomes))}
    steps = [{"step": 1, "loss": 0.9}, {"step": 2, "loss": 0.7, "Aua% #1": 1}]
    epoch = {"validation_accuracy": 1, "validation_loss": 0.5, "active": 1}
    epochs = [epoch | {"epoch": n + 1} for n in range(len(outcomes))]
    if planned.training:
        with tempfile.TemporaryDirectory() as empty:
            trained = TrainedCell(checkpoints, 3, 0.5, epochs, steps, {}, [], dict(on))
            trained.metrics["passes"] = 4 * planned.cell.method.value.instance.cost()
            study.store.commit_cell(planned.key, Path(empty), trained)
    names = planned.untrained.labels

    def classified(position, row):
        label = names.index(row.label)
        prediction = 0 if constant else (label + (not right(position))) % len(names)
        logits = [margin * (n == prediction) for n in range(len(names))]
        return {"id": row.id, "label": label, "prediction": prediction, "logits": logits}

    def attacked(row, outcome):
        changed = f"<b>{row.text}</script><img src=x onerror=\"document.title='run'\">"
        record = {"id": row.id, "text": row.text, "perturbed_text": changed, "outcome": outcome}
        record |= {"words_changed": 0.25, "similarity": None}
        return record | {"queries": 7, "label": names.index(row.label), "error": "why"}

    for target, endings in zip(
        planned.targets(planned.trained(study.store)), outcomes, strict=True
    ):
        endings = endings.split() if isinstance(endings, str) else endings
        for evaluation, ids in planned.evaluations.items():
            by_id = {row.id: row for row in evaluation.part.rows.rows}
            rows = [by_id[example_id] for example_id in ids]
            if isinstance(evaluation, CleanEvaluation):
                study.store.add_records(
                    evaluation.key(target), [classified(*p) for p in enumerate(rows)]
                )
            elif isinstance(evaluation, AttackEvaluation):
                records = [attacked(*pair) for pair in zip(rows, endings, strict=True)]
                study.store.add_records(evaluation.key(target), records)
            elif isinstance(evaluation, Audited):
                unbroken = [{"id": i, "outcome": "failed", "texts": []} for i in ids]
                for job in with_inputs(Job(target, evaluation, ids)):
                    if job.evaluation.name == "audited" and not job.stored(study.store):
                        study.store.add_records(job.key, unbroken)
                    elif job.part.split == "validation" and not job.stored(study.store):
                        rows = enumerate(job.part.rows.rows)
                        study.store.add_records(job.key, [classified(*p) for p in rows])


def surviving(count, examples):
    return ["failed"] * count + ["succeeded"] * (examples - count)


def printed(results, **options):
    console = Console(file=io.StringIO(), color_system=None, **options)
    print_sections(results.sections, console)
    return console.file.getvalue()


def flags_of(results):
    return {(f["method"], f["flag"]) for f in results.summary["flags"] if f["flag"] != "leakage"}
