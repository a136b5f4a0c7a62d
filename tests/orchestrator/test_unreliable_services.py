"""Stores and MLflow servers that fail now and then."""

import json
import os
import sys
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

import orchestrator
from orchestrator.common.files import Files
from orchestrator.execution import cluster
from orchestrator.store.store import Store
from tests.helpers import toy_grid
from tests.orchestrator.computing import compute


def test_a_snapshot_that_cannot_be_stored_does_not_fail_the_cell(tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise OSError("the bucket timed out")

    monkeypatch.setattr(Store, "add_snapshot", fail)
    grid = toy_grid(tmp_path, training={"epochs": 1, "checkpoint_seconds": 0})
    assert compute(grid, tmp_path / "out").ok
    assert "A snapshot was not stored: the bucket timed out" in capsys.readouterr().out


def test_s3_gets_time_to_answer(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    files = Files("s3://a:b@bucket/x?scheme=http&region=us-east-1&endpoint_override=127.0.0.1:9")
    _, (options,) = files.filesystem.__reduce__()
    assert (options["request_timeout"], options["endpoint_override"]) == (120, "127.0.0.1:9")


def test_a_miss_that_nfs_remembers_is_looked_up_again(tmp_path, monkeypatch):
    files, opened, really_open = Files(str(tmp_path)), [], os.open
    files.write("cells/a/1.json", b"x")
    real = files.filesystem

    def remembering(name, missing):
        def call(*given, **options):
            return (
                getattr(real, name)(*given, **options)
                if f"{tmp_path}/cells" in opened
                else missing()
            )

        return call

    def not_found():
        raise FileNotFoundError

    files.filesystem = SimpleNamespace(
        get_file_info=remembering("get_file_info", list),
        open_input_stream=remembering("open_input_stream", not_found),
    )
    monkeypatch.setattr(
        os, "open", lambda path, *more: opened.append(path) or really_open(path, *more)
    )
    assert files.names("cells/a", ".json") == ["cells/a/1.json"]
    opened.clear()
    assert files.read("cells/a/1.json") == b"x"


def test_variables_that_a_job_has_set_are_not_set_twice(monkeypatch):
    asked = {}
    ray = SimpleNamespace(init=lambda **options: asked.update(options), shutdown=lambda: None)
    monkeypatch.setitem(sys.modules, "ray", ray)
    job = {"runtime_env": {"env_vars": {"HF_HUB_DISABLE_TELEMETRY": "true"}}}
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps(job))
    with cluster.joined_ray("auto"):
        variables = asked["runtime_env"]["env_vars"]
    assert set(cluster.WORKER_ENVIRONMENT) - set(variables) == {"HF_HUB_DISABLE_TELEMETRY"}


@pytest.mark.slow
@pytest.mark.usefixtures("blank_figures")
def test_a_refused_file_costs_only_itself_in_the_experiment_that_is_named(
    tmp_path, monkeypatch, capsys
):
    send = LocalArtifactRepository.log_artifact

    def refuse_the_page(self, file, folder=None):
        if file.endswith("report.html"):
            raise OSError("too large")
        send(self, file, folder)

    monkeypatch.setattr(LocalArtifactRepository, "log_artifact", refuse_the_page)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Shared/ours")
    orchestrator.run(toy_grid(tmp_path), out := tmp_path / "out", ray=False)
    assert "report.html was not sent (too large)" in capsys.readouterr().err
    client = MlflowClient(f"sqlite:///{out}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("/Shared/ours").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    assert list(out.glob("mlflow-artifacts/**/results.csv"))
