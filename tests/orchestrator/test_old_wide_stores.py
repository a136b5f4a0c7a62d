"""Summaries, searches, plug-ins and teams of workers, as a release has stored them."""

import csv
import json
import shutil
import tarfile

import pytest

import orchestrator
from orchestrator.store.store import FORMAT
from tests.helpers import ROOT, spell_out_old_defaults
from tests.orchestrator.test_old_stores import by_cell, contents, numbers

pytestmark = pytest.mark.usefixtures("blank_figures")
STUDIES = ("summaries", "search", "plugins")


@pytest.fixture(params=range(1, FORMAT + 1))
def frozen(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    with tarfile.open(ROOT / f"tests/fixtures/wide-study-format-{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def json_keys(value, path=""):
    if isinstance(value, dict):
        inner = (json_keys(item, f"{path}/{key}") for key, item in value.items())
    else:
        inner = (json_keys(item, path) for item in (value if isinstance(value, list) else ()))
    return {path}.union(*inner)


def columns(out):
    """Of every table and record in an output folder, with the place of each column of a CSV."""
    names = json_keys(json.loads((out / "summary.json").read_text()), "summary.json")
    for table in out.glob("*.csv"):
        header = next(csv.reader(table.read_text().splitlines()))
        names |= {(table.name, *placed) for placed in enumerate(header)}
    for file in out.glob("examples/*.jsonl"):
        names |= json_keys([json.loads(line) for line in file.read_text().splitlines()], "examples")
    return names


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.slow
def test_its_grid_finds_every_result_and_its_weights_load(frozen, name):
    grid, out, store = frozen / f"{name}.yaml", frozen / name, frozen / "store"
    spell_out_old_defaults(grid)
    before, released = by_cell(numbers(out)), json.loads((out / "plan.json").read_text())
    plan = orchestrator.plan(grid, out, store=store)
    assert [(c["cell"], c["status"]) for c in plan["cells"]] == [
        (c["cell"], "done") for c in released["cells"]
    ]
    assert json_keys(plan) >= json_keys(released)
    results = orchestrator.run(grid, out, store=store)
    assert (results.out, results.name, results.summary["trained"]) == (out, name, 0)
    assert {row: by_cell(numbers(out))[row] for row in before} == pytest.approx(before)
    exported = orchestrator.export(out, store=store, cell=plan["cells"][-1]["cell"])
    assert (exported / "model.safetensors").exists()


@pytest.mark.parametrize("name", STUDIES)
def test_it_reports_every_column_without_its_inputs(frozen, name):
    out, store = frozen / name, frozen / "store"
    before, released, stored = numbers(out), columns(out), contents(store)
    for path in [*frozen.iterdir(), *out.glob("*.csv"), out / "summary.json", out / "examples"]:
        if path not in (out, store):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    status = orchestrator.status(out, store=store)
    assert status["state"] == "finished"
    assert json_keys(status) >= json_keys(json.loads((out / "status.json").read_text()))
    assert orchestrator.rebuild(out, store=store).ok
    assert {row: numbers(out)[row] for row in before} == pytest.approx(before)
    assert released - columns(out) == set()
    assert contents(store) == stored
