"""Why work that the folder's last run had finished is to be done again."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.common.escaping import spreadsheet
from orchestrator.common.keys import keyed_settings
from orchestrator.evaluations.computation import Job
from orchestrator.grid.cells import settings_json
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import SourcedModel, Training, parts_of
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import cell_names
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.study import Study
from orchestrator.store.output_folder import RECORD_FILE

MAX_NAMED = 3
PLACE = ("dataset", "model", "method", "seed")
SCORE = ("eval_dataset", "split", "evaluation", "evaluation_settings")
CORRECTED = "this release has corrected it"


def why_redone(study: Study, pending: PendingWork) -> list[str]:
    """One sentence for each cause, with the cells that it affects."""
    if not pending or not (last := LastRun.read(study.out)):
        return []
    keys, groups = {cell.key for cell in study.cells}, defaultdict(list)
    untrained = set(pending.untrained)
    for cell, name in cell_names(study.cells).items():
        rows = last.rows_of(cell, keys)
        if rows and cell in untrained and cell.training:
            if rows[0]["cell"] == cell.key and cell.trained(study.store):
                groups["Trained again", "the weights are needed and were removed"].append(name)
            elif stored := study.store.cell(rows[0]["cell"]):
                causes = last.training_changes(stored.provenance, cell.training)
                groups["Trained again", ", and ".join(causes) or CORRECTED].append(name)
        elif rows:
            scored = {tuple(row[column] for column in SCORE) for row in rows}
            for job in pending.unevaluated.get(cell, ()):
                evaluation, part = job.evaluation, job.evaluation.part
                where = spreadsheet(part.dataset), part.split
                was_scored = (*where, evaluation.name, settings_json(evaluation.settings)) in scored
                follows_others = evaluation.is_late or bool(evaluation.expected_queries)  # an audit
                if was_scored and not job.done and not follows_others:
                    why = ", and ".join(last.evaluation_changes(job, study)) or CORRECTED
                    groups[f"Scored again by {evaluation.name}", why].append(name)
    return [f"{what}, because {why}: {_listed(names)}." for (what, why), names in groups.items()]


class LastRun:
    def __init__(self, rows: Iterator[dict[str, str]], record: dict[str, Any]) -> None:
        self._rows: dict[tuple[str, ...], list[dict[str, str]]] = defaultdict(list)
        for row in rows:
            self._rows[tuple(row[column] for column in PLACE)].append(row)
        self._plugins = record["plugins"]
        self._inputs = [plain for plain in record["inputs"].values() if isinstance(plain, dict)]
        self._known = {plain.get("identity") for plain in self._inputs}
        self._witnesses = {plain["id"] for plain in self._inputs if "answers" in plain}
        self._known |= {d for plain in self._inputs for d in plain.get("splits", {}).values()}

    @classmethod
    def read(cls, out: Path) -> "LastRun | None":
        try:
            with (out / "results.csv").open(encoding="utf-8", newline="") as file:
                return cls(csv.DictReader(file), json.loads((out / RECORD_FILE).read_bytes()))
        except (OSError, ValueError, KeyError, csv.Error):
            return None

    def rows_of(self, cell: PlannedCell, keys: set[str]) -> list[dict[str, str]]:
        """Those with its settings, or else those of the one cell in its place that has left."""
        columns = cell.cell.columns
        rows = self._rows.get(tuple(str(spreadsheet(columns[name])) for name in PLACE), [])
        if same := [row for row in rows if row["settings"] == columns["settings"]]:
            return same
        gone = [row for row in rows if row["cell"] not in keys]
        return gone if len({row["cell"] for row in gone}) == 1 else []

    def training_changes(self, stored: Mapping[str, Any], unit: Training) -> Iterator[str]:
        method, now = stored["method"], unit.method.identity
        yield from _changed_settings(method["settings"], now["settings"], "")
        yield from _changed_settings(stored["training"], keyed_settings(unit.settings), "training.")
        if method.get("source") != now.get("source") and unit.method.plugin:
            yield f"the code of {Path(unit.method.plugin.path).name} has changed"
        elif method["version"] != now["version"]:
            yield f"this release has corrected {now['name']}"
        if stored["model"]["identity"] != unit.model.identity:
            yield self._model_change(unit.model)
        for split, rows in (("train", unit.train_rows), ("validation", unit.validation_rows)):
            if stored["rows"][split] != rows:
                yield f"the {split} rows have changed"
        if list(stored["labels"]) != list(unit.labels):
            yield "the classes have another order"
        if stored.get("workers", 1) != unit.workers:
            yield f"resources.workers is now {unit.workers}"
        for name, tool in unit.tools.items():
            if stored.get("tools", {}).get(name) != tool.key:
                yield f"the {tool.name} that it borrows has changed"

    def evaluation_changes(self, job: Job, study: Study) -> list[str]:
        evaluation, target = job.evaluation, job.target
        causes = [] if evaluation.part.digest in self._known else ["its rows have changed"]
        if not target.checkpoint and target.labels:
            changed = (
                part for part in parts_of(target.model)[:1] if part.identity not in self._known
            )
            causes += [self._model_change(part) for part in changed]
        witness = target.model.witness if isinstance(target.model, SourcedModel) else {}
        if witness and not causes and self._witnesses and witness["id"] not in self._witnesses:
            causes.append(f"{target.model.source} now gives other answers")
        resources = [*evaluation.resources, *(r for d in target.defences for r in d.resources)]
        causes += [
            f"the {kind} {resource.name} has changed"
            for kind, resource in resources
            if resource.identity not in (*self._known, resource.name)
        ]
        return causes or [
            f"the code of {Path(plugin.path).name} has changed"
            for name, plugin in study.grid.plugins.items()
            if name in self._plugins and self._plugins[name]["source"] != plugin.source
        ]

    def _model_change(self, model: Any) -> str:
        if isinstance(model, Pretrained) and model.revision:
            return f"{model.source} is at another revision"
        pinned: Any = next(
            (p.get("pinned") for p in self._inputs if p.get("source") == model.source), {}
        )
        before, after = (
            {n: f["sha256"] for n, f in (p or {}).items()} for p in (pinned, model.pinned)
        )
        files = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
        return f"{model.source} has changed" + (f" ({_listed(files)})" if before and files else "")


def _changed_settings(
    before: Mapping[str, Any], now: Mapping[str, Any], prefix: str
) -> Iterator[str]:
    for name in {**before, **now}:
        if before.get(name) != now.get(name):
            old, new = (json.dumps(settings.get(name)) for settings in (before, now))
            yield f"{prefix}{name} went from {old} to {new}"


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - MAX_NAMED:,} more" if names[MAX_NAMED:] else ""
    return "; ".join(names[:MAX_NAMED]) + more
