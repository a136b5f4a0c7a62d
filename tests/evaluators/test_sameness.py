"""Outcome, final text and query count against TextAttack's own recipes."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import stock
from evaluators import ATTACKS, Example
from evaluators.attacks.downloads import wordnet_root
from evaluators.attacks.parts.mask_filling import first_whole_words
from evaluators.attacks.parts.transformations import split_words

needs_wordnet = pytest.mark.skipif(not wordnet_root(), reason="needs WordNet (wordnet-base)")
NAMES = ["textfooler", "textbugger", "bert_attack", "deepwordbug"]
NAMES += [pytest.param("pwws", marks=needs_wordnet)]


@pytest.fixture
def compare(attacker, victim, resources):
    def run(name, examples, protect=None, **settings):
        if name == "bert_attack":
            settings["candidates"] = 6 if len(examples) < 5 else 48
        wrapper = stock.SteadyWrapper(victim.model, victim.tokenizer, victim.max_length)
        theirs = stock.StockAttack(name, wrapper, resources, protect=protect, **settings)(examples)
        field = {"text": "text_pair", "text_pair": "text", None: "both"}[protect]
        ours = attacker.attack(victim, ATTACKS[name](field=field, **settings), examples)
        assert [stock.Ending.of(record) for record in ours] == theirs
        return ours

    return run


@pytest.fixture
def sentences(reviews, victim):
    return stock.with_short_words(reviews, victim.tokenizer)


def as_predicted(victim, texts):
    labels = victim.logits(texts).argmax(1).tolist()
    return [Example(str(n), *item) for n, item in enumerate(zip(texts, labels, strict=True))]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_sentences(compare, name, sentences):
    records = compare(name, sentences[:10])
    assert sum(record["words_changed"] for record in records) > 3


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("protect", [None, "text", "text_pair"])
@pytest.mark.slow
def test_pairs(compare, name, sentences, victim, protect):
    texts = [(a.text, b.text) for a, b in zip(sentences[:2], sentences[10:], strict=False)]
    records = compare(name, as_predicted(victim, texts), protect)
    if protect:
        side = ["text", "text_pair"].index(protect)
        assert [record["perturbed_text"][side] for record in records] == [t[side] for t in texts]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_review_that_runs_past_the_truncation(compare, name, sentences, victim):
    text = " ".join(example.text for example in sentences[:6])
    assert len(victim.tokenizer.tokenize(text)) > 1.5 * victim.max_length
    compare(name, as_predicted(victim, [text]))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("budget", [1, 5, 25])
def test_budgets(compare, name, sentences, budget):
    records = compare(name, sentences[:3], query_budget=budget)
    assert max(record["queries"] for record in records) <= budget


@given(st.text(alphabet="ab1 \n'-_*@.,#é×`的一个İ", max_size=30))
def test_words_are_split_as_textattack_splits_them(text):
    from textattack.shared.utils import words_from_text

    assert split_words(text) == words_from_text(text)


def test_combining_pieces_gives_the_first_valid_ones_of_the_full_product():
    from textattack.shared.utils import is_one_word

    draw = random.Random(0)
    pieces = ["un", "##ed", "##s", ".", ",", "-", "'", "the", "#", "##"]
    for _ in range(100):
        choices = [draw.sample(pieces, 5) for _ in range(draw.randint(2, 4))]
        words = ("".join(parts).replace("##", "") for parts in itertools.product(*choices))
        assert first_whole_words(choices, 12) == list(filter(is_one_word, words))[:12]
