"""Where a study's MLflow runs are, without importing MLflow."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from orchestrator.common.files import write_local
from orchestrator.common.keys import key_of

STATE_FILE, DATABASE, ARTIFACTS_FOLDER = "tracking.json", "mlflow.db", "mlflow-artifacts"
VIEW_TAG = "mlflow.sharedViewState."
NO_OUTSIDE_CALLS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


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
