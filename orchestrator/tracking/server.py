"""MLflow's UI in one process."""

import os
import sys


def serve(host: str, port: int, backend: str) -> None:
    """What `mlflow ui` starts, without its supervisor and its dozen processes for jobs."""
    import uvicorn  # first: seeing it, MLflow turns on its checks of hosts and origins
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

    initialize_backend_stores(backend, backend, os.environ[constants.ARTIFACT_ROOT_ENV_VAR])
    uvicorn.run(app, host=host, port=port, log_level="warning")


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]), os.environ["MLFLOW_BACKEND_STORE_URI"])
