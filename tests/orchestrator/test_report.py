"""Rows, tables and flags from a store that is filled by hand."""

import csv
import io
import json
import socket

import pytest
from rich.console import Console

from orchestrator.api import prepare
from orchestrator.report.outputs import claimed, write_outputs
from orchestrator.report.rendering import print_sections
from orchestrator.store.store import TrainedCell
from orchestrator.tracking.publish import publish
from tests.helpers import toy_grid

ATTACK = {"examples": 4, "attacks": ["deepwordbug"]}


def fill(study, planned, folder, *outcomes, constant=False):
    """One checkpoint for each list of outcomes."""
    checkpoints = {f"epoch-{n}": f"{planned.key}{n}" for n in range(len(outcomes))}
    (folder / planned.key).mkdir()
    steps = [{"step": 1, "loss": 0.9}, {"step": 2, "loss": 0.7, "Aua% #1": 1}]
    study.store.commit_cell(
        planned.key, folder / planned.key, TrainedCell(checkpoints, 3, 0.5, [], steps, {}, [], {})
    )
    labels = {
        row.id: planned.untrained.labels.index(row.label)
        for row in planned.dataset.splits["test"].rows
    }
    for target, endings in zip(
        planned.targets(planned.trained(study.store)), outcomes, strict=True
    ):
        clean, *attacks = planned.evaluations
        records = [
            {"id": i, "label": y, "prediction": 0 if constant else y} for i, y in labels.items()
        ]
        study.store.add_records(clean.evaluation.key(target), records)
        for evaluation, ids in attacks:
            ended = zip(ids, endings.split(), strict=True)
            records = [{"id": i, "outcome": o, "queries": 7, "error": "why"} for i, o in ended]
            study.store.add_records(evaluation.key(target), records)


def report(study):
    with claimed(study):
        return write_outputs(study, {}, frozenset())


def printed(results, **options):
    console = Console(file=io.StringIO(), color_system=None, **options)
    print_sections(results.sections, console)
    return console.file.getvalue()


def test_checkpoints_are_averaged_and_then_seeds_with_their_sample_deviation(tmp_path):
    study = prepare(toy_grid(tmp_path, seeds=[0, 1, 2], evaluation=ATTACK), tmp_path / "out")
    fill(
        study,
        study.cells[0],
        tmp_path,
        "failed failed failed failed",
        "failed failed succeeded skipped",
    )
    fill(study, study.cells[1], tmp_path, "failed succeeded succeeded skipped")
    results = report(study)
    frame = results.to_pandas().query("evaluation == 'deepwordbug' and metric == 'accuracy'")
    assert frame.value.tolist() == [0.75, 0.25]
    assert results.sections[0].tables[0].rows == [
        ["finetune", "100.0 ± 0.0 (2/3)", "50.0 ± 35.4 (2/3)", "3"]
    ]
    assert (results.ok, results.summary["unfinished"]) == (False, 1)


def test_collapse_and_undecided_examples_are_flagged(tmp_path):
    study = prepare(toy_grid(tmp_path, evaluation=ATTACK), tmp_path / "out")
    fill(study, study.cells[0], tmp_path, "failed timed_out skipped skipped", constant=True)
    results = report(study)
    assert [flag["flag"] for flag in results.summary["flags"]] == ["collapsed", "undecided"]
    assert "finetune !" in printed(results)


def test_an_attack_that_only_errs_gives_no_number(tmp_path):
    study = prepare(toy_grid(tmp_path, evaluation=ATTACK), tmp_path / "out")
    fill(study, study.cells[0], tmp_path, "errored errored errored skipped")
    results = report(study)
    assert set(results.to_pandas().evaluation) == {"training", "clean"}
    assert results.summary["failures"][0]["cause"] == "Every example errored: why"


def test_swept_attacks_keep_their_own_columns_at_any_width(tmp_path):
    attacks = [{"name": "deepwordbug", "query_budget": [10, 20, 30, 40]}]
    study = prepare(toy_grid(tmp_path, evaluation=ATTACK | {"attacks": attacks}), tmp_path / "out")
    fill(study, study.cells[0], tmp_path, "failed succeeded succeeded skipped")
    results = report(study)
    frame = results.to_pandas()
    assert not frame.drop(columns="value").duplicated().any()
    swept = frame[frame.evaluation == "deepwordbug"].evaluation_settings.unique()
    assert [json.loads(text) for text in swept] == [{"query_budget": n} for n in (10, 20, 30, 40)]
    narrow = printed(results, width=80, force_terminal=True)
    assert max(map(len, narrow.splitlines())) <= 80
    assert narrow.count("25.0") == printed(results).count("25.0") == 5


@pytest.fixture
def oddly_named(tmp_path):
    name = "=[bold]a|b<i>\x1b[2J"
    grid = toy_grid(tmp_path, methods=[{"name": "finetune", "as": name}])
    grid["evaluation"] = ATTACK | {"attacks": [{"name": "deepwordbug", "as": "../Aua% #1"}]}
    study = prepare(grid, tmp_path / "out")
    fill(study, study.cells[0], tmp_path, "failed succeeded succeeded skipped")
    return report(study)


def test_users_names_stay_text(oddly_named):
    assert r"=[bold]a|b<i>\x1b[2J" in printed(oddly_named)
    assert r"| =\[bold\]a\|b\<i\>\\x1b\[2J |" in (oddly_named.out / "tables.md").read_text()
    with (oddly_named.out / "results.csv").open() as file:
        assert next(csv.DictReader(file))["method"].startswith("'=")
    assert len(list((oddly_named.out / "examples").iterdir())) == 1


def test_mlflow_takes_any_names(oddly_named):
    assert publish(oddly_named, "study") is None


def test_a_server_that_is_down_costs_only_a_warning_without_its_password(oddly_named, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}"
        )
        warning = publish(oddly_named, "study")
    assert "was not updated" in warning
    assert "secret" not in warning
