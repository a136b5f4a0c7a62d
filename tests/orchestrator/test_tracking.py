import json
import math
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from unittest import mock
from urllib.parse import quote

import optuna
import pytest
import requests
from mlflow import MlflowClient

from orchestrator.report import outputs
from orchestrator.report.tables.searches import write_optuna
from orchestrator.running import prepare
from orchestrator.tracking.location import add_points, ensure_database
from orchestrator.tracking.publish import publish
from tests.browser import chromium_page, needs_chromium
from tests.helpers import toy_grid
from tests.orchestrator.filling import fill, surviving


def published(tmp_path, out, methods=("finetune", "freelb"), name="toy"):
    """A filled study, with stand-ins for its files, since drawing the real ones is slow."""
    evaluation = {"examples": 4, "attacks": ["deepwordbug"], "audit": False}
    study = prepare(
        toy_grid(tmp_path, name=name, methods=list(methods), evaluation=evaluation), out
    )
    study.store.create()
    study.pins.save()
    shutil.rmtree(out / "figures", ignore_errors=True)
    (out / "figures").mkdir()
    (out / "tables.md").write_text(" ".join(methods))
    for cell, method in zip(study.cells, methods, strict=True):
        (out / f"figures/{method}.png").write_text(method)
        if not cell.trained(study.store):
            fill(study, cell, surviving(2, 4))
    with mock.patch.multiple(outputs, _write_figures=lambda _: {}, write_files=lambda *_: None):
        _, described = outputs.write_outputs(study)
    (out / "grid.yaml").unlink()
    assert publish(out, described) is None


def runs_in(database):
    client = MlflowClient(f"sqlite:///{quote(str(database))}")
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client, client.search_runs(experiments)


def by_name(out):
    return {run.info.run_name: run for run in runs_in(out / "mlflow.db")[1]}


def artifacts(out):
    files = (out / "mlflow-artifacts").glob("*/artifacts/**/*.*")
    return {file.name: file.read_text() for file in files}


def test_a_copy_leaves_the_originals_artifacts_alone(tmp_path):
    published(tmp_path, tmp_path / "a b")
    before = artifacts(tmp_path / "a b")
    copy = shutil.copytree(tmp_path / "a b", tmp_path / "copy")
    published(tmp_path, copy, ["finetune"])
    assert (artifacts(tmp_path / "a b"), artifacts(copy)["tables.md"]) == (before, "finetune")


@pytest.mark.parametrize("methods", [("finetune", "freelb"), ("finetune", "freelb", "pgd")])
def test_a_moved_folder_keeps_its_runs_and_does_not_make_the_old_path(tmp_path, methods):
    old, new = tmp_path / "old 100%_é", tmp_path / "new"
    published(tmp_path, old)
    client, _ = runs_in(old / "mlflow.db")
    ids = {name: run.info.run_id for name, run in by_name(old).items()}
    client.log_text(ids["freelb, seed 0"], "mine", "notes.txt")
    state = json.loads((old / "tracking.json").read_text())
    released = {name: state[name] for name in ("server", "experiment", "view", "digest")}
    (old / "tracking.json").write_text(json.dumps(released))
    old.rename(new)
    published(tmp_path, new, methods)
    assert not old.exists()
    assert {name: run.info.run_id for name, run in by_name(new).items()}.items() >= ids.items()
    assert all(run.info.artifact_uri.startswith(new.as_uri()) for run in by_name(new).values())
    assert artifacts(new)["notes.txt"] == "mine"


@pytest.mark.parametrize("name", ["what?", "a%20b", "#1 100%", "a;b&c=%(d)s"])
def test_any_folder_name_holds_its_own_databases(tmp_path, name):
    out = tmp_path / "runs" / name
    published(tmp_path, out)
    write_optuna(out / "optuna.db", {})
    assert [path.name for path in out.parent.iterdir()] == [name]
    assert set(by_name(out)) == {"toy", "finetune, seed 0", "freelb, seed 0"}
    assert artifacts(out)["tables.md"] == "finetune freelb"
    assert optuna.get_all_study_names(f"sqlite:///{quote(str(out))}/optuna.db") == []


def test_a_database_is_made_under_any_name(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.tracking.location._empty_database", b"")
    (out := tmp_path / "a%20b? #%(c)s").mkdir()
    ensure_database(out)
    assert list(tmp_path.rglob("*")) == [out, out / "mlflow.db"]
    with closing(sqlite3.connect(out / "mlflow.db")) as connection:
        assert connection.execute("select count(*) from runs").fetchall() == [(0,)]


def test_on_a_shared_database_a_copy_has_its_own_runs(tmp_path, monkeypatch):
    (shared := tmp_path / "shared").mkdir()
    ensure_database(shared)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shared}/mlflow.db")
    first, copy = tmp_path / "first", tmp_path / "copy"

    def studies():
        runs = runs_in(shared / "mlflow.db")[1]
        assert all(run.data.tags["orchestrator.in_grid"] == "True" for run in runs)
        return len({run.data.tags["orchestrator.study"] for run in runs})

    published(tmp_path, first)
    published(tmp_path, shutil.copytree(first, copy), ["finetune"])
    assert studies() == 2
    published(tmp_path, copy.rename(tmp_path / "moved copy"), ["finetune"])
    assert studies() == 2
    published(tmp_path, first.rename(tmp_path / "moved"))
    assert (studies(), first.exists()) == (2, False)


def test_what_has_left_the_grid_is_marked_and_its_files_go(tmp_path):
    published(tmp_path, out := tmp_path / "out")
    runs_in(out / "mlflow.db")[0].log_text(by_name(out)["toy"].info.run_id, "", "figures/mine.txt")
    published(tmp_path, out, ["finetune"])
    assert set(artifacts(out)) == {"tables.md", "finetune.png", "mine.txt"}
    assert "freelb, seed 0 (no longer in the grid)" in by_name(out)
    published(tmp_path, out)
    assert set(by_name(out)) == {"toy", "finetune, seed 0", "freelb, seed 0"}


def test_a_runs_duration_is_its_training_time(tmp_path):
    environment = dict(os.environ)
    published(tmp_path, out := tmp_path / "out")
    durations = {name: r.info.end_time - r.info.start_time for name, r in by_name(out).items()}
    assert durations == {"toy": 6000, "finetune, seed 0": 3000, "freelb, seed 0": 3000}
    assert dict(os.environ) == environment


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The folder of a study that was moved, and the link that `orchestrator ui` prints for it."""
    folder = tmp_path_factory.mktemp("ui")
    published(folder, folder / "old")
    out = (folder / "old").rename(folder / "what? a%20b")
    command = [sys.executable, "-m", "orchestrator", "ui", str(out), "--no-browser", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield out, process.stdout.readline().strip()
        finally:
            process.terminate()


@pytest.mark.slow
def test_the_ui_serves_a_moved_folders_files_to_this_machine_alone(served):
    out, link = served
    query = {"run_uuid": by_name(out)["toy"].info.run_id, "path": "tables.md"}
    address = f"{link.partition('/#')[0]}/get-artifact"
    assert requests.get(address, query).text == "finetune freelb"
    assert requests.get(address, query, headers={"Host": "example.org"}).status_code == 403


@pytest.mark.slow
def test_a_real_server_gets_the_runs_and_loses_the_files_that_left(served, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server := served[1].partition("/#")[0])
    published(tmp_path, out := tmp_path / "out", name="remote")
    published(tmp_path, out, ["finetune"], name="remote")
    client = MlflowClient(server)
    experiment = client.get_experiment_by_name("remote").experiment_id
    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    assert runs["finetune, seed 0"].data.metrics["deepwordbug/accuracy"] == 0.5
    figures = client.list_artifacts(runs["remote"].info.run_id, "figures")
    assert [figure.path for figure in figures] == ["figures/finetune.png"]
    assert not (out / "mlflow.db").exists()


@pytest.mark.slow
@needs_chromium
def test_the_link_shows_the_cells_side_by_side_in_mlflows_own_page(served):
    with chromium_page() as page:
        page.set_viewport_size({"width": 1920, "height": 900})
        assert "localStorage.setItem(item" not in page.goto(served[1]).text()
        page.get_by_role("columnheader", name="deepwordbug/accuracy").first.wait_for()
        assert page.get_by_role("link", name="freelb, seed 0").is_enabled()


def test_a_study_that_grew_does_not_end_in_the_future(tmp_path):
    published(tmp_path, out := tmp_path / "out", ["finetune"])
    published(tmp_path, out, ["finetune", "freelb", "pgd", "smart", "r3f"])
    assert by_name(out)["toy"].info.end_time <= 1000 * time.time()


def test_points_that_are_added_at_once_read_like_mlflows_own(tmp_path):
    ensure_database(tmp_path)
    client, values = runs_in(tmp_path / "mlflow.db")[0], [0.5, math.nan, math.inf, -math.inf]
    ours, theirs = (client.create_run("0").info.run_id for _ in range(2))
    add_points(tmp_path, ours, 7, [("loss", value, step) for step, value in enumerate(values)])
    for step, value in enumerate(values):
        client.log_metric(theirs, "loss", value, 7, step)
    ours, theirs = (
        sorted((m.step, m.timestamp, str(m.value)) for m in client.get_metric_history(run, "loss"))
        for run in (ours, theirs)
    )
    assert (len(ours), ours) == (4, theirs)
