"""Where a study's MLflow runs are, without importing MLflow."""

import json
import os
from pathlib import Path
from typing import Any

from orchestrator.common.files import write_local

STATE_FILE = "tracking.json"
NO_OUTSIDE_CALLS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def server_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def database_uri(database: Path) -> str:
    return f"sqlite:///{database}"


def read_state(out: Path) -> dict[str, Any]:
    """What was last published: `server`, `experiment`, `view`, `digest`."""
    try:
        return dict(json.loads((out / STATE_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def write_state(out: Path, **state: Any) -> None:
    write_local(out / STATE_FILE, json.dumps(state, indent=2) + "\n")
