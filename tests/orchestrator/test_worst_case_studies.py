"""Whole studies of `proven`, the audit's worst-case search, replay and `attack_missed`."""

import itertools
import json
import random

import pytest
from scipy.stats import beta

import orchestrator
from orchestrator.report.outputs import write_outputs
from tests.helpers import toy_grid, write_jsonl
from tests.orchestrator.computing import compute, values

GROUPS = [[stem + end for end in "bcdf"] for stem in ("ka", "lo", "mu", "ne", "pi", "ro", "su")]
NEIGHBOURS = {word: [w for w in group if w != word] for group in GROUPS for word in group}
MODELS = """
import hashlib

def margin(text, lead):
    words = text.split()
    features = [*words[1:], *map(" ".join, zip(words[1:], words[2:]))]
    lead += sum(hashlib.md5(f.encode()).digest()[0] / 128 - 1 for f in features)
    return lead if words[0] == "the" else -lead

def sturdy(texts):
    return [[0.0, margin(text, 4)] for text in texts]

def twin(texts):
    return [[0.0, margin(text, 4) / 2] for text in texts]

def labels(texts):
    return [int(margin(text, 4) > 0) for text in texts]
"""
TEXTFOOLER = {"name": "textfooler", "min_similarity": None}


@pytest.fixture
def make_grid(tmp_path):
    def rows(count, draw):
        for n in range(count):
            words = [("a", "the")[n % 2], *map(draw.choice, draw.sample(GROUPS, 6))]
            yield {"text": " ".join(words), "label": ("no", "yes")[n % 2]}

    for split in ("train", "validation", "test"):
        write_jsonl(tmp_path / f"words/{split}.jsonl", rows(24, random.Random(split)))
    (tmp_path / "neighbours.json").write_text(json.dumps(NEIGHBOURS))
    (tmp_path / "models.py").write_text(MODELS)

    def make(attacks, models=("sturdy",), deterministic=True, **evaluation):
        declared = {"labels": ["no", "yes"], "deterministic": deterministic}
        resources = {"synonyms": str(tmp_path / "neighbours.json"), "tagger": "textblob"}
        return {
            "models": [
                {"function": f"{tmp_path}/models.py:{name}", "as": name} | declared
                for name in models
            ],
            "datasets": [str(tmp_path / "words")],
            "methods": ["none"],
            "evaluation": {"attacks": attacks, **resources, **evaluation},
        }

    return make


def brute_force(folder, edits):
    """The share of the test rows that stay right under every combination of so many swaps."""
    model = {}
    exec(MODELS, model)

    def stays_right(row):
        words = row["text"].split()
        for places in itertools.combinations(range(1, len(words)), edits):
            for chosen in itertools.product(*([words[p], *NEIGHBOURS[words[p]]] for p in places)):
                swapped = dict(zip(places, chosen, strict=True))
                text = " ".join(swapped.get(place, word) for place, word in enumerate(words))
                if (model["margin"](text, 4) > 0) != (row["label"] == "yes"):
                    return False
        return True

    rows = list(map(json.loads, (folder / "words/test.jsonl").read_text().splitlines()))
    return sum(map(stays_right, rows)) / len(rows)


def number(results, evaluation, metric, model="sturdy"):
    return values(results, evaluation, metric, by="model")[model]


def test_the_audits_first_look_at_validation_is_not_called_a_correction(make_grid, tmp_path):
    attacks, out = [TEXTFOOLER | {"max_edits": 1}], tmp_path / "out"
    write_outputs(compute(make_grid(attacks), out).study, ())
    assert orchestrator.plan(make_grid(attacks, audit=True), out)["redone"] == []


def test_the_audit_and_the_attack_both_equal_brute_force(make_grid, tmp_path):
    exact = brute_force(tmp_path, 2)
    greedy = TEXTFOOLER | {"max_edits": 2, "query_budget": 15}
    results = compute(make_grid([greedy], audit=True), tmp_path / "out")
    assert number(results, "textfooler", "accuracy") > exact > 0
    assert number(results, "audited", "accuracy") == number(results, "audited", "proven") == exact
    assert number(results, "audited", "lost_to_worst_case") > 0
    assert not values(results, "textfooler", "proven")

    short = compute(make_grid([greedy], audit=True, audit_queries=40), tmp_path / "out")
    assert number(short, "audited", "proven") == 0
    assert number(short, "audited", "accuracy") >= exact

    attack = TEXTFOOLER | {"max_edits": 2, "search": "worst_case"}
    results = compute(make_grid([attack], audit=True, audit_queries=1), tmp_path / "out")
    for name in ("textfooler", "all_attacks", "audited"):
        assert number(results, name, "accuracy") == number(results, name, "proven") == exact
    (table,) = [t for t in results.sections[0].tables if "proven to unbroken" in t.caption]
    assert table.rows[0][1:3] == table.rows[0][4:6] == [f"{100 * exact:.1f}"] * 2
    assert not [flag for flag in results.summary["flags"] if flag["flag"] == "attack_missed"]


def test_a_note_says_why_nothing_is_proven(make_grid, tmp_path):
    attack = TEXTFOOLER | {"max_edits": 1, "search": "worst_case"}
    results = compute(make_grid([attack], deterministic=None), tmp_path / "out")
    assert number(results, "textfooler", "accuracy") == brute_force(tmp_path, 1)
    assert number(results, "textfooler", "proven") == 0
    assert any("`deterministic: true`" in note for note in results.sections[0].notes)


def test_replay_takes_other_attacks_texts_only_within_the_limits(make_grid, tmp_path):
    weak = TEXTFOOLER | {"max_edits": 1, "query_budget": 1}
    strong = [TEXTFOOLER | {"search": "worst_case", "max_edits": n, "as": f"x{n}"} for n in (1, 4)]
    grid = make_grid([weak], ("sturdy", "twin"), audit=True, audit_queries=1)
    grid["overrides"] = [{"where": {"model": "twin"}, "evaluation": {"attacks": strong}}]
    results = compute(grid, tmp_path / "out")
    exact, clean = brute_force(tmp_path, 1), number(results, "clean", "accuracy")
    assert number(results, "x4", "accuracy", "twin") < exact < clean
    assert number(results, "audited", "accuracy") == exact
    assert number(results, "audited", "lost_to_replay") == pytest.approx(clean - exact)


@pytest.mark.parametrize(
    ("settings", "synonyms", "cause"),
    [({"query_budget": 5}, NEIGHBOURS, "ranking the words"), ({}, {"x": ["y"]}, "no edit to try")],
)
def test_an_attack_that_never_edits_is_flagged(make_grid, tmp_path, settings, synonyms, cause):
    (tmp_path / "neighbours.json").write_text(json.dumps(synonyms))
    results = compute(make_grid([TEXTFOOLER | settings]), tmp_path / "out")
    flag, *of_audit = [flag for flag in results.summary["flags"] if flag["flag"] == "attack_missed"]
    assert cause in flag["message"]
    # The audit has a budget of its own, but no other edits.
    assert bool(of_audit) == ("Not ranked" in results.sections[0].verdict) == (not settings)


def test_planning_refuses_an_attack_that_needs_more_than_the_victim_gives(make_grid, tmp_path):
    with pytest.raises(orchestrator.InputError, match=r"needs the victim's gradients.*only scores"):
        orchestrator.plan(make_grid([TEXTFOOLER | {"search": "gradient"}]), tmp_path / "out")
    with pytest.raises(orchestrator.InputError, match=r"needs the victim's scores.*hard_label"):
        orchestrator.plan(make_grid([TEXTFOOLER], ["labels"]), tmp_path / "out")
    attack = TEXTFOOLER | {"search": "worst_case", "max_edits": 1}
    results = compute(make_grid([attack], ["labels"], audit=True), tmp_path / "out")
    assert number(results, "audited", "proven", "labels") == brute_force(tmp_path, 1)


def test_the_standard_suite_is_exact_counted_and_named(make_grid, tmp_path):
    grid = make_grid(["any_typo", "any_unicode"], ("sturdy", "labels"))
    counted = {own["attack"]: own for own in orchestrator.plan(grid, tmp_path / "out")["sets"]}
    assert counted["any_typo"]["within_budget"] == counted["any_typo"]["examples"] == 24
    results = compute(grid, tmp_path / "out")
    for name in ("any_typo", "any_unicode", "audited"):
        proven = number(results, name, "proven")
        assert (
            proven == number(results, name, "accuracy") == number(results, name, "proven", "labels")
        )
        least = beta.ppf(0.05, 24 * proven, 24 * (1 - proven) + 1) if proven else 0
        assert number(results, name, "guarantee") == pytest.approx(least)
    assert number(results, "any_unicode", "proven") > 0
    assert (
        "any_typo, any_unicode, all_attacks, audited: exact (standard suite 1, word lists"
        in str(results.sections[0].tables[1].notes)
    )

    short = compute(make_grid([{"name": "any_unicode", "query_budget": 5}]), tmp_path / "out")
    assert number(short, "any_unicode", "proven") == 0
    assert "any_unicode: an upper bound (standard" in str(short.sections[0].tables[0].notes)


def test_standard_stands_for_its_three_attacks(make_grid, tmp_path):
    grid = make_grid(["standard", {"name": "standard", "as": "two", "max_edits": 2}])
    names = [own["attack"] for own in orchestrator.plan(grid, tmp_path / "out")["sets"]]
    assert names == [
        f"{n}any_{kind}" for n in ("", "two ") for kind in ("typo", "synonym", "unicode")
    ]


def test_a_certificate_under_attack_bounds_the_worst_case(tmp_path):
    bounds = [
        {"name": "certificate", "draws": 60},
        {"name": "certificate", "draws": 60, "attack": "any_typo", "as": "worst"},
    ]
    grid = toy_grid(tmp_path, evaluation={"attacks": ["any_typo"], "bounds": bounds})
    results = compute(grid, tmp_path / "out")

    def value(evaluation, metric):
        return values(results, evaluation, metric)["finetune"]

    assert value("worst", "test_risk") == pytest.approx(1 - value("any_typo", "proven"))
    assert (
        value("certificate", "test_risk") < value("worst", "test_risk") <= value("worst", "bound")
    )
    assert value("certificate", "empirical_risk") < value("worst", "empirical_risk")
    grid["evaluation"] = {"bounds": [{"name": "certificate", "attack": "textfooler"}]}
    with pytest.raises(orchestrator.InputError, match="one attack that can prove"):
        orchestrator.plan(grid, tmp_path / "out")
