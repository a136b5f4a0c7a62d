"""`a2t`, `bae`, and `textattack` with `recipe:`, against the recipes as TextAttack builds them."""

import inspect

import pytest
from pydantic import ValidationError

from benchmarks import stock
from evaluators import ATTACKS, Example
from evaluators.attacks import TextAttackRecipe
from evaluators.attacks.downloads import wordnet_root
from evaluators.attacks.textattack_recipe import RECIPES, REFUSED

WITH_OPTIONS = [
    ("A2TYoo2021", {"mlm": True}),
    ("DeepWordBugGao2018", {"use_all_transformations": False}),
    ("Pruthi2019", {"max_num_word_swaps": 2}),
]
TEXTS = ["a good film with a dull story", "it was very bad"]


def test_every_recipe_is_either_run_or_refused():
    classes = dict(inspect.getmembers(stock.recipes, inspect.isclass))
    assert sorted([*RECIPES, *REFUSED]) == sorted(classes.keys() - {"AttackRecipe"})
    for name, supported in RECIPES.items():
        assert [*inspect.signature(classes[name].build).parameters][1:] == [*supported.options]


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in RECIPES), *WITH_OPTIONS])
def test_it_ends_as_textattack_does(attacker, victim, resources, name, options):
    attack = TextAttackRecipe(recipe=name, options=options, query_budget=150)
    if "wordnet" in attack.resources_used() and not wordnet_root():
        pytest.skip("needs WordNet (wordnet-base)")
    text = TEXTS[name == "CLARE2020"]  # its stock form takes seconds for each word
    examples = [Example("a", text, int(victim.logits([text]).argmax()))]
    wrapper = stock.SteadyWrapper(victim.model, victim.tokenizer, victim.max_length)
    theirs = stock.StockAttack(
        name, wrapper, resources, masked_lm_length=16, query_budget=150, **options
    )
    records = attacker.attack(victim, attack, examples)
    assert [stock.Ending.of(record) for record in records] == theirs(examples)
    assert records[0]["queries"] > 1
    for record in (record for record in records if record["words_changed"]):
        assert (record["similarity"] is not None) == ("encoder" in attack.resources_used())


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [("a2t", {}, 20), ("a2t", {"mlm": True}, 2), ("bae", {"candidates": 8}, 3)],
)
def test_a2t_and_bae(attacker, victim, resources, reviews, name, settings, count):
    examples = [example for example in reviews if 60 < len(example.text) < 110][:count]
    wrapper = stock.SteadyWrapper(victim.model, victim.tokenizer, victim.max_length)
    theirs = stock.StockAttack(name, wrapper, resources, masked_lm_length=40, **settings)
    records = attacker.attack(victim, ATTACKS[name](**settings), examples)
    assert [stock.Ending.of(record) for record in records] == theirs(examples)
    assert any(record["words_changed"] for record in records)


def test_a2t_spends_nothing_on_the_words_that_truncation_hides(attacker, victim, resources):
    text = " ".join([TEXTS[0], *["the"] * victim.max_length, TEXTS[0]])
    examples = [Example("a", text, int(victim.logits([text]).argmax()))]
    wrapper = stock.SteadyWrapper(victim.model, victim.tokenizer, victim.max_length)
    (theirs,) = stock.StockAttack("a2t", wrapper, resources)(examples)
    (record,) = attacker.attack(victim, ATTACKS["a2t"](), examples)
    assert stock.Ending.of(record)[:2] == theirs[:2]
    assert 1 < record["queries"] <= theirs.queries


@pytest.mark.parametrize("name", ["IGAWang2019", "LEAP2023", "CLARE2020", "Pruthi2019"])
def test_small_budgets_and_odd_texts_are_decided_in_any_order(attacker, victim, name):
    if name == "LEAP2023" and not wordnet_root():
        pytest.skip("needs WordNet (wordnet-base)")
    texts = [TEXTS[1], "", "!!!", "it"]
    examples = [Example(f"{text}{label}", text, label) for text in texts for label in (0, 1)]
    for budget in (1, 7, 40):
        attack = TextAttackRecipe(recipe=name, query_budget=budget)
        records = attacker.attack(victim, attack, examples)
        assert [record.get("error") for record in records] == [None] * len(records)
    assert attacker.attack(victim, attack, examples[::-1]) == records[::-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recipe": "pruthi"}, "Did you mean Pruthi2019"),
        ({"recipe": "MorpheusTan2020"}, "not classifiers. Use a perturbation"),
        ({"recipe": "PSOZang2020"}, "downloads HowNet.*Use LEAP2023"),
        ({"recipe": "Pruthi2019", "options": {"swaps": 2}}, "It takes max_num_word_swaps"),
        ({"recipe": "Pruthi2019", "options": {"max_num_word_swaps": 0}}, "whole number from 1"),
        ({"recipe": "A2TYoo2021", "options": {"mlm": 1}}, "true or false"),
    ],
)
def test_refusals_name_the_cause_and_the_cure(settings, message):
    with pytest.raises(ValidationError, match=message):
        TextAttackRecipe(**settings)
