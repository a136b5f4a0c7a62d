"""The MLflow database in an output folder."""

import sqlite3
import time
import uuid
from contextlib import closing
from pathlib import Path

from orchestrator.common.files import write_local
from orchestrator.tracking.location import ARTIFACTS_FOLDER, DATABASE, database_uri

ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}

_empty_database = b""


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
    from mlflow import MlflowClient

    # Killed while being created, a database never opens again; so it is named last.
    partial = database.with_name(f".{uuid.uuid4().hex}.db")
    MlflowClient(database_uri(partial)).search_experiments()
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


def _is_sound(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as connection:
            return bool(connection.execute("select * from alembic_version").fetchall())
    except sqlite3.DatabaseError as error:
        return "locked" in str(error)  # by a reader, which is no damage
