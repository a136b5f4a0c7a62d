"""Where a study's MLflow runs are, and the database in its folder."""

import json
import logging
import os
import sqlite3
import sys
import time
import uuid
from collections.abc import Iterable
from contextlib import closing
from math import isnan
from pathlib import Path
from typing import Any
from urllib.parse import quote

from orchestrator.common.files import write_local
from orchestrator.common.keys import key_of

STATE_FILE, DATABASE, ARTIFACTS_FOLDER = "tracking.json", "mlflow.db", "mlflow-artifacts"
VIEW_TAG = "mlflow.sharedViewState."
NO_OUTSIDE_CALLS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}

_empty_database = b""


def server_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def database_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def read_state(out: Path) -> dict[str, Any]:
    """What was last published: `server`, `experiment`, `view`, `digest`, `folder`, `study`."""
    try:
        return dict(json.loads((out / STATE_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def write_state(out: Path, **state: Any) -> None:
    write_local(out / STATE_FILE, json.dumps(state, indent=2) + "\n")


def id_on_servers(out: Path, pinned: str) -> str:
    """Tells this folder's runs from others. A moved folder keeps its id; a copy gets a new one."""
    state = read_state(out)
    study, origin = state.get("study", pinned), Path(state.get("folder", out))
    is_copy = read_state(origin).get("study") == study and not origin.samefile(out)
    return key_of(study=study, folder=str(out))[:32] if is_copy else study


def quiet_client(uri: str) -> Any:
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)  # after the import, which sets its own
    return MlflowClient(uri)


def ensure_database(out: Path) -> None:
    """Make the folder's database if it is missing. A damaged one is set aside first."""
    global _empty_database
    database = out / DATABASE
    if database.exists() and not _is_sound(database):
        database.replace(database.with_name(f"mlflow-damaged-{int(time.time())}.db"))
    if database.exists():
        return
    if _empty_database:  # MLflow takes seconds to make one, so a process asks it once
        write_local(database, _empty_database)
        return
    # Killed while being created, a database never opens again; so it is named last.
    partial = database.with_name(f".{uuid.uuid4().hex}.db")
    quiet_client(database_uri(partial)).search_experiments()
    _empty_database = partial.read_bytes()
    partial.replace(database)


def follow_folder(out: Path) -> None:
    """Point the database at this folder's artifacts, if it was copied or moved from another.

    MLflow stores their absolute addresses, and has no call that changes them.
    """
    here = (out / ARTIFACTS_FOLDER).as_uri()
    with closing(sqlite3.connect(out / DATABASE)) as connection, connection:
        elsewhere = connection.execute(
            "select distinct artifact_location from experiments "
            "where artifact_location like ? and artifact_location != ?",
            (f"file:%/{ARTIFACTS_FOLDER}", here),
        ).fetchall()
        for (old,) in elsewhere:
            for table, column in ARTIFACT_COLUMNS.items():
                connection.execute(
                    f"update {table} set {column} = :here || substr({column}, length(:old) + 1) "
                    f"where substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"here": here, "old": old},
                )


def add_points(out: Path, run_id: str, now: int, points: Iterable[tuple[str, float, int]]) -> None:
    """Of a run's curves. MLflow's own client takes twenty times as long for each."""
    largest = sys.float_info.max  # which MLflow stores for infinity
    rows = (
        (
            name,
            0 if isnan(value) else max(-largest, min(value, largest)),
            step,
            isnan(value),
            now,
            run_id,
        )
        for name, value, step in points
    )
    with closing(sqlite3.connect(out / DATABASE, timeout=30)) as connection, connection:
        connection.executemany(
            "insert or ignore into metrics (key, value, step, is_nan, timestamp, run_uuid) "
            "values (?, ?, ?, ?, ?, ?)",
            rows,
        )


def _is_sound(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as connection:
            return bool(connection.execute("select * from alembic_version").fetchall())
    except sqlite3.DatabaseError as error:
        return "locked" in str(error)  # by a reader, which is no damage
