"""Multiple choice: reading it, asking it in every order, and sharing the question."""

import itertools

import pytest
import torch
import transformers

import orchestrator
from evaluators import PromptedClassifier
from evaluators.attacks.option_order import orders_of
from evaluators.protocols import RowText
from orchestrator import InputError
from tests.helpers import read_dataset, write_jsonl
from tests.orchestrator.computing import compute, values

MODELS = """
def knows(questions):
    return [[float("right" in choice) for choice in choices] for _, choices in questions]

def shy_of_last(questions):
    return [choices.index("right") % (len(choices) - 1) for _, choices in questions]

def needs_spelling(questions):
    return [choices.index("right" if "Which" in q else "wrong 2") for q, choices in questions]
"""
PROMPT = "Question: {text}\n{choices}\nAnswer:"


def row(number, count, place):
    choices = [f"wrong {n}" for n in range(count)]
    choices[place] = "right"
    return {"question": f"Which is {number}?", "choices": choices, "label": place}


@pytest.fixture
def grid(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    rows = [row(n, count, n % 2) for n, count in enumerate([4] * 6 + [3, 5])]
    names = ("knows", "shy_of_last", "needs_spelling")
    return {
        "models": [
            {"function": f"{tmp_path}/models.py:{n}", "as": n, "deterministic": True} for n in names
        ],
        "datasets": [{"path": str(write_jsonl(tmp_path / "arc.jsonl", rows)), "test_share": 1}],
        "methods": ["none"],
        "evaluation": {"attacks": ["option_order", "any_typo"], "perturbations": ["typo"]},
    }


def test_orders_and_typos_each_find_their_own_weakness(grid, tmp_path):
    sets = orchestrator.plan(grid, tmp_path / "out")["sets"]
    assert sets[0]["texts"] == 6 * 23 + 5 + 119
    results = compute(grid, tmp_path / "out")
    assert results.ok, results.summary["failures"]

    def found(evaluation, metric="accuracy"):
        return list(values(results, evaluation, metric, by="model").values())

    assert found("clean") == [1, 1, 1]
    assert found("option_order") == found("option_order", "proven") == [1, 0, 1]
    assert found("any_typo") == found("any_typo", "proven") == [1, 1, 0]
    assert found("audited", "proven") == [1, 0, 0]
    assert found("option_order", "mean_accuracy")[1] == pytest.approx(
        (6 * 3 / 4 + 2 / 3 + 4 / 5) / 8
    )
    by_place = [found("option_order", f"accuracy_at_{letter}")[1] for letter in "ABCDE"]
    assert by_place == pytest.approx([1, 1, 7 / 8, 1 / 7, 0])
    assert any("place of the right choice" in table.caption for table in results.sections[0].tables)


def test_a_prompted_model_chooses_among_a_rows_own_letters(grid, tmp_path):
    grid["models"] = [{"path": "distilbert/distilgpt2", "prompt": [PROMPT, f"Quiz.\n{PROMPT}"]}]
    grid["evaluation"] = {"attacks": ["option_order"], "examples": 1}
    results = compute(grid, tmp_path / "out")
    assert results.ok, results.summary["failures"]
    assert any("its 2 prompts give" in note for note in results.sections[0].notes)
    for changes, message in (
        ({"prompt": "{text}"}, r"needs \{choices\} in its prompt"),
        ({}, "model with a `prompt`"),
    ):
        with pytest.raises(InputError, match=message):
            orchestrator.plan(grid | {"models": [{"path": "distilbert/distilgpt2", **changes}]})


def test_orders_that_share_their_question_have_the_models_own_likelihoods():
    name, letters = "distilbert/distilgpt2", "ABCD"
    classifier = PromptedClassifier.load(name, PROMPT, {letter: letter for letter in letters})
    question = "Of all the things that are listed below this line, which is the one that can fly?"
    orders = [list(own) for own in itertools.permutations(["a bird", "a stone", "a fish"])]
    fed = []
    classifier.model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: fed.append(ids[0].numel())
    )
    found = classifier.logits([RowText(question, {"choices": order}) for order in orders])
    shared, tokenizer = sum(fed), transformers.AutoTokenizer.from_pretrained(name)
    for order, scores in zip(orders, found, strict=True):
        listed = "\n".join(
            f"{letter}. {choice}" for letter, choice in zip(letters, order, strict=False)
        )
        ids = tokenizer(f"Question: {question}\n{listed}\nAnswer:", return_tensors="pt")[
            "input_ids"
        ]
        expected = classifier.model(ids).logits[0, -1].log_softmax(0)[tokenizer.encode(" A B C")]
        torch.testing.assert_close(scores[:3], expected, atol=1e-3, rtol=0)
        assert scores[3] <= -30
    assert shared < 0.6 * (sum(fed) - shared)


def test_which_orders_are_tried():
    orders, is_all = orders_of(["a", "b", "c", "None of the above."], "", 120)
    assert (len(orders), is_all, {order[3] for order in orders}, orders[0]) == (
        6,
        True,
        {3},
        [0, 1, 2, 3],
    )
    assert orders_of(["a", "b", "Both A and B"], "", 120) == ([[0, 1, 2]], True)
    assert len(orders_of(["vitamin A and B", "a bee", "AB"], "", 120)[0]) == 6
    orders, is_all = orders_of(list("abcdef"), "", 120)
    assert (len(set(map(tuple, orders))), is_all) == (120, False)
    assert {order.index(0) for order in orders[:6]} == set(range(6))


@pytest.mark.parametrize(
    ("rows", "entry"),
    [
        ([{"choices": ["x", "y", "z"], "label": label} for label in labels], {})
        for labels in ((0, 2), (0.0, 2.0), (1, 3), ("A", "c"), ("x", "z"))
    ]
    + [
        (
            [
                {"choices": {"text": ["x", "y", "z"], "label": [*n]}, "answerKey": key}
                for n, key in (("ABC", "A"), ("123", "3"))
            ],
            {},
        ),
        (
            [{"a": "x", "b": "y", "c": "z", "d": "", "answer": key} for key in "AC"],
            {"choices": [*"abcd"]},
        ),
    ],
)
def test_a_label_is_a_position_a_letter_or_the_choice(tmp_path, rows, entry):
    path = write_jsonl(
        tmp_path / "q.jsonl", [own | {"question": str(n)} for n, own in enumerate(rows)]
    )
    read = read_dataset(path=str(path), test_share=1, **entry).splits["test"].rows
    assert sorted((str(r.text), r.text.fields["choices"], r.label) for r in read) == [
        ("0", ["x", "y", "z"], "A"),
        ("1", ["x", "y", "z"], "C"),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "q", "choices": ["x", "y", "z"], "label": 1}], "from 0 or from 1"),
        ([{"question": "q", "choices": ["x", "y"], "label": "C"}], "none of its 2 choices"),
        ([{"question": "q", "choices": ["x"], "label": 0}], "should be 2 to 26 texts"),
        ([{"text": ["Oslo", "is"], "labels": ["B-LOC", "O"]}] * 2, "Multi-label data and tagging"),
    ],
)
def test_what_is_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_dataset(path=str(write_jsonl(tmp_path / "q.jsonl", rows)), test_share=1)
