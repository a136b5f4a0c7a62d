"""Bringing MLflow up to date: a parent run per study, a child run per cell."""

import json
import logging
import os
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from unittest import mock

from orchestrator.common.errors import first_line
from orchestrator.common.keys import file_hash, key_of
from orchestrator.common.redaction import without_secrets
from orchestrator.report.results import Results
from orchestrator.tracking import location
from orchestrator.tracking.runs import PARENT, ChildRun, Point, child_runs

ARTIFACTS = (
    *("tables.md", "tables.tex", "report.html", "results.csv", "statistics.csv", "trials.csv"),
    *("grid.yaml", "provenance.json", "figures/*.png", "figures/*.pdf", "tables/*.table.csv"),
)
# By default one call to a server that is down blocks for minutes.
PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}
STUDY_TAG, IDENTITY_TAG, DIGEST_TAG = (f"orchestrator.{n}" for n in ("study", "run", "digest"))
IN_GRID_TAG = "orchestrator.in_grid"
MAX_COLUMNS, MAX_TAG = 12, 5000


def publish(results: Results, rebuild: bool = False) -> str | None:
    """Returns a warning if MLflow failed. The results are on disk by now, so that loses nothing.

    With `rebuild`, MLflow is checked even if nothing has changed since it was last written.
    """
    out, study_id = results.out, results.study.pins.study
    server = None if results.study.grid.is_smoke else location.server_uri()
    shown = server and without_secrets(server)
    children = child_runs(results)
    files = [file for pattern in ARTIFACTS for file in sorted(out.glob(pattern))]
    digest = key_of(
        runs=[_digest(child) for child in children], files=[file_hash(f) for f in files]
    )
    state = location.read_state(out)
    is_current = (state.get("server"), state.get("digest")) == (shown, digest)
    if is_current and not rebuild and (server or (out / "mlflow.db").exists()):
        return None
    environment = PATIENCE | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"} | dict(os.environ)
    try:
        with mock.patch.dict(os.environ, environment | location.NO_OUTSIDE_CALLS):
            writer = _Writer(server, results, study_id)
            writer.write(children, files)
    except Exception as error:
        cause = without_secrets(first_line(error))[:300]
        return (
            f"MLflow at {shown or out / 'mlflow.db'} was not updated: {cause} The results are "
            f"safe, and the next run will send them."
        )
    location.write_state(
        out, server=shown, experiment=writer.experiment, view=study_id, digest=digest
    )
    return None


def _digest(child: ChildRun) -> str:
    return key_of(run=repr(child))


def _side_by_side(children: list[ChildRun], parent_id: str, study_id: str) -> dict[str, Any]:
    """A saved view. By default the UI folds the cells into their parent and shows no metric."""
    names = dict.fromkeys(
        name for child in children if child.parent == PARENT for name in child.results
    )
    shown = [
        name for name in names if name.endswith(("/accuracy", "/rouge_l", "/bound", "/seconds"))
    ][:MAX_COLUMNS]
    return {
        "searchFilter": f"{_of_study(study_id)} AND tags.`{IN_GRID_TAG}` = 'True'",
        "orderByKey": "tags.`mlflow.runName`",
        "orderByAsc": True,
        "selectedColumns": [f"metrics.`{name}`" for name in shown],
        "runsExpanded": {parent_id: True},
    }


def _is_sound(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as connection:
            return bool(connection.execute("select * from alembic_version").fetchall())
    except sqlite3.DatabaseError as error:
        return "locked" in str(error)  # by a reader, which is no damage


def _of_study(study_id: str) -> str:
    return f"tags.`{STUDY_TAG}` = '{study_id}'"


class _Writer:
    def __init__(self, server: str | None, results: Results, study_id: str) -> None:
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        self._results, self._study_id = results, study_id
        database = results.out / "mlflow.db"
        if not server and database.exists() and not _is_sound(database):
            database.replace(database.with_name(f"mlflow-damaged-{int(time.time())}.db"))
        if not server and not database.exists():
            # Killed while being created, a database never opens again; so it is named last.
            partial = database.with_name(f".{uuid.uuid4().hex}.db")
            MlflowClient(location.database_uri(partial)).search_experiments()
            partial.replace(database)
        self._client = MlflowClient(server or location.database_uri(database))
        is_remote = bool(server and server.startswith(("http", "databricks")))
        self.experiment = self._experiment(None if is_remote else results.out / "mlflow-artifacts")

    def write(self, children: list[ChildRun], files: list[Path]) -> None:
        existing = {run.data.tags.get(IDENTITY_TAG): run for run in self._existing()}
        parent = existing.get(PARENT) or self._create(PARENT, self._results.name)
        in_grid = {PARENT, *(child.identity for child in children)}
        for identity, run in existing.items():
            if run.data.tags.get(IN_GRID_TAG) != str(identity in in_grid):
                self._client.set_tag(run.info.run_id, IN_GRID_TAG, str(identity in in_grid))
        ids = {PARENT: parent.info.run_id}
        for child in children:
            held = existing.get(child.identity)
            ids[child.identity] = self._write_child(child, held, ids[child.parent])
        for file in files:
            folder = None if file.parent == self._results.out else file.parent.name
            self._client.log_artifact(parent.info.run_id, str(file), folder)
        tables = (self._results.out / "tables.md").read_text(encoding="utf-8").partition("\n\n")[2]
        if len(tables) > MAX_TAG:
            whole = tables[: MAX_TAG - 100].rpartition("|\n\n")[0]
            tables = f"{whole and whole + '|'}\n\nAll tables are in tables.md, under Artifacts."
        self._client.set_tag(parent.info.run_id, "mlflow.note.content", tables)
        view = json.dumps(_side_by_side(children, parent.info.run_id, self._study_id))
        self._client.set_experiment_tag(
            self.experiment, f"mlflow.sharedViewState.{self._study_id}", view
        )
        summary = self._results.summary
        status = (
            "FAILED" if summary["failed"] else "RUNNING" if summary["unfinished"] else "FINISHED"
        )
        self._client.set_terminated(parent.info.run_id, status)

    def _write_child(self, child: ChildRun, run: Any, parent_id: str) -> str:
        from mlflow.entities import Metric, Param, RunTag

        held = run.data.tags if run else {}
        if (held.get("mlflow.parentRunId"), held.get(DIGEST_TAG)) == (parent_id, _digest(child)):
            return run.info.run_id
        logged = run.data.metrics if run else {}
        curve_names = {point.name for point in child.curves}
        outdated = any(child.results.get(n) != v for n, v in logged.items() if n not in curve_names)
        # MLflow cannot take a metric back, so a run with outdated or half-sent ones is replaced.
        if run and (outdated or DIGEST_TAG not in held):
            self._client.delete_run(run.info.run_id)
            run, logged = None, {}
        run_id = (run or self._create(child.identity, child.name)).info.run_id
        points = [*child.curves, *(Point(*item) for item in child.results.items())]
        now = int(time.time() * 1000)
        tags = {name: value for name, value in child.tags.items() if value or name in held}
        tags |= {"mlflow.parentRunId": parent_id, "mlflow.runName": child.name}
        self._client.log_batch(
            run_id,
            metrics=[
                Metric(name, value, now, step) for name, value, step in points if name not in logged
            ],
            params=[Param(*item) for item in child.parameters.items()],
            tags=[RunTag(*item) for item in tags.items()],
        )
        self._client.set_terminated(run_id, child.status)
        self._client.set_tag(run_id, DIGEST_TAG, _digest(child))
        return run_id

    def _experiment(self, artifacts: Path | None) -> str:
        name = self._results.name
        while (found := self._client.get_experiment_by_name(name)) is not None:
            if found.lifecycle_stage == "active":
                return found.experiment_id
            name += " (again)"  # a deleted experiment keeps its name
        tags = {"mlflow.experimentKind": "custom_model_development"}  # not the GenAI view
        return self._client.create_experiment(name, artifacts and artifacts.as_uri(), tags)

    def _existing(self) -> Iterator[Any]:
        token, ours = None, _of_study(self._study_id)
        while True:
            page = self._client.search_runs([self.experiment], ours, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _create(self, identity: str, name: str) -> Any:
        tags = {STUDY_TAG: self._study_id, IDENTITY_TAG: identity, IN_GRID_TAG: "True"}
        return self._client.create_run(self.experiment, tags=tags, run_name=name)
