"""Whole studies in this process, without the figures and MLflow that take most of their time."""

import shutil
from functools import cache
from unittest import mock

import orchestrator
from orchestrator import running
from orchestrator.report.scoring import StudyResults
from trainers import ClassificationTask, TrainingSettings, train
from trainers.methods import FineTune
from trainers.testing.toys import LABELS, toy_examples, toy_model


def without_outputs():
    return mock.patch.object(
        running, "write_report", lambda study, new, *_: StudyResults(study, new)
    )


def compute(grid, out, **options):
    with without_outputs():
        return orchestrator.run(grid, out, ray=False, quiet=True, **options)


def values(results, evaluation, metric="accuracy", by="method"):
    rows = (r for r in results.rows if (r["evaluation"], r["metric"]) == (evaluation, metric))
    return {row[by]: row["value"] for row in rows}


@cache
def _trained(epochs):
    settings = TrainingSettings(epochs=epochs, learning_rate=0.01, batch_size=8, select="last")
    task, examples = ClassificationTask.load(toy_model("bert"), LABELS, settings), toy_examples(72)
    folder = toy_model("bert").with_name(f"trained-{epochs}")
    return train(task, FineTune(), settings, examples, examples[:8], folder).checkpoints[0]


def copy_of_trained_toy(folder, epochs=12):
    return shutil.copytree(_trained(epochs), folder, dirs_exist_ok=True)
