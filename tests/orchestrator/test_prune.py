"""Freeing weights, and doing without them."""

import json
import shutil
import tarfile

import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator import InputError, api, pruning, running
from orchestrator.cli import app
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.record import hold_cells, recorded_study, save_record
from orchestrator.report.scoring import StudyResults
from orchestrator.store.output_folder import claimed
from tests.helpers import ROOT, toy_grid
from tests.orchestrator.computing import compute
from tests.orchestrator.filling import fill, surviving
from tests.orchestrator.test_old_stores import contents
from tests.orchestrator.test_search import grid_of, run_trials

ATTACK = {"examples": 4, "attacks": ["deepwordbug"], "audit": False}
QUICK = {"epochs": 1, "learning_rate": 0.01, "batch_size": 24}


def with_weights(store):
    return {path.parts[-4] for path in store.glob("cells/*/*/epoch-*/model.safetensors")}


def recorded(study):
    """As a run leaves it, with a file for the weights of each cell that was filled by hand."""
    study.store.create()
    running._fill_store(study, api.Progress(quiet=True))
    save_record(study)
    hold_cells(study)
    store = study.out.parent / study.store.root
    for path in store.glob("cells/*/*.json"):
        if not (manifest := json.loads(path.read_text()))["files"]:
            (folder := store / manifest["folder"] / "epoch-1").mkdir(parents=True)
            (folder / "model.safetensors").write_text("12345")
            path.write_text(json.dumps(manifest | {"files": {"epoch-1/model.safetensors": 5}}))
    return study


def filled(folder, out, methods, **changes):
    grid = toy_grid(folder, methods=methods, **{"evaluation": ATTACK} | changes)
    study = running.prepare(grid, folder / out, folder / "store")
    for cell in study.cells:
        if not cell.trained(study.store):
            fill(study, cell, surviving(2, 4))
    return recorded(study)


def keys(study):
    return {cell.key for cell in study.cells}


def test_losing_trials_go_and_every_number_stays(tmp_path):
    grid, out = grid_of(tmp_path, 8, evaluation=ATTACK | {"examples": 30}), tmp_path / "out"
    study, _ = run_trials(running.prepare(grid, out))
    for cell in study.cells:
        fill(study, cell, surviving(9, 30))
    before, stored = StudyResults(recorded(study)), with_weights(out / "store")
    assert before.ok

    untouched, planned = contents(out), orchestrator.prune(out)
    assert contents(out) == untouched
    assert {cell["cell"] for cell in planned["cells"]} == stored - keys(study) != set()
    assert orchestrator.prune(out, yes=True) == planned | {"removed": True}
    assert with_weights(out / "store") == keys(study)
    after = compute(grid, out)
    assert (after.rows, after.trial_rows) == (before.rows, before.trial_rows)
    assert (after.summary["trained"], orchestrator.prune(out)["cells"]) == (0, [])


def test_an_unfinished_search_keeps_all_its_trials(tmp_path):
    study, ran = run_trials(running.prepare(grid_of(tmp_path), tmp_path / "out"), batches=1)
    pruned = orchestrator.prune(recorded(study).out, yes=True, finished=True, unclaimed=True)
    assert (pruned["cells"], len(ran) > 1) == ([], True)


def test_shared_weights_go_when_their_last_holder_prunes(tmp_path):
    both = keys(filled(tmp_path, "a", ["finetune", "pgd"]))
    filled(tmp_path, "b", ["pgd"])
    first = filled(tmp_path, "a", ["finetune"])
    pruned = orchestrator.prune(first.out, yes=True, unclaimed=True)
    assert any(str(tmp_path / "b") in kept["why"] for kept in pruned["kept"])
    second = filled(tmp_path, "b", ["finetune"])
    orchestrator.prune(first.out, yes=True, unclaimed=True)
    assert with_weights(tmp_path / "store") == both
    assert orchestrator.prune(second.out, yes=True)["bytes"] == 5
    assert with_weights(tmp_path / "store") == keys(first)


def test_a_copy_of_a_folder_frees_nothing_of_the_original(tmp_path):
    original = filled(tmp_path, "a", ["finetune", "pgd"])
    shutil.copytree(original.out, tmp_path / "copy")
    copy = filled(tmp_path, "copy", ["finetune"])
    orchestrator.prune(copy.out, yes=True, finished=True, unclaimed=True)
    assert with_weights(tmp_path / "store") == keys(original)


def test_a_study_that_starts_during_a_prune_keeps_its_weights(tmp_path, monkeypatch):
    study, real = filled(tmp_path, "a", ["finetune"]), pruning.remove_weights

    def late(*arguments):
        filled(tmp_path, "b", ["finetune"])
        return real(*arguments)

    monkeypatch.setattr(pruning, "remove_weights", late)
    assert orchestrator.prune(study.out, yes=True, finished=True)["cells"] == []
    assert study.store.has_weights(study.cells[0].key)


def test_a_study_that_claims_too_late_sees_that_the_weights_are_going(tmp_path, monkeypatch):
    study, seen = filled(tmp_path, "a", ["finetune"]), []
    grid = toy_grid(tmp_path, evaluation=ATTACK | {"examples": 5})
    pending = PendingWork.of(running.prepare(grid, tmp_path / "b", tmp_path / "store"))
    real = pruning.remove_weights

    def look():
        seen.append((pending.has_lost_weights(study.store), with_weights(tmp_path / "store")))
        return ()

    monkeypatch.setattr(pruning, "remove_weights", lambda store, going, _: real(store, going, look))
    assert not pending.has_lost_weights(study.store)
    orchestrator.prune(study.out, yes=True, finished=True)
    assert seen == [(True, keys(study))]


def test_it_is_refused_during_a_run_and_with_a_damaged_claim(tmp_path):
    other, study = filled(tmp_path, "b", ["pgd"]), filled(tmp_path, "a", ["finetune"])
    with claimed(study.out), pytest.raises(InputError, match="A run is using"):
        orchestrator.prune(study.out, yes=True)
    for path in (tmp_path / "store/studies").glob("*/*.json"):
        path.write_text(path.read_text()[:20])
    with pytest.raises(InputError, match="is damaged, so it is unknown"):
        orchestrator.prune(study.out, yes=True, unclaimed=True)
    assert with_weights(tmp_path / "store") == keys(study) | keys(other)


def test_finished_spares_a_cell_with_work_left_and_a_timeout_trains_nothing(tmp_path):
    study = running.prepare(toy_grid(tmp_path, seeds=[0, 1], evaluation=ATTACK), tmp_path / "out")
    timed_out, unscored = study.cells
    fill(study, timed_out, "failed failed failed timed_out")
    fill(study, unscored, surviving(2, 4))
    (target,) = unscored.targets(unscored.trained(study.store))
    study.store.files.remove(f"evaluations/{unscored.jobs(target)[-1].key}")
    orchestrator.prune(recorded(study).out, yes=True, finished=True)
    assert with_weights(study.out / "store") == {unscored.key}
    assert PendingWork.of(study).cells == [unscored]


@pytest.mark.parametrize("is_repeatable", [True, False])
def test_only_new_work_trains_a_cell_again(tmp_path, is_repeatable):
    grid, out = toy_grid(tmp_path, training=QUICK), tmp_path / "out"
    first = compute(grid, out)
    if not is_repeatable:  # as if another device had trained it, and given other weights
        (path,) = out.glob("store/cells/*/*.json")
        manifest = json.loads(path.read_text()) | {"checkpoints": {"epoch-1": "other"}, "loss": 9}
        path.write_text(json.dumps(manifest))
        first = compute(grid, out)
    for weights in out.glob("store/cells/**/*.safetensors"):
        weights.unlink()
    again = compute(grid, out)
    assert (again.rows, again.summary["trained"]) == (first.rows, 0)
    with pytest.raises(InputError, match="--restore-weights"):
        orchestrator.export(out)

    grid["evaluation"] = {"examples": 4, "perturbations": ["typo"]}
    assert orchestrator.plan(grid, out)["cells"][0]["status"] == "missing"
    more = compute(grid, out)
    assert (more.ok, more.summary["trained"], more.cells[0].trained.has_weights) == (True, 1, True)
    assert all(row in more.rows for row in first.rows) == is_repeatable
    assert more.cells[0].trained.loss != 9

    said = CliRunner().invoke(app, ["prune", str(out), "--finished", "--yes"]).output
    assert ("finetune, seed 0" in said, with_weights(out / "store")) == (True, set())
    assert compute(grid, out, restore_weights=True).rows == more.rows
    assert (orchestrator.export(out, quiet=True) / "model.safetensors").exists()


def test_on_a_store_of_the_first_release_only_untested_trials_go(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/wide-study-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = tmp_path / "store"

    def numbers():
        studies = (recorded_study(tmp_path / n, store) for n in ("search", "plugins"))
        return [
            (r.rows, r.trial_rows, [s.trained for s in r.cells]) for r in map(StudyResults, studies)
        ]

    before = numbers()
    pruned = orchestrator.prune(tmp_path / "search", yes=True, store=store, finished=True)
    assert {cell["why"] for cell in pruned["cells"]} == {"losing trial"}
    assert numbers() == before
