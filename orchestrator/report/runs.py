"""What MLflow should hold for a study, as plain data."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from orchestrator.common.keys import flat_settings, key_of
from orchestrator.evaluations.evaluation import Evaluation
from orchestrator.planning.names import evaluation_names, search_names, study_names
from orchestrator.planning.scores import Scores
from orchestrator.planning.searches import Search
from orchestrator.report.description import ChildRun, Point
from orchestrator.report.scoring import StudyResults
from orchestrator.report.tables.searches import trial_states


def child_runs(results: StudyResults) -> list[ChildRun]:
    """One for each cell that has a result or has failed, then each search before its trials."""
    names, by_dataset = study_names(results.study), defaultdict(list)
    for each in results.study.cells:  # so an attack keeps one name where datasets differ in it
        by_dataset[each.dataset].append(each)
    evaluations = {
        e: n for cells in by_dataset.values() for e, n in evaluation_names(cells).items()
    }
    runs = [
        _run_of(scores, names[scores.planned], evaluations)
        for scores in results.cells
        if (scores.trained or scores.metrics or scores.failures)
        and not scores.planned.cell.awaits_search
    ]
    for search, name in search_names(results.study).items():
        runs += _runs_of_search(search, name)
    return runs


def safe_name(name: str) -> str:
    """MLflow refuses most punctuation, and with one bad name a whole batch."""
    plain = name.replace("=", "-")
    safe = re.sub(r"[^\w .-]|\.(?=\.)|^\.", "_", plain)[:100]
    return safe if safe == plain else f"{safe}-{key_of(name=name)[:6]}"


def _run_of(scores: Scores, name: str, evaluations: Mapping[Evaluation, str]) -> ChildRun:
    planned, cell = scores.planned, scores.planned.cell
    training = planned.training.settings if planned.training else cell.training
    parameters = (
        {name: value for name, value in cell.columns.items() if name != "settings"}
        | flat_settings(cell.method.value.instance, "method.")
        | (flat_settings(training, "training.") if cell.trains else {})
        | {"training.max_length": planned.untrained.max_length}
    )
    metrics = {f"training/{metric}": value for metric, value in scores.training.items()}
    for evaluation, found in scores.metrics.items():
        other = [] if evaluation.part.dataset == cell.dataset.display else [evaluation.part.dataset]
        group = "/".join(map(safe_name, [*other, evaluations.get(evaluation, evaluation.name)]))
        metrics |= {f"{group}/{metric}": value for metric, value in found.items()}
    if scores.search:
        metrics["search/trials"] = scores.search.settings.trials
    tags = {
        "cell": planned.key,
        "model_revision": planned.untrained.model.identity,
        "flags": " ".join(f"{flag.name}: {flag.message}" for flag in scores.flags),
        "failure": " ".join(f"{unit}: {f.cause}" for unit, f in scores.failures.items()),
    }
    return ChildRun(
        identity=key_of(cell=planned.key, columns=cell.columns),
        name=name,
        status="FAILED" if scores.failures else "FINISHED" if scores.is_complete else "RUNNING",
        parameters={safe_name(name): str(value) for name, value in parameters.items()},
        tags={name: value[:5000] for name, value in tags.items()},
        results={name: float(value) for name, value in metrics.items()},
        curves=list(_curves(scores)),
    )


def _runs_of_search(search: Search, name: str) -> Iterator[ChildRun]:
    template, settings = search.template, search.settings
    identity = key_of(
        search=template.columns, settings=settings.model_dump(exclude={"trials", "training_seed"})
    )
    parameters = {"objective": settings.objective, "direction": search.direction}
    parameters |= {safe_name(f"range.{n}"): str(span) for n, span in template.space.items()}
    status = "FINISHED" if search.winner else "FAILED" if search.is_finished else "RUNNING"
    yield ChildRun(identity, f"{name}, search", status, parameters, {"winner": str(search.winner)})
    for number, values, state in trial_states(search):
        own = ChildRun("", "", "FAILED", {safe_name(n): str(v) for n, v in values.items()})
        if scores := search.trials.get(number):
            own = _run_of(scores, "", {})
        yield replace(
            own,
            identity=key_of(search=identity, trial=number, cell=own.identity),
            name=f"{name}, trial {number}",
            tags=own.tags
            | {"split": "validation", "failure": search.causes.get(number, "")[:5000]},
            # Apart from the test split's metrics, so that no chart mixes them.
            results={f"trial/{n}": float(value) for n, value in (own.results | state).items()},
            parent=identity,
        )


def _curves(scores: Scores) -> Iterator[Point]:
    if not scores.trained:
        return
    for axis, records in (("step", scores.trained.steps), ("epoch", scores.trained.epochs)):
        names = {name: f"per_{axis}/{safe_name(name)}" for name in set().union(*records) - {axis}}
        for record in records:
            for name in sorted(record.keys() - {axis}):
                yield Point(names[name], float(record[name]), int(record[axis]))
    for name, value in scores.trained.step_means.items():
        yield Point(f"mean_of_steps/{safe_name(name)}", float(value))
