"""Whole studies of answers and summaries under attack."""

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.data import dataset as datasets
from tests.helpers import read_dataset, toy_summaries_grid, write_jsonl
from tests.orchestrator.computing import compute, values

pytestmark = pytest.mark.usefixtures("blank_figures")
MODELS = """
def literal(texts):
    return [t.fields["context"].split()[-1] if "capital" in t else "Atlantis 7" for t in texts]

def sturdy(texts):
    return [text.fields["context"].split()[-1] for text in texts]

def lead(texts):
    return [" ".join(text.split()[:2]) for text in texts]
"""
CITIES = ("Oslo", "Lima", "Rome", "Bern", "Doha", "Riga")


@pytest.fixture
def grid(tmp_path):
    (tmp_path / "rag.py").write_text(MODELS)
    rows = (
        {"context": f"It is {city}", "question": "Its capital?", "answers": ["no", city.lower()]}
        for city in CITIES
    )
    names = ("literal", "sturdy")
    return {
        "models": [
            {"function": f"{tmp_path}/rag.py:{n}", "as": n, "deterministic": True} for n in names
        ],
        "datasets": [{"path": str(write_jsonl(tmp_path / "qa.jsonl", rows)), "test_share": 1}],
        "methods": ["none"],
        "evaluation": {"attacks": ["any_typo", "any_unicode"]},
    }


@pytest.mark.parametrize("large", [False, True])
def test_answers_under_attack_with_a_check_and_the_page(grid, tmp_path, monkeypatch, large):
    monkeypatch.setattr(datasets, "LARGE", 0 if large else 2**24)
    grid["checks"] = [{"metric": "audited/exact_match", "at_least": 0.9}]
    results = orchestrator.run(grid, tmp_path / "out", ray=False, quiet=True)
    assert results.ok, results.summary["failures"]

    def found(evaluation, metric="exact_match"):
        return values(results, evaluation, metric, by="model")

    assert found("clean") == {"literal": 1, "sturdy": 1}
    for name in ("any_typo", "any_unicode", "all_attacks", "audited"):
        assert found(name) == found(name, "proven") == {"literal": 0, "sturdy": 1}
    assert found("any_typo", "invented") == {"literal": 1, "sturdy": 0}
    assert found("any_typo", "control")["sturdy"] == 1
    assert {check["model"]: check["passed"] for check in results.checks} == {
        "literal": False,
        "sturdy": True,
    }
    assert "sturdy is best, with an audited worst exact match" in results.sections[0].verdict
    assert "Atlantis" in (tmp_path / "out/report.html").read_text()
    assert orchestrator.status(tmp_path / "out")["state"] == "finished"


def test_a_placeholder_that_names_no_column_is_refused(grid, tmp_path):
    grid["models"] = [{"path": "google/flan-t5-small", "prompt": "{contxt} {text} {answers}"}]
    with pytest.raises(InputError, match=r"has \{contxt\}.*no such column"):
        orchestrator.plan(grid, tmp_path / "out")
    grid["models"][0]["prompt"] = "{text} {answers}"
    with pytest.raises(InputError, match="only as its answer"):
        orchestrator.plan(grid, tmp_path / "out")


def test_documents_without_references_are_scored_by_their_drift(grid, tmp_path):
    rows = ({"report": f"{city} floods again this year", "label": "x"} for city in CITIES)
    path = str(write_jsonl(tmp_path / "reports.jsonl", rows))
    grid["datasets"] = [{"path": path, "text": "report", "target": None, "test_share": 1}]
    grid["models"] = [{"function": f"{tmp_path}/rag.py:lead", "deterministic": True}]
    grid["evaluation"] = {"attacks": ["any_typo"], "generations": 200}
    results = compute(grid, tmp_path / "out")
    assert (values(results, "clean", "rouge_l"), values(results, "any_typo", "rouge_l")) == (
        {"none": 1},
        {"none": 0.5},
    )
    with pytest.raises(InputError, match="no references to train on"):
        orchestrator.plan(
            toy_summaries_grid(tmp_path, datasets=[grid["datasets"][0] | {"test_share": 0.3}])
        )


def test_the_audit_gives_each_model_the_others_worst_texts(grid, tmp_path):
    twin = tmp_path / "twin.py"
    twin.write_text(MODELS)
    grid["models"] = [grid["models"][0], {"function": f"{twin}:literal", "as": "twin"}]
    grid["evaluation"] = {"attacks": ["any_unicode"], "generations": 1}
    grid["overrides"] = [{"where": {"model": "twin"}, "evaluation": {"generations": 40}}]
    rows = (
        {"context": f"It is {c}", "question": "And so we ask you what its capital is", "answer": c}
        for c in CITIES
    )
    write_jsonl(tmp_path / "qa.jsonl", rows)
    results = compute(grid, tmp_path / "out")
    attacked, audited = (
        values(results, n, "exact_match", by="model") for n in ("any_unicode", "audited")
    )
    assert attacked["literal"] > audited["literal"] == audited["twin"] == 0


def test_short_answers_train_with_lora_and_a_search_aims_at_their_worst_case(tmp_path):
    words = ("red", "green", "blue", "door", "house", "old")
    rows = (
        {"context": f"{a} {b}", "question": f"{b} door", "answer": a} for a in words for b in words
    )
    grid = toy_summaries_grid(
        tmp_path,
        datasets=[str(write_jsonl(tmp_path / "qa.jsonl", rows))],
        methods=[{"name": "augment", "worst_of": 1}],
    )
    grid["evaluation"] |= {"attacks": ["any_typo"], "examples": 3}
    search = {"search": {"objective": "any_typo/exact_match", "trials": 2}}
    assert orchestrator.plan(grid | search, tmp_path / "searched")["trials"] == 2
    results = compute(grid, tmp_path / "out")
    assert results.ok, results.summary["failures"][0]["cause"]
    assert "{context}\n\nQuestion: {text}" in results.cells[0].planned.training.settings.instruction
    assert (
        values(results, "audited", "exact_match")["augment"]
        <= values(results, "clean", "exact_match")["augment"]
    )


def test_squads_layout_and_plain_summaries(tmp_path):
    rows = [
        {
            "question": "When?",
            "context": "c",
            "answers": {"text": ["1990", "in 1990"], "answer_start": [0, 0]},
        }
    ]
    (row,) = (
        read_dataset(path=str(write_jsonl(tmp_path / "a.jsonl", rows)), test_share=1)
        .splits["test"]
        .rows
    )
    assert (row.label, row.text.fields) == (
        "1990",
        {"context": "c", "_answers": ["1990", "in 1990"]},
    )
    path = str(write_jsonl(tmp_path / "b.jsonl", [{"text": "a b", "summary": "a", "context": "c"}]))
    assert (
        type(read_dataset(path=path, test_share=1, score="f1").splits["test"].rows[0].text) is str
    )


@pytest.mark.parametrize(("header", "entry"), [("Document", {}), ("report", {"text": "report"})])
def test_a_file_may_have_one_column_of_documents(tmp_path, header, entry):
    (path := tmp_path / "d.csv").write_text(f'{header}\n"Floods, again."\nA dry year.\n')
    rows = read_dataset(path=str(path), target=None, test_share=1, **entry).splits["test"].rows
    assert sorted(str(row.text) for row in rows) == ["A dry year.", "Floods, again."]
