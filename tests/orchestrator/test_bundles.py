"""Passing a study on: to a reviewer, to a colleague, and to people who rate its texts."""

import csv
import json
import os
import shutil
import zipfile

import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator import InputError
from orchestrator.cli.commands import app
from tests.helpers import read_jsonl, toy_grid, write_grid, write_toy_data
from tests.orchestrator.computing import compute
from trainers.testing.toys import toy_model

PLUGIN = """
import os
from trainers.methods import FineTune

os.environ["PLUGIN_RAN"] = "1"

class Mine(FineTune):
    name = "mine"
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Its grid, model and data lie in three folders of one person's."""
    home = tmp_path_factory.mktemp("ada_lovelace")
    shutil.copytree(toy_model("bert"), home / "models/toy")
    write_toy_data(home / "data/colours.jsonl", 300)
    grid = toy_grid(
        home / "data",
        models=["../models/toy"],
        methods=["finetune", {"like": "finetune", "as": "plain", "defence": "normalise"}],
        search={"trials": 2, "objective": "clean/accuracy", "min_clean": 0},
        evaluation={"attacks": ["any_unicode"], "examples": 24, "transfer_matrix": True},
    )
    file = write_grid(home / "grids/toy.yaml", grid)
    assert compute(file, home / "out").ok
    return home, orchestrator.bundle(home / "out", home / "toy.zip", weights=True)


def altered(file, target, change):
    with zipfile.ZipFile(file) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    change(files)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return target


def in_json(pattern, change):
    def edit(files):
        name = next(name for name in files if name.endswith(".json") and pattern(name))
        change(content := json.loads(files[name]))
        files[name] = json.dumps(content)

    return edit


def test_a_bundle_names_no_folder_and_is_verified_without_them(study, tmp_path):
    home, file = study
    with zipfile.ZipFile(file) as archive:
        assert {"report.html", "tables.tex", "trials.csv"} <= {*archive.namelist()}
        assert [n for n in archive.namelist() if b"ada_lovelace" in archive.read(n)] == []
    copy = shutil.copy(file, tmp_path)
    hidden = home.rename(home.with_name("gone"))
    try:
        found = orchestrator.verify(copy, tmp_path / "kept")
    finally:
        hidden.rename(home)
    assert (found["differences"], found["replayed_cells"]) == ([], 2)
    assert found["replayed_texts"] > 2 * 24
    assert orchestrator.status(tmp_path / "kept")["state"] == "finished"
    with pytest.raises(InputError, match="exists"):
        orchestrator.bundle(home / "out", file)


def test_a_changed_number_gives_status_3(study, tmp_path):
    def raise_one(files):
        head, first, rest = files["results.csv"].split(b"\n", 2)
        files["results.csv"] = b"\n".join([head, first.rpartition(b",")[0] + b",99", rest])

    result = CliRunner().invoke(app, ["verify", str(altered(study[1], tmp_path / "z", raise_one))])
    assert result.exit_code == 3
    assert "results.csv:2 says" in result.output


def test_other_weights_are_found_out(study, tmp_path):
    from safetensors.torch import load, save

    def negate(files):
        (name,) = (n for n in files if n.startswith("store/cells") and "model.safe" in n)
        weights = {n: -w if "classifier" in n else w for n, w in load(files[name]).items()}
        files[name] = save(weights, {"format": "pt"})

    found = orchestrator.verify(altered(study[1], tmp_path / "z", negate))
    assert [d for d in found["differences"] if "texts otherwise" in d] == found["differences"] != []


def is_record(name):
    return name == "study.json"


def model_elsewhere(record):
    next(own for name, own in record["inputs"].items() if name[:5] == "model")["source"] = "/models"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: files.update({"../escaped": b""}), "outside its folder"),
        (lambda files: files.update({"zeros": bytes(2**28)}), "far more than a study"),
        (lambda files: files.pop("bundle.json"), "is no bundle"),
        (lambda files: files.update({"study.json": b"{}"}), "is damaged"),
        (in_json(is_record, lambda r: r["grid"].update(plugins="x.py")), "does not hold"),
        (in_json(is_record, lambda r: r["grid"].update(datasets=["sst2"])), "no record of its"),
        (in_json(is_record, model_elsewhere), "outside the bundle"),
        (in_json(lambda n: "/cells/" in n, lambda m: m.update(folder="../..")), "outside its own"),
    ],
)
def test_a_bundle_reaches_nothing_outside_itself(study, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        orchestrator.verify(altered(study[1], tmp_path / "z", change), tmp_path / "kept")
    assert [path.name for path in tmp_path.iterdir()] == ["z"]


def test_a_bundles_code_runs_only_on_request_and_may_name_no_folder(tmp_path, monkeypatch):
    from orchestrator.grid.components import _execute

    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    monkeypatch.setenv("PLUGIN_RAN", "")
    grid = toy_grid(tmp_path, plugins=[str(plugin)], methods=["mine"])
    compute(grid, tmp_path / "out")
    file = orchestrator.bundle(tmp_path / "out", tmp_path / "mine.zip")
    _execute.cache_clear()
    monkeypatch.setenv("PLUGIN_RAN", "")
    with pytest.raises(InputError, match=r"plugins/1-mine\.py.*--run-plugins"):
        orchestrator.verify(file)
    assert not os.environ["PLUGIN_RAN"]
    found = orchestrator.verify(file, run_plugins=True)
    assert (found["differences"], found["replayed_cells"]) == ([], 0)
    harmless = altered(file, tmp_path / "z", lambda f: f.update({"plugins/1-mine.py": b"pass"}))
    with pytest.raises(InputError, match="not the code"):
        orchestrator.verify(harmless, run_plugins=True)

    plugin.write_text(f"{PLUGIN}\n# see {tmp_path}/notes.txt\n")
    compute(grid, tmp_path / "out")
    with pytest.raises(InputError, match="would name the folder"):
        orchestrator.bundle(tmp_path / "out", tmp_path / "other.zip")
    assert not (tmp_path / "other.zip").exists()


def test_a_colleagues_store_gives_its_work_and_is_left_as_it_was(study, tmp_path):
    home, _ = study
    before = {path: path.stat().st_mtime_ns for path in (home / "out").rglob("*")}
    grid = home / "grids/toy.yaml"
    results = compute(grid, tmp_path / "out", also_stores=[home / "out"])
    assert (results.summary["trained"], results.summary["reused"]) == (0, 2)
    names = [
        {p.name for p in out.glob("store/evaluations/*/*")}
        for out in (tmp_path / "out", home / "out")
    ]
    assert names[0] <= names[1]
    assert {path: path.stat().st_mtime_ns for path in (home / "out").rglob("*")} == before
    with pytest.raises(InputError, match="neither a store"):
        compute(grid, tmp_path / "out", also_stores=[home / "data"])


def test_ratings_of_a_blind_sample_give_the_share_that_kept_its_label(study, tmp_path):
    out, file = study[0] / "out", tmp_path / "sample.csv"
    assert orchestrator.sample(out, file, size=6) == 6
    with file.open(encoding="utf-8-sig") as opened:
        rows = list(csv.DictReader(opened))
    assert [*rows[0]] == ["id", "text", "classes", "label"]
    assert not any(r["label"] for r in rows)
    (key,) = (json.loads(path.read_text()) for path in (out / "samples").iterdir())
    truth = {row["text"]: row["label"] for row in read_jsonl(study[0] / "data/colours.jsonl")}
    assert sum(row["text"] in truth for row in rows) == 2
    assert len({item["example"] for item in key.values()}) == 6

    def rated(name, label):
        lines = [f"{row['id']};{label(row, truth[key[row['id']]['original']])}" for row in rows]
        (tmp_path / name).write_text("\n".join(["ID;Label", *lines]))
        return tmp_path / name

    attacked = [row for row in rows if row["text"] not in truth]
    other = dict(zip(classes := rows[0]["classes"].split(" | "), classes[::-1], strict=True))
    first = rated("a.csv", lambda row, own: other[own] if row is attacked[0] else own.upper())
    second = rated("b.csv", lambda row, own: own if row is attacked[0] else "")
    attack, originals = orchestrator.ratings(out, first)
    assert (attack["rated"], attack["kept"], originals["kept"]) == (4, 0.75, 1)
    assert (attack["low"], attack["high"]) == pytest.approx((0.1941, 0.9937), abs=1e-4)
    assert orchestrator.ratings(out, first, second)[0]["kept"] == 3.5 / 4
    assert (
        "75.0% [19.4%, 99.4%]" in CliRunner().invoke(app, ["ratings", str(out), str(first)]).output
    )
    with pytest.raises(InputError, match=r"c\.csv:2: 'meh' is none of its classes"):
        orchestrator.ratings(out, rated("c.csv", lambda *_: "meh"))
