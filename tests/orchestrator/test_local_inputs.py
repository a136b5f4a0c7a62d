"""A result is filed under what was really read, and is redone only when that changes."""

import json
import os
import re
import shutil
import stat
import tarfile
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest

import orchestrator
from evaluators.attacks import downloads
from orchestrator import InputError, running
from orchestrator.common.keys import code_key
from orchestrator.common.progress import Progress
from orchestrator.execution.in_process import InProcessExecutor
from orchestrator.models.pretrained import MODEL_FILES
from orchestrator.models.shipping import Locator, ship
from orchestrator.planning.input_names import Names
from orchestrator.report.outputs import write_outputs
from orchestrator.store.store import Store
from tests.helpers import ROOT, spell_out_old_defaults, toy_grid, toy_summaries_grid, write_toy_data
from tests.orchestrator.computing import compute, copy_of_trained_toy, values, without_outputs
from trainers.testing import toy_model

OVERWRITER = """
import shutil
from trainers.methods import FineTune

class Overwriter(FineTune):
    name = "overwriter"
    source: str
    target: str

    def after_epoch(self, context):
        shutil.copytree(self.source, self.target, dirs_exist_ok=True)
        return {}
"""


@pytest.fixture
def model(tmp_path):
    return copy_of_trained_toy(tmp_path / "model")


def finish(study):
    with InProcessExecutor() as executor, without_outputs():
        return running.complete(study, executor, Progress(quiet=True))


def keys(grid, out, **options):
    """The first cell's key, and those of its evaluations, as a run would record them."""
    study = running.prepare(grid, out, **options)
    study.store.create()
    running.save_record(study)
    cell = study.cells[0]
    return [cell.key, *(job.key for job in cell.jobs(cell.untrained))]


@pytest.mark.parametrize("method", ["none", "finetune"])
def test_a_model_that_is_overwritten_after_planning_is_refused(tmp_path, model, method):
    grid = toy_grid(tmp_path, models=[str(model)], methods=[method])
    study = running.prepare(grid, tmp_path / "out")
    copy_of_trained_toy(model, epochs=1)
    with mock.patch.object(running, "rehearse", return_value=()):  # which would see it first
        (failure,) = finish(study).summary["failures"]
    assert "has changed since the study was planned (model.safetensors)" in failure["cause"]
    assert not [*tmp_path.glob("out/store/evaluations/*"), *tmp_path.glob("out/store/cells/*")]

    study = running.prepare(grid, tmp_path / "out")
    (model / "model.safetensors").touch()
    assert finish(study).ok


def test_a_model_that_is_overwritten_while_it_trains_leaves_no_cell(tmp_path, model):
    (tmp_path / "plugin.py").write_text(OVERWRITER)
    other = copy_of_trained_toy(tmp_path / "other", epochs=1)
    method = {"name": "overwriter", "source": str(other), "target": str(model)}
    plugins = [str(tmp_path / "plugin.py")]
    grid = toy_grid(tmp_path, models=[str(model)], methods=[method], plugins=plugins)
    (failure,) = compute(grid, tmp_path / "out").summary["failures"]
    assert "has changed since" in failure["cause"]
    assert not list(tmp_path.glob("out/store/cells/*/*.json"))


def test_synonyms_that_change_after_planning_are_refused(tmp_path, model):
    (synonyms := tmp_path / "synonyms.json").write_text('{"door": ["car"]}')
    attacks = [{"name": "textbugger", "min_similarity": None}]
    evaluation = {"examples": 3, "attacks": attacks, "synonyms": str(synonyms)}
    grid = toy_grid(tmp_path, models=[str(model)], methods=["none"], evaluation=evaluation)
    study = running.prepare(grid, tmp_path / "out")
    synonyms.write_text('{"door": ["sky"]}')
    (failure,) = finish(study).summary["failures"]
    assert (failure["unit"], "synonyms.json" in failure["cause"]) == ("textbugger", True)


@pytest.mark.parametrize("as_released", [False, True])
def test_export_refuses_a_folder_that_is_no_longer_what_was_scored(tmp_path, model, as_released):
    out = tmp_path / "out"
    grid = toy_grid(tmp_path, models=[str(model)], methods=["none", "finetune"])
    assert values(compute(grid, out), "clean")["none"] == 1
    if as_released:
        record = json.loads((out / "study.json").read_text())
        for recorded in record["inputs"].values():
            recorded.pop("pinned", None)
        (out / "study.json").write_text(json.dumps(record))
    before = os.umask(0o022)
    try:
        exported = orchestrator.export(out, method="none")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(file.stat().st_mode) for file in exported.iterdir()} == {0o644}

    copy_of_trained_toy(model, epochs=1)
    with pytest.raises(InputError, match="has changed since"):
        orchestrator.export(out, tmp_path / "again", method="none")
    assert not (tmp_path / "again").exists()
    shutil.rmtree(model)  # a whole checkpoint does not need what it was trained from
    assert (orchestrator.export(out, method="finetune") / "model.safetensors").exists()


def test_a_tokenizers_other_files_are_keyed_and_shipped_and_notes_are_not(tmp_path, model):
    grid, out = toy_grid(tmp_path, models=[str(model)]), tmp_path / "out"
    (model / "bpe.codes").write_text("a b")
    (model / "trainer_state.json").write_text("{}")
    first = keys(grid, out)
    (model / "notes.txt").write_text("tried on Tuesday")
    (model / "trainer_state.json").unlink()
    assert keys(grid, out) == keys(grid, tmp_path / "elsewhere", store=out / "store") == first
    (model / "bpe.codes").write_text("a c")
    assert not set(keys(grid, out)) & set(first)

    study = running.prepare(grid, out)
    ship(study.store, study.models.values())
    shipped = Locator(study.store).path(study.cells[0].untrained.model)
    assert shipped.is_relative_to(out)
    assert ((shipped / "bpe.codes").read_text(), (shipped / "notes.txt").exists()) == ("a c", False)
    (model / "bpe.codes").write_text("a b")
    assert keys(grid, out) == first


def test_every_file_that_a_tokenizer_of_transformers_reads_is_keyed():
    models = Path(find_spec("transformers").origin).parent / "models"
    sources = " ".join(file.read_text() for file in models.glob("*/tokenization_*.py"))
    tables = re.findall(r"^VOCAB_FILES_NAMES = \{(.*?)\}", sources, re.DOTALL | re.MULTILINE)
    names = set(re.findall(r': "([\w.-]+)"', " ".join(tables)))
    assert {"bpe.codes", "merges.txt"} <= names
    assert [name for name in names if not any(fnmatch(name, p) for p in MODEL_FILES)] == []


def test_wordnets_content_is_in_the_keys_that_use_it(tmp_path, monkeypatch):
    (wordnet := tmp_path / "wordnet").mkdir()
    monkeypatch.setattr(downloads, "wordnet_root", lambda: str(wordnet))
    grid = toy_grid(tmp_path, evaluation={"attacks": ["pwws", "deepwordbug"], "audit": False})

    def with_nouns(text):
        (wordnet / "data.noun").write_text(text)
        return keys(grid, tmp_path / "out")

    first, second = with_nouns("cat"), with_nouns("mouse")
    assert [a == b for a, b in zip(first, second, strict=True)] == [True, True, False, True]
    assert with_nouns("cat") == first

    study = running.prepare(grid, tmp_path / "out")
    (wordnet / "data.noun").write_text("another node's")
    with pytest.raises(InputError, match="Install the same on every node"):
        Locator(study.store).paths([*study.cells[0].evaluations][1].resources)


def test_only_the_bertscores_that_were_wrong_are_redone(tmp_path_factory):
    def with_scorer_in(name):
        folder = tmp_path_factory.mktemp("scorer")
        scorer = shutil.copytree(toy_model("bert"), folder / name)
        evaluation = {"perturbations": ["typo"], "bertscore_model": str(scorer)}
        return keys(toy_summaries_grid(folder, evaluation=evaluation), folder / "out")

    sound, misread = with_scorer_in("bert"), with_scorer_in("test5")
    assert (sound[:-1] == misread[:-1], sound[-1] == misread[-1]) == (True, False)


def test_a_key_follows_code_and_not_its_comments():
    plain = code_key("def f(x):\n    return x + 1\n")
    assert plain == code_key('"""Doc."""\n\ndef f( x ):  # why\n    "Doc."\n    return (x + 1)\n')
    others = ("x + 2", "x + 1.0", "x + True", "x - 1", "x + '1'", "1 + x", "None", "0")
    assert len({plain, *(code_key(f"def f(x):\n    return {o}\n") for o in others)}) == 9
    assert code_key('"A"\nprompt = __doc__') != code_key('"B"\nprompt = __doc__')


def test_an_old_name_goes_to_the_first_content_and_stays_with_it(tmp_path):
    (store := Store(str(tmp_path))).create()
    first = Names(store)
    assert (first.name("one", "old"), first.name("two", "old")) == ("old", "two")
    first.save()
    later = Names(store, {"three": "old"})
    assert [later.name(content, "new") for content in ("two", "one")] == ["two", "old"]
    assert later.name("three", "old") == "three"


def test_a_released_study_survives_a_comment_and_a_note(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/wide-study-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    plugin, grid = tmp_path / "embedding_noise.py", tmp_path / "plugins.yaml"
    spell_out_old_defaults(grid)
    plugin.write_text(f"# A new comment.\n{plugin.read_text()}")
    (tmp_path / "model/notes.txt").write_text("the one from March")
    where = {"out": tmp_path / "plugins", "store": tmp_path / "store"}
    assert compute(grid, **where).summary["reused"] == 4
    assert orchestrator.status(**where)["state"] == "finished"

    plugin.write_text(plugin.read_text().replace("output.losses", "2 * output.losses"))
    assert orchestrator.plan(grid, **where)["redone"] == [
        "Trained again, because the code of embedding_noise.py has changed: "
        "embedding_noise, seed 0."
    ]


def test_plan_says_why_stored_work_is_redone(tmp_path, model):
    write_toy_data(tmp_path / "data/train.jsonl")
    write_toy_data(tmp_path / "data/test.jsonl", 9, seed=1)
    named = {"models": [str(model)], "datasets": [str(tmp_path / "data")]}
    grid, out = toy_grid(tmp_path, methods=["none", "finetune"], **named), tmp_path / "out"
    write_outputs(compute(grid, out).study, ())

    def reasons(*changes):
        return orchestrator.plan(grid, out, changes=changes)["redone"]

    assert reasons() == reasons("seeds=[0, 1]") == reasons("evaluation.perturbations=[typo]") == []
    assert reasons("training.epochs=2") == [
        "Trained again, because training.epochs went from 6 to 2: finetune, seed 0."
    ]
    write_toy_data(tmp_path / "data/test.jsonl", 10, seed=1)
    assert reasons() == [
        "Scored again by clean, because its rows have changed: none, seed 0; finetune, seed 0."
    ]
    write_toy_data(tmp_path / "data/test.jsonl", 9, seed=1)
    copy_of_trained_toy(model, epochs=1)
    assert reasons() == [
        f"Scored again by clean, because {model} has changed (model.safetensors): none, seed 0.",
        f"Trained again, because {model} has changed (model.safetensors): finetune, seed 0.",
    ]
