"""What a release has stored opens, whole, in every later one."""

import csv
import shutil
import tarfile

import pytest

import orchestrator
from orchestrator.store.store import FORMAT
from tests.helpers import ROOT, spell_out_old_defaults


def numbers(out):
    with (out / "results.csv").open() as file:
        return {tuple(row[:-1]): float(row[-1]) for row in list(csv.reader(file))[1:]}


def by_cell(rows):
    """Without `settings`, which has what differs from the defaults of the day."""
    return {(*row[:3], *row[4:]): number for row, number in rows.items()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=range(1, FORMAT + 1))
def frozen(request, tmp_path):
    with tarfile.open(ROOT / f"tests/fixtures/study-format-{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_its_grid_finds_every_result_and_its_weights_load(frozen):
    before, grid, out = by_cell(numbers(frozen / "out")), frozen / "grid.yaml", frozen / "out"
    stored = contents(out / "store")
    spell_out_old_defaults(grid)
    without_audit = orchestrator.plan(grid, out, changes=["evaluation.audit=false"])
    assert [cell["status"] for cell in without_audit["cells"]] == ["done"] * 4
    assert orchestrator.run(grid, out, ray=False).summary["reused"] == 4
    assert stored.items() <= contents(out / "store").items()
    after = by_cell(numbers(out))
    for name, number in before.items():
        if "audited" not in name:
            assert after[name] == pytest.approx(number)
        elif name[-1] == "accuracy":  # the worst-case search corrects it
            assert after[name] <= number
    assert (orchestrator.export(frozen / "out", method="dsrm") / "model.safetensors").exists()


def test_it_reports_without_its_grid_data_or_model(frozen):
    before, stored = numbers(frozen / "out"), contents(frozen / "out/store")
    shutil.rmtree(frozen / "model")
    for name in ("grid.yaml", "colours.jsonl", "out/results.csv"):
        (frozen / name).unlink()
    assert orchestrator.status(frozen / "out")["state"] == "finished"
    assert orchestrator.rebuild(frozen / "out").ok
    after = numbers(frozen / "out")
    assert {name: after[name] for name in before} == pytest.approx(before)
    assert ((frozen / "out/mlflow.db").exists(), contents(frozen / "out/store")) == (True, stored)


def test_a_newer_format_is_refused_and_nothing_is_touched(frozen):
    (frozen / "out/store/format.json").write_text(f'{{"format": {FORMAT + 1}}}')
    before = contents(frozen)
    with pytest.raises(orchestrator.InputError, match="Upgrade robustness-orchestrator"):
        orchestrator.run(frozen / "grid.yaml", frozen / "out")
    with pytest.raises(orchestrator.InputError, match="Upgrade robustness-orchestrator"):
        orchestrator.rebuild(frozen / "out")
    assert contents(frozen) == before
