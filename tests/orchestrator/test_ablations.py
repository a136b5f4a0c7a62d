"""Rows that are like another, chosen contrasts, each seed, and transfer between rows."""

import pytest

from orchestrator import InputError
from orchestrator.grid.document import Document
from orchestrator.grid.expansion import Grid
from orchestrator.report.scoring import StudyResults
from orchestrator.running import prepare
from tests.helpers import toy_grid, write_jsonl, write_toy_data
from tests.orchestrator.computing import compute
from tests.orchestrator.filling import fill, surviving

RATE = "training.learning_rate"
SEARCH = {"trials": 2, "objective": "clean/accuracy", "min_clean": 0}
TUNED = {"name": "freelb", "as": "mine", "steps": 2, "step_size": {"low": 0.01, "high": 0.1}}


def cells_of(folder, methods, **changes):
    grid = Grid(Document(toy_grid(folder, methods=methods, **{"search": SEARCH} | changes)))
    return {cell.method.display: cell for cell in grid.cells}


def table_of(results, words):
    (table,) = [table for table in results.sections[0].tables if words in table.caption]
    return table


def test_every_method_gets_its_learning_rate_searched_unless_it_is_pinned(tmp_path):
    pinned = {"name": "flooding_x", "level": {"choices": [0.1]}}
    cells = cells_of(tmp_path, ["finetune", TUNED, pinned])
    spaces = {name: [*cell.space] for name, cell in cells.items()}
    assert spaces == {"finetune": [RATE], "mine": ["step_size", RATE], "flooding_x": ["level"]}
    plain = cells_of(tmp_path, [TUNED], search=SEARCH | {"learning_rate": False})
    assert [*plain["mine"].space] == ["step_size"]


def test_a_row_with_nothing_to_tune_follows_its_tuned_namesake_and_no_other(tmp_path):
    tuned = {"name": "flooding_x", "level": {"low": 0.01, "high": 0.3}}
    cells = cells_of(
        tmp_path, ["finetune", {"name": "flooding_x", "as": "low", "level": 0.001}, tuned]
    )
    assert cells["low"].leader is cells["flooding_x"]
    assert cells["finetune"].leader is cells["flooding_x"].leader is None


def test_like_takes_fixed_settings_and_overrides_but_keeps_its_own(tmp_path):
    overrides = [{"where": {"method": "mine"}, "method": {"steps": 7, "epsilon": 0.5}}]
    methods = [{"like": "mine", "as": "one", "steps": 1}, TUNED | {"step_size": 0.07}]
    cells = cells_of(tmp_path, methods, search=None, overrides=overrides)
    assert cells["mine"].settings["steps"] == 7
    assert cells["one"].settings == cells["mine"].settings | {"steps": 1}


def test_like_follows_each_point_of_a_sweep(tmp_path):
    methods = [TUNED | {"steps": [2, 3]}, {"like": "mine", "as": "ball", "epsilon": 0.5}]
    cells = Grid(Document(toy_grid(tmp_path, methods=methods, search=SEARCH))).cells
    pairs = [(c.described["steps"], c.leader.described["steps"]) for c in cells if c.leader]
    assert pairs == [(2, 2), (3, 3)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"like": "mien", "as": "b"}, "Did you mean 'mine'"),
        ({"like": "mine"}, "needs a name of its own"),
        ({"like": "mine", "as": "b", "stepz": 1}, "unknown key 'stepz'"),
        ({"like": "mine", "as": "b", "epsilon": {"low": 0.1, "high": 1}}, "give epsilon a value"),
    ],
)
def test_a_faulty_like_is_refused(tmp_path, entry, message):
    with pytest.raises(InputError, match=message):
        cells_of(tmp_path, [TUNED, entry])


def test_an_ablation_differs_in_one_setting_and_another_baseline_computes_nothing(tmp_path):
    methods = [{"like": "mine", "as": "one", "steps": 1}, "finetune", TUNED]
    search = SEARCH | {"min_clean": None, "max_clean_drop": 1}
    write_toy_data(tmp_path / "colours.jsonl", 300)
    training = {"epochs": 4, "learning_rate": 0.01, "batch_size": 16}
    grid = toy_grid(tmp_path, methods=methods, search=search, training=training)
    results = compute(grid, out := tmp_path / "out")
    settings = {
        scores.planned.cell.method.display: scores.planned.cell.settings for scores in results.cells
    }
    assert results.ok, results.summary["failures"]
    assert len(results.study.searches) == 2
    assert settings["one"] == settings["mine"] | {"steps": 1}
    assert settings["one"][RATE] != 0.01
    assert f"one takes step_size, {RATE} from mine." in results.sections[0].notes

    stored = sorted((out / "store").glob("[ce]*/**/*"))
    grid |= {"baseline": "mine", "verdict": {"contrasts": [["mine", "one"]]}}
    again = compute(grid, out)
    assert sorted((out / "store").glob("[ce]*/**/*")) == stored
    assert [(row["name"], row["against"]) for row in again.summary["contrasts"]] == [
        ("mine", "one")
    ]


def filled(folder, survivors, **changes):
    """For each method, how many of 100 examples each seed withstands."""
    write_toy_data(folder / "colours.jsonl", 1200)
    evaluation = {"attacks": ["deepwordbug"], "examples": 100}
    seeds = [*range(len(survivors["finetune"]))]
    grid = toy_grid(folder, methods=[*survivors], seeds=seeds, evaluation=evaluation, **changes)
    study = prepare(grid, folder / "out")
    study.store.create()
    for _ in range(2):  # the second time, with the audit's pools
        for planned in study.cells:
            count = survivors[planned.cell.method.name][planned.cell.seed]
            fill(study, planned, surviving(count, 100))
        study = study.refreshed()
    return StudyResults(study)


def test_contrasts_test_the_chosen_pairs_as_their_own_family(tmp_path):
    survivors = {"finetune": [20, 21, 22], "freelb": [70, 71, 72], "pgd": [40, 41, 42]}
    results = filled(tmp_path, survivors, verdict={"contrasts": [["freelb", "pgd"]]})
    (row,) = [row for row in results.summary["contrasts"] if row["column"] == "audited"]
    assert (row["difference"], row["outcome"]) == (pytest.approx(0.3), "better")
    assert table_of(results, "Contrasts").rows[0][1:3] == ["audited", "pgd"]
    assert table_of(results, "each seed").rows[1] == ["freelb", "70.0", "71.0", "72.0"]
    assert "The verdict also holds without any one seed." in results.sections[0].notes
    assert not any("seed" in doubt for doubt in results.sections[0].doubts)
    with pytest.raises(InputError, match="no row is named 'pdg'"):
        filled(tmp_path, survivors, verdict={"contrasts": [["freelb", "pdg"]]})


def test_a_verdict_that_needs_every_seed_says_so(tmp_path):
    (section,) = filled(tmp_path, {"finetune": [20, 20, 20], "freelb": [48, 55, 62]}).sections
    assert "freelb is best" in section.verdict
    assert any("Without seed 1 it is no longer shown that freelb" in d for d in section.doubts)


MODELS = """
def first(texts):
    return [[0.5, "splendid" in text] for text in texts]

def either(texts):
    return [[0.5, "splendid" in text or "superb" in text] for text in texts]
"""


def test_the_transfer_matrix_counts_the_texts_that_fool_both(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    texts = ["splendid film", "splendid plot", "splendid cast", "splendid superb"]
    rows = [{"text": text, "label": "good"} for text in texts] + [{"text": "dull", "label": "bad"}]
    entry = {"labels": ["bad", "good"], "deterministic": True}
    grid = {
        "models": [
            entry | {"function": f"{tmp_path}/models.py:{name}", "as": name}
            for name in ("first", "either")
        ],
        "datasets": [{"path": str(write_jsonl(tmp_path / "d.jsonl", rows)), "test_share": 1}],
        "methods": ["none"],
        "evaluation": {"attacks": ["any_typo"], "transfer_matrix": True},
    }
    results = compute(grid, tmp_path / "out")
    assert results.ok, results.summary["failures"]
    # One typo leaves `either` the other word of the last text.
    matrix = [["first", "–", "75 (4)"], ["either", "100 (3)", "–"]]
    assert table_of(results, "any_typo transfer").rows == matrix
