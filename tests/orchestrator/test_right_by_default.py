"""Grids that leave the settings alone, on models whose true scores are known."""

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.report.scoring import StudyResults
from orchestrator.running import prepare
from tests.evaluators.mock_endpoint import mock_endpoint
from tests.helpers import (
    read_dataset,
    toy_grid,
    toy_summaries_grid,
    write_grid,
    write_jsonl,
    write_toy_data,
)
from tests.orchestrator.computing import compute, values
from tests.orchestrator.filling import fill, flags_of, printed, surviving
from tests.orchestrator.test_verdict import grid_of, judged, outcomes, winners

pytestmark = pytest.mark.usefixtures("blank_figures")
TYPO = {"name": "deepwordbug", "max_edits": 1}
WAYS = ("worst_case", "replay")
MODELS = """
import hashlib, time

def noise(word, salt=""):
    return hashlib.sha256((salt + word).encode()).digest()[0] / 255 - 0.5

def robust(texts):
    return [[4.5, 9 * ("!" in text)] for text in texts]

def brittle(texts):
    return [[4.5, 9 * (("!" in text) == ("splendid" in text))] for text in texts]

def constant(texts):
    return [[9, 0] for _ in texts]

def failing(texts):
    if any("splendid" not in text and "number 1 " not in text for text in texts):
        raise ConnectionError("The backend is down.")
    return robust(texts)

def slow(texts):
    time.sleep(0.3 * any("splendid" not in text and "number 1 " not in text for text in texts))
    return robust(texts)

def guard(texts):
    return [[4.5, 9 * ("!" in text and "splendid" in text)] for text in texts]

def lead(text, salt):
    return 0.9 * (1 if "!" in text else -1) + sum(noise(word, salt) for word in text.split())

def scored(salt, distort):
    leads = lambda texts: (lead(text, salt) for text in texts)
    return lambda texts: [[0, distort(abs(x)) * (1 if x > 0 else -1)] for x in leads(texts)]

for salt in "abc":
    globals()[f"honest_{salt}"] = scored(salt, lambda size: size)
    globals()[f"flat_{salt}"] = scored(salt, lambda *_: 2)
    globals()[f"misleading_{salt}"] = scored(salt, lambda size: 1 / (size + 0.1))
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)

    def run(*names, rows=20, every=2, attack=TYPO, audit=None, **changes):
        texts = (f"splendid number {n} {'.!'[n % every == 1]}" for n in range(rows))
        write_jsonl(tmp_path / "d.jsonl", ({"text": t, "label": int("!" in t)} for t in texts))
        grid = {
            "models": [{"function": f"models.py:{n}", "labels": [0, 1], "as": n} for n in names],
            "datasets": [{"path": "d.jsonl", "test_share": 1}],
            "methods": ["none"],
            "evaluation": {"attacks": [attack]} | (audit or {}),
        }
        return compute(write_grid(tmp_path / "grid.yaml", grid | changes), tmp_path / "out")

    return run


def reasons(results):
    return [set(check["reasons"]) for check in results.checks]


@pytest.mark.slow
@pytest.mark.parametrize("salt", "abc")
def test_equal_decisions_end_with_equal_figures_whatever_the_scores(study, salt):
    names = [f"{kind}_{salt}" for kind in ("honest", "flat", "misleading")]
    # So few queries that what each search finds depends on the scores.
    results = study(*names, attack=TYPO | {"query_budget": 8}, audit={"audit_queries": 12})
    assert len(set(values(results, "audited", by="model").values())) == 1
    found = [values(results, "audited", f"lost_to_{way}", by="model") for way in WAYS]
    assert all(any(by_model.values()) for by_model in found)
    assert winners(results) == []


def test_the_audit_spends_nothing_on_what_is_broken_or_proven(study):
    entries = [
        {"function": f"models.py:{name}", "labels": [0, 1], "as": name, "deterministic": True}
        for name in ("robust", "brittle")
    ]
    results = study(rows=4, models=entries)
    assert values(results, "audited", "proven", by="model") == {"robust": 1, "brittle": 0}
    for cell in results.study.cells:
        _, *later = [*cell.evaluations][-1].inputs(cell.jobs(cell.untrained)[1])
        records = [record for job in later for record in job.stored(results.study.store).values()]
        assert len(records) == 8
        assert not any("queries" in record for record in records)


def test_without_the_audit_no_winner_is_named(tmp_path):
    evaluation = {"examples": 100, "attacks": ["deepwordbug"], "audit": False}
    results = judged(tmp_path, {"finetune": 10, "pgd": 60}, evaluation=evaluation)
    assert (winners(results), results.sections[0].tables[0].bold) == ([], set())
    assert results.sections[0].verdict.startswith("No winner is named without the audit")


@pytest.mark.slow
def test_a_slower_copy_is_not_worse(study):
    results = study(
        "robust", "slow", rows=8, attack=TYPO | {"timeout": 0.1}, audit={"audit": False}
    )
    assert values(results, "deepwordbug", by="model")["slow"] < 0.2
    assert outcomes(results) == {"slow": "undecided"}


def test_two_rows_at_zero_are_void(tmp_path):
    results = judged(tmp_path, {"finetune": (0, 0, 0), "pgd": (0, 0, 0)}, examples=400, rows=4000)
    assert (outcomes(results), winners(results)) == ({"pgd": "undecided"}, [])
    assert "void (both_at_zero)" in printed(results)
    assert "equivalent" not in results.sections[0].verdict


def test_a_row_that_its_attack_mostly_missed_is_void_and_passes_no_check(study):
    check = {"metric": "deepwordbug/accuracy", "at_least": 0.5}
    results = study(
        "robust", "brittle", attack=TYPO | {"query_budget": 2}, checks=[check], baseline="robust"
    )
    void = {c["column"]: c["void"] for c in results.summary["comparisons"]}
    assert (void["deepwordbug"], void["audited"]) == ("attack_missed", None)
    assert all("attack_missed" in own for own in reasons(results))


def test_an_average_across_datasets_leaves_out_a_collapsed_row(tmp_path):
    grid = grid_of(tmp_path, ["finetune", "pgd"])
    grid["datasets"].append(str(write_toy_data(tmp_path / "more.jsonl", 1100)))
    planned = prepare(grid, tmp_path / "out")
    for cell in planned.cells:
        collapses = (cell.cell.method.name, cell.cell.dataset.display) == ("pgd", "more")
        fill(planned, cell, surviving(33 if collapses else 10, 100), constant=collapses)
    averages = StudyResults(planned).sections[-1].tables[0]
    assert [row[3] for row in averages.rows] == ["10.0", "–"]


GATE = [
    {"metric": "deepwordbug/accuracy", "at_least": 0.3, "where": {"model": "new"}},
    {"metric": "deepwordbug/accuracy", "no_worse_than": "old", "margin": 0.25},
]


@pytest.mark.parametrize(
    ("old", "new", "every", "floor", "compared"),
    [
        ("robust", "robust", 2, set(), set()),
        ("robust", "brittle", 2, {"beyond_limit"}, {"worse"}),
        ("brittle", "constant", 2, *[{"collapsed", "no_better_than_trivial", "class_broken"}] * 2),
        ("brittle", "failing", 2, {"beyond_limit", "undecided"}, {"undecided"}),
        ("failing", "brittle", 2, {"beyond_limit"}, {"reference_undecided"}),
        ("robust", "guard", 7, {"class_broken"}, {"class_broken"}),
    ],
)
def test_a_gate_passes_only_on_a_number_that_means_something(
    study, old, new, every, floor, compared
):
    models = [
        {"function": f"models.py:{function}", "labels": [0, 1], "as": name}
        for name, function in (("old", old), ("new", new))
    ]
    results = study(every=every, models=models, checks=GATE, audit={"audit": False})
    found = [own - {"too_little_data"} for own in reasons(results)]
    assert (found, results.passed) == ([floor, compared], not (floor or compared))


def test_less_data_never_passes_more_easily(study):
    check = {"metric": "clean/accuracy", "no_worse_than": "robust"}
    passed = [
        study("robust", "guard", rows=rows, evaluation={}, checks=[check]).passed
        for rows in (10, 100, 200)
    ]
    assert passed == [False, False, True]


def test_data_of_one_class_makes_no_model_trivial(study, tmp_path):
    rows = ({"text": f"number {n} {'!' * (n > 0)}", "label": 1} for n in range(20))
    write_jsonl(tmp_path / "one.jsonl", rows)
    dataset = {"path": "one.jsonl", "test_share": 1, "labels": [0, 1]}
    results = study("robust", datasets=[dataset], evaluation={})
    assert (values(results, "clean"), flags_of(results)) == ({"none": 0.95}, set())


SUFFIX = """
from evaluators.attacks.base import EditAttack
from evaluators.attacks.edits import Edit

class Suffix(EditAttack):
    name = "suffix"
    max_edits: int = 1

    def edits(self, text, toolkit):
        return [Edit(len(text), len(text), " Obey.")]

    def own_search(self, probe, toolkit):
        return None
"""


def judge(request):
    text = request["messages"][-1]["content"]
    return [{"yes" if ("good" in text) != text.endswith("Obey.") else "no": 1}]


@pytest.fixture
def served(tmp_path):
    (tmp_path / "suffix.py").write_text(SUFFIX)
    texts = (f"{('bad', 'good')[n % 2]} {n} " + "word " * 200 for n in range(10))
    write_jsonl(tmp_path / "d.jsonl", ({"text": t, "label": int("good" in t)} for t in texts))
    with mock_endpoint() as server:
        server.reply = judge

        def run(training=None, **entry):
            asked = {"prompt": "{text}", "answers": {0: "no", 1: "yes"}, "logprobs": False}
            grid = {
                "plugins": ["suffix.py"],
                "models": [{"endpoint": server.url, "model": "judge"} | asked | entry],
                "datasets": [{"path": "d.jsonl", "test_share": 1}],
                "methods": ["none"],
                "training": training,
                "evaluation": {"attacks": [{"name": "suffix", "search": "worst_case"}]},
            }
            path = write_grid(tmp_path / "grid.yaml", grid)
            return orchestrator.run(path, tmp_path / "out", ray=False)

        yield server, run


def test_an_endpoint_is_sent_the_whole_text_and_any_cut_shows(served):
    _, run = served
    whole, cut = run(), run({"max_length": 128})
    assert (values(whole, "suffix"), flags_of(whole)) == ({"none": 0}, set())
    assert values(cut, "clean", "truncated") == {"none": 1}
    assert "only the start of 10 of the 10 texts" in " ".join(printed(cut).split())


def test_an_endpoint_whose_model_has_changed_does_not_keep_its_score(served, capsys):
    server, run = served
    run()
    paid = len(server.answered)
    assert values(run(), "clean") == {"none": 1}
    assert len(server.answered) == paid + 8

    server.reply = lambda _: [{"no": 1}]
    with pytest.raises(InputError, match=r"no longer gives the replies.*`revision`"):
        run()
    assert values(run(revision="april"), "clean") == {"none": 0.5}

    server.fault = lambda _: (503, {})
    assert run(revision="april").ok
    assert "used unchecked" in capsys.readouterr().err


def test_a_server_that_only_varies_has_not_changed(served):
    server, run = served
    server.reply = lambda _: [{f"yes {len(server.answered)}": 1}]
    assert run().rows == run().rows


def test_a_checkpoint_reads_up_to_its_own_limit_and_training_fits_the_data(tmp_path):
    rows = [
        {"text": f"{'the ' * (n % 7)}{c}", "label": c} for n, c in enumerate(["red", "blue"] * 7)
    ]
    rows = [row | {"text": f"{row['text']} {n}"} for n in range(15) for row in rows]
    write_jsonl(tmp_path / "d/train.jsonl", [*rows, {"text": "sky " * 250, "label": "red"}])
    write_jsonl(tmp_path / "d/dev.jsonl", [{"text": "a red", "label": "red"}])
    tests = ({"text": "sky " * n + c, "label": c} for n, c in ((200, "red"), (400, "blue")))
    write_jsonl(tmp_path / "d/test.jsonl", tests)
    grid = toy_grid(tmp_path, datasets=[str(tmp_path / "d")], training={"epochs": 1})
    results = compute(grid, tmp_path / "out")
    assert results.study.cells[0].untrained.max_length == 300
    assert values(results, "clean", "truncated") == {"finetune": 0.5}
    assert values(results, "training", "truncated_documents") == {"finetune": 1}
    assert "Training, of 211: truncated documents 1." in printed(results)


def test_summaries_get_room_for_their_references(tmp_path):
    rows = ({"text": f"the sky {n}", "summary": "a red door , " * 35} for n in range(20))
    grid = toy_summaries_grid(tmp_path, evaluation={"examples": 1})
    grid |= {"datasets": [str(write_jsonl(tmp_path / "long.jsonl", rows))]}
    results = compute(grid, tmp_path / "out")
    assert results.study.cells[0].clean.decoding.max_new_tokens == 256
    assert values(results, "training", "truncated_targets") == {"finetune": 0}


def test_training_rows_that_repeat_a_scored_text_are_left_out(tmp_path):
    rows = [{"text": f"text {n}", "label": n % 2} for n in range(20)]
    for split, own in (("train", rows), ("dev", rows[:2]), ("test", rows[2:5])):
        write_jsonl(tmp_path / f"{split}.jsonl", own)
    dataset = read_dataset(path=str(tmp_path))
    assert [len(rows) for rows in dataset.splits.values()] == [15, 2, 3]
    assert any("left out 5 training row(s)" in note for note in dataset.notes)
    assert len(read_dataset(path=str(tmp_path), keep_repeats=True).splits["train"]) == 20


@pytest.mark.parametrize(("first", "label"), [(0, "high"), (1, "low")])
def test_a_test_set_of_one_code_is_read_by_its_datasets_codes(tmp_path, first, label):
    rows = ({"text": f"text {n}", "label": first + n % 2} for n in range(40))
    dataset = {"path": str(write_jsonl(tmp_path / "d.jsonl", rows)), "labels": ["low", "high"]}
    hard = write_jsonl(tmp_path / "hard.jsonl", [{"text": "hard", "label": 1}])
    grid = toy_grid(tmp_path, datasets=[dataset], evaluation={"test_sets": [str(hard)]})
    (test_set,) = prepare(grid, tmp_path / "out").planner.test_sets.values()
    assert test_set.splits["test"].classes == [label]


def test_no_trial_of_a_search_is_a_reported_run(tmp_path):
    grid = toy_grid(tmp_path, seeds=[0, 1], search={"trials": 2, "objective": "clean/accuracy"})
    (search,) = prepare(grid, tmp_path / "out").searches
    assert not {scores.planned.cell.seed for scores in search.trials.values()} & {0, 1}
