"""Bringing MLflow up to date: a parent run per study, a child run per cell."""

import io
import json
import os
import textwrap
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any
from urllib.parse import unquote, urlparse

from rich.console import Console

from orchestrator.common.environment import environment
from orchestrator.common.errors import first_line
from orchestrator.common.escaping import markdown, without_secrets
from orchestrator.common.keys import file_hash, key_of
from orchestrator.report.description import PARENT, ChildRun, Description, Point
from orchestrator.report.formats.text import print_table
from orchestrator.tracking import location
from orchestrator.tracking.location import ensure_database, follow_folder

ARTIFACTS = (
    *("tables.md", "tables.tex", "report.html", "results.csv", "statistics.csv", "trials.csv"),
    *("grid.yaml", "provenance.json", "figures/*.png", "figures/*.pdf", "tables/*.table.csv"),
    *("tables/*.table.tex", "references.bib"),
)
# By default one call to a server that is down blocks for minutes.
PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}
STUDY_TAG, IDENTITY_TAG, DIGEST_TAG = (f"orchestrator.{n}" for n in ("study", "run", "digest"))
IN_GRID_TAG = "orchestrator.in_grid"
LEFT_THE_GRID = " (no longer in the grid)"
MAX_COLUMNS, MAX_TAG = 12, 5000
SENT_TAG, MARK_LENGTH, MAX_MARKS = "orchestrator.sent", 10, 350
"""Short hashes of the files that a server has, as many as fit in a tag."""
MAX_FAILED_FILES = 3


def publish(out: Path, study: Description, rebuild: bool = False) -> str | None:
    """Returns a warning if MLflow failed. The results are on disk by now, so that loses nothing.

    With `rebuild`, MLflow is checked even if nothing has changed since it was last written.
    """
    pinned, children = study.study_id, study.runs
    server = None if study.is_smoke else location.server_uri()
    shown = server and without_secrets(server)
    shared_id = location.id_on_servers(out, pinned)
    study_id, database = shared_id if server else pinned, out / location.DATABASE
    files = [file for pattern in ARTIFACTS for file in sorted(out.glob(pattern))]
    digest = key_of(
        runs=[_digest(child) for child in children], files=[file_hash(f) for f in files]
    )
    if experiment := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        digest = key_of(digest=digest, experiment=experiment)
    state = {"server": shown, "digest": digest, "folder": str(out), "study": shared_id}
    is_current = state.items() <= location.read_state(out).items()
    if is_current and not rebuild and (server or database.exists()):
        return None
    try:
        # Beside the scheduler, it must not undo what the other thread has set meanwhile.
        with mlflow_environment(restore_all=current_thread() is main_thread()):
            writer = _Writer(server, out, study, study_id)
            writer.write(children, files)
    except Exception as error:
        cause = without_secrets(first_line(error))[:300]
        return (
            f"MLflow at {shown or database} was not updated: {cause} The results are "
            f"safe, and the next run will send them.{_advice(server)}"
        )
    location.write_state(out, experiment=writer.experiment, view=study_id, **state)
    return None


def _advice(server: str | None) -> str:
    if (server or "").startswith("databricks") and not os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        return " Databricks needs MLFLOW_EXPERIMENT_NAME, set to a path in the workspace."
    return ""


def mlflow_environment(restore_all: bool) -> AbstractContextManager[None]:
    defaults = PATIENCE | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}
    # A pooled connection would go on using a database that has been deleted or set aside.
    defaults["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"
    unset = {name: value for name, value in defaults.items() if name not in os.environ}
    return environment(unset | location.NO_OUTSIDE_CALLS, restore_all)


def _digest(child: ChildRun) -> str:
    return key_of(run=repr(child), duration=_duration(child))


def _duration(child: ChildRun) -> int:
    """The milliseconds that its cell trained for. MLflow would show how long publishing took."""
    seconds = child.results.get("training/seconds", child.results.get("trial/training/seconds", 0))
    return round(1000 * seconds)


def _is_abandoned(artifacts: str) -> bool:
    """Whether this address lies in an output folder that has since been moved or deleted."""
    folder = Path(unquote(urlparse(artifacts).path))
    is_ours = artifacts.startswith("file:") and folder.name == location.ARTIFACTS_FOLDER
    return is_ours and not folder.parent.exists()


def _side_by_side(study: Description, parent_id: str, study_id: str) -> dict[str, Any]:
    """A saved view. By default the UI folds the cells into their parent and shows no metric."""
    names = dict.fromkeys(
        name for child in study.runs if child.parent == PARENT for name in child.results
    )
    ends = dict.fromkeys(f"/{name}" for name in (*study.main_metrics, "bound", "training/seconds"))
    shown = [name for end in ends for name in names if f"/{name}".endswith(end)][:MAX_COLUMNS]
    return {
        "searchFilter": f"{_of_study(study_id)} AND tags.`{IN_GRID_TAG}` = 'True'",
        "orderByKey": "tags.`mlflow.runName`",
        "orderByAsc": True,
        "selectedColumns": [f"metrics.`{name}`" for name in shown],
        "runsExpanded": {parent_id: True},
    }


def _note(study: Description) -> str:
    """MLflow draws a Markdown table without gaps, so the main ones stand as preformatted text."""
    note = ""
    for section in (section for section in study.sections if section.tables):
        console = Console(file=(table := io.StringIO()), width=100, color_system=None)
        print_table(replace(section.tables[0], notes=()), console)
        lines = textwrap.indent(table.getvalue(), "    ")
        part = f"**{markdown(section.title)}.** {markdown(section.verdict)}\n{lines}\n"
        if len(note + part) < MAX_TAG - 100:
            note += part
    return f"{note}All tables are in report.html, under Artifacts."


def _of_study(study_id: str) -> str:
    return f"tags.`{STUDY_TAG}` = '{study_id}'"


class _Writer:
    def __init__(self, server: str | None, out: Path, study: Description, study_id: str) -> None:
        self._out, self._study, self._study_id = out, study, study_id
        self._is_own = not server
        if not server:
            ensure_database(out)
            follow_folder(out)
        self._client = location.quiet_client(
            server or location.database_uri(out / location.DATABASE)
        )
        self._is_remote = is_remote = bool(server and server.startswith(("http", "databricks")))
        self.experiment = self._experiment(None if is_remote else out / location.ARTIFACTS_FOLDER)

    def write(self, children: list[ChildRun], files: list[Path]) -> None:
        existing = {run.data.tags.get(IDENTITY_TAG): run for run in self._existing()}
        total = sum(map(_duration, children))
        parent = existing.get(PARENT) or self._create(PARENT, self._study.name, total)
        in_grid = {PARENT, *(child.identity for child in children)}
        for identity, run in existing.items():
            self._mark(run, identity in in_grid)
        ids = {PARENT: parent.info.run_id}
        for child in children:
            held = existing.get(child.identity)
            ids[child.identity] = self._write_child(child, held, ids[child.parent])
        self._client.set_tag(parent.info.run_id, "mlflow.note.content", _note(self._study))
        view = json.dumps(_side_by_side(self._study, parent.info.run_id, self._study_id))
        self._client.set_experiment_tag(self.experiment, location.VIEW_TAG + self._study_id, view)
        summary = self._study.summary
        status = (
            "FAILED" if summary["failed"] else "RUNNING" if summary["unfinished"] else "FINISHED"
        )
        end = min(parent.info.start_time + total, int(time.time() * 1000))
        self._client.set_terminated(parent.info.run_id, status, end)
        self._write_artifacts(parent, files)  # last, since another server may hold them

    def _mark(self, run: Any, is_in_grid: bool) -> None:
        name = run.info.run_name.removesuffix(LEFT_THE_GRID) + ("" if is_in_grid else LEFT_THE_GRID)
        if run.info.run_name != name:
            self._client.set_tag(run.info.run_id, "mlflow.runName", name)
        if run.data.tags.get(IN_GRID_TAG) != str(is_in_grid):
            self._client.set_tag(run.info.run_id, IN_GRID_TAG, str(is_in_grid))

    def _write_artifacts(self, parent: Any, files: list[Path]) -> None:
        """Replace the study's files. What the user has added under other names stays."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        repository = get_artifact_repository(parent.info.artifact_uri, self._client.tracking_uri)
        names = {file.relative_to(self._out).as_posix(): file for file in files}
        sent = json.loads(parent.data.tags.get(SENT_TAG, "[]")) if self._is_remote else []
        marks, errors = [], []
        for name, file in names.items():
            mark = key_of(name=name, content=file_hash(file))[:MARK_LENGTH]
            try:
                if mark not in sent:
                    repository.log_artifact(str(file), name.rpartition("/")[0] or None)
                marks.append(mark)
            except Exception as error:  # one file may be too large for the server
                errors.append(f"{name} was not sent ({first_line(error)}).")
                if len(errors) == MAX_FAILED_FILES:
                    break
        self._client.set_tag(parent.info.run_id, SENT_TAG, json.dumps(marks[:MAX_MARKS]))
        if errors:
            raise OSError(f"it has all the runs, but {errors[0]}")
        for folder in {pattern.rpartition("/")[0] or None for pattern in ARTIFACTS}:
            for held in repository.list_artifacts(folder):
                if held.path not in names and any(fnmatch(held.path, p) for p in ARTIFACTS):
                    repository.delete_artifacts(held.path)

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
        run = run or self._create(child.identity, child.name, _duration(child))
        run_id = run.info.run_id
        curves, now = (
            [point for point in child.curves if point.name not in logged],
            int(time.time() * 1000),
        )
        if self._is_own:  # MLflow keeps each name's latest value apart, so that goes through it
            latest = {point.name: point for point in curves}
            earlier = (point for point in curves if point is not latest[point.name])
            location.add_points(self._out, run_id, now, earlier)
            curves = [*latest.values()]
        points = [*curves, *(Point(*item) for item in child.results.items())]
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
        self._client.set_terminated(run_id, child.status, run.info.start_time + _duration(child))
        self._client.set_tag(run_id, DIGEST_TAG, _digest(child))
        return run_id

    def _experiment(self, artifacts: Path | None) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or self._study.name
        while (found := self._client.get_experiment_by_name(name)) is not None:
            is_lost = artifacts and _is_abandoned(found.artifact_location)
            if found.lifecycle_stage == "active" and not is_lost:
                return found.experiment_id
            name += " (again)"  # an experiment that cannot be used keeps its name
        tags = {"mlflow.experimentKind": "custom_model_development"}  # not the GenAI view
        return self._client.create_experiment(name, artifacts and artifacts.as_uri(), tags)

    def _existing(self) -> Iterator[Any]:
        token, ours = None, _of_study(self._study_id)
        while True:
            page = self._client.search_runs([self.experiment], ours, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _create(self, identity: str, name: str, duration: int) -> Any:
        tags = {STUDY_TAG: self._study_id, IDENTITY_TAG: identity, IN_GRID_TAG: "True"}
        start = int(time.time() * 1000) - duration
        return self._client.create_run(self.experiment, start, tags, name)
