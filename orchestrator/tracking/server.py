"""MLflow's UI in one process, with a study's saved view kept over Back and a reload.

MLflow applies a shared view only to the link's first load. The script below also stores its
columns as the browser's own, which is where MLflow looks on every later load.
"""

import os
import sys
from pathlib import Path
from typing import Any

from orchestrator.tracking.location import VIEW_TAG

KEEP_VIEW = r"""<script>(async () => {
  const [, id, key] = location.hash.match(/experiments\/(\d+)\/.*viewStateShareKey=(\w+)/) ?? [];
  if (!key || location.hash.includes("searchFilter=")) return;
  const answer = await fetch(`ajax-api/2.0/mlflow/experiments/get?experiment_id=${id}`);
  const view = (await answer.json()).experiment.tags.find(tag => tag.key === VIEW_TAG + key);
  const item = `MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`;
  const stored = JSON.parse(localStorage.getItem(item));
  localStorage.setItem(item, JSON.stringify({ ...stored, ...JSON.parse(view.value) }));
})()</script>""".replace("VIEW_TAG", repr(VIEW_TAG))


def serve(host: str, port: int, backend: str) -> None:
    """What `mlflow ui` starts, without its supervisor and its dozen processes for jobs."""
    import uvicorn  # first: seeing it, MLflow turns on its checks of hosts and origins
    from mlflow.server import app as pages
    from mlflow.server import constants

    os.environ.update(
        {
            constants.BACKEND_STORE_URI_ENV_VAR: backend,
            constants.REGISTRY_STORE_URI_ENV_VAR: backend,
            constants.SERVE_ARTIFACTS_ENV_VAR: "true",
            constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
            constants.ARTIFACTS_DESTINATION_ENV_VAR: "./mlartifacts",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
    )
    from mlflow.server.fastapi_app import app
    from mlflow.server.handlers import initialize_backend_stores

    def index() -> Any:
        page = Path(str(pages.static_folder), "index.html").read_text(encoding="utf-8")
        return page.replace("</head>", f"{KEEP_VIEW}</head>", 1)

    initialize_backend_stores(backend, backend, os.environ[constants.ARTIFACT_ROOT_ENV_VAR])
    pages.view_functions["serve"] = index
    uvicorn.run(app, host=host, port=port, log_level="warning")


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]), os.environ["MLFLOW_BACKEND_STORE_URI"])
