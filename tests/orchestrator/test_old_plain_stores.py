"""Studies that left their settings at defaults which have changed since."""

import json
import shutil
import tarfile

import pandas
import pytest

import orchestrator
from orchestrator.store.store import FORMAT
from tests.helpers import ROOT
from tests.orchestrator.test_old_stores import contents, numbers

pytestmark = pytest.mark.usefixtures("blank_figures")
STUDIES = ("methods", "attacks", "audited", "search", "served", "summaries")


@pytest.fixture(params=range(1, FORMAT + 1))
def frozen(request, tmp_path):
    with tarfile.open(
        ROOT / f"tests/fixtures/plain-study-format-{request.param}.tar.xz"
    ) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("name", STUDIES)
def test_it_opens_with_the_keys_settings_and_numbers_that_it_had(frozen, name):
    out, store = frozen / name, frozen / "store"
    before, stored = numbers(out), contents(store)
    trials = pandas.read_csv(out / "trials.csv") if name == "search" else None
    for path in [*frozen.iterdir(), *out.glob("*.csv")]:
        if path not in (out, store):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert orchestrator.status(out, store=store)["state"] == "finished"
    assert orchestrator.rebuild(out, store=store).ok
    after = {row: value for row, value in numbers(out).items() if "guarantee" not in row[-1]}
    assert after == pytest.approx(before)
    if trials is not None:
        pandas.testing.assert_frame_equal(pandas.read_csv(out / "trials.csv"), trials)
    assert contents(store) == stored


def test_its_weights_are_exported_with_the_length_that_they_were_scored_at(frozen):
    record = frozen / "methods/study.json"  # adapters need their model, which is now here
    written_in = json.loads(record.read_text())["folder"]
    record.write_text(record.read_text().replace(written_in, str(frozen)))
    folder = orchestrator.export(frozen / "methods", store=frozen / "store", method="freelb")
    assert json.loads((folder / "tokenizer_config.json").read_text())["model_max_length"] == 128


def test_the_grid_that_it_wrote_finds_its_trained_cells(frozen):
    """That grid spells out every default of its time."""
    text = (frozen / "audited/grid.yaml").read_text()
    written_in = json.loads((frozen / "audited/study.json").read_text())["folder"]
    (frozen / "again.yaml").write_text(text.replace(written_in, str(frozen)))
    changes = ["training.select=accuracy", "datasets.0.keep_repeats=true"]
    plan = orchestrator.plan(
        frozen / "again.yaml", frozen / "audited", store=frozen / "store", changes=changes
    )
    assert {cell["cell"] for cell in plan["cells"]} == {
        row[5] for row in numbers(frozen / "audited")
    }


def test_a_study_of_a_later_release_is_refused(frozen):
    record = frozen / "methods/study.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"revision": 1000}))
    with pytest.raises(orchestrator.InputError, match="Upgrade robustness-orchestrator"):
        orchestrator.status(frozen / "methods", store=frozen / "store")
