"""What MLflow should hold for a study, as plain data."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.keys import flat_settings, key_of
from orchestrator.report.names import cell_names, evaluation_names
from orchestrator.report.results import Results
from orchestrator.report.scores import CellScores


class Point(NamedTuple):
    name: str
    value: float
    step: int = 0


@dataclass(frozen=True)
class ChildRun:
    identity: str
    name: str
    status: str
    parameters: dict[str, str]
    tags: dict[str, str]
    results: dict[str, float]
    curves: list[Point]


def child_runs(results: Results) -> list[ChildRun]:
    """One for each cell that has a result or has failed."""
    planned = [scores.planned for scores in results.cells]
    names, by_dataset = cell_names(planned), defaultdict(list)
    for each in planned:  # so that an attack keeps one name where datasets differ in its budget
        by_dataset[each.dataset].append(each)
    evaluations = {
        e: n for cells in by_dataset.values() for e, n in evaluation_names(cells).items()
    }

    runs = []
    for scores in results.cells:
        if not (scores.trained or scores.metrics or scores.failures):
            continue
        cell = scores.planned.cell
        training = scores.planned.training.settings if scores.planned.training else cell.training
        parameters = (
            {name: value for name, value in cell.columns.items() if name != "settings"}
            | flat_settings(cell.method.value.instance, "method.")
            | (flat_settings(training, "training.") if cell.trains else {})
            | {"training.max_length": training.max_length}
        )
        groups = [(evaluations[evaluation], found) for evaluation, found in scores.metrics.items()]
        groups += [("training", scores.training), ("all_attacks", scores.all_attacks or {})]
        tags = {
            "cell": scores.planned.key,
            "model_revision": scores.planned.untrained.model.identity,
        }
        tags["flags"] = " ".join(f"{flag}: {message}" for flag, message in scores.flags)
        tags["failure"] = " ".join(f"{unit}: {f.cause}" for unit, f in scores.failures.items())
        runs.append(
            ChildRun(
                identity=key_of(cell=scores.planned.key, columns=cell.columns),
                name=names[scores.planned],
                status="FAILED"
                if scores.failures
                else "FINISHED"
                if scores.is_complete
                else "RUNNING",
                parameters={safe_name(name): str(value) for name, value in parameters.items()},
                tags={name: value[:5000] for name, value in tags.items()},
                results={
                    f"{safe_name(group)}/{metric}": float(value)
                    for group, found in groups
                    for metric, value in found.items()
                },
                curves=list(_curves(scores)),
            )
        )
    return runs


def safe_name(name: str) -> str:
    """MLflow refuses most punctuation, and with one bad name a whole batch."""
    plain = name.replace("=", "-")
    safe = re.sub(r"[^\w .-]|\.(?=\.)|^\.", "_", plain)[:180]
    return safe if safe == plain else f"{safe}-{key_of(name=name)[:6]}"


def _curves(scores: CellScores) -> Iterator[Point]:
    if not scores.trained:
        return
    for axis, records in (("step", scores.trained.steps), ("epoch", scores.trained.epochs)):
        for record in records:
            for name in sorted(record.keys() - {axis}):
                yield Point(f"per_{axis}/{safe_name(name)}", record[name], int(record[axis]))
    for name, value in scores.trained.step_means.items():
        yield Point(f"mean_of_steps/{safe_name(name)}", value)
