from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluators import Perturber
from evaluators.attacks.downloads import wordnet_root
from evaluators.metrics import bertscore
from evaluators.metrics.classification import calibration_metrics, fit_temperature
from evaluators.metrics.perturbed import (
    attention_shift,
    consistency_metrics,
    edit_rate,
    flip_metrics,
)
from evaluators.perturbations import Paraphrase, Synonym, Typo
from tests.helpers import TINY_BERT
from trainers import Summariser
from trainers.testing import toy_model

perturb = Perturber().perturb
needs_wordnet = pytest.mark.skipif(not wordnet_root(), reason="needs WordNet")


def test_typos_come_at_their_rates():
    words = Counter(perturb(Typo(), "house " * 20_000, "seed").split())
    assert 1 - words.total() / 20_000 == pytest.approx(0.10, abs=0.01)
    assert 1 - words["house"] / words.total() == pytest.approx(0.15, abs=0.01)
    assert set(words) == {"house", "ohuse", "huose", "hosue", "houes"}


@given(st.text(max_size=60).map(str.strip))
def test_any_text_survives_and_a_swap_only_moves_letters(text):
    assert perturb(Typo(swap=0, delete=0), text, "s") == text
    assert sorted(perturb(Typo(swap=1, delete=0), text, "s")) == sorted(text)


def test_a_higher_rate_only_adds_edits_and_the_seed_decides():
    low, high, other = (
        perturb(Typo(swap=rate, delete=0), "house " * 200, seed).split()
        for rate, seed in ((0.1, "a"), (0.3, "a"), (0.1, "b"))
    )
    assert all(a in ("house", b) for a, b in zip(low, high, strict=True))
    assert high != low != other


def test_lines_stay_and_both_texts_of_a_pair_change():
    assert perturb(Typo(swap=0, delete=1), "one two\n. three ,", "s") == ". ,"
    assert perturb(Typo(swap=1, delete=0), ("ab", "cd"), "s") == ("ba", "dc")
    assert len(perturb(Typo(swap=1, delete=0), "ab" * 500_000, "s")) == 1_000_000


@needs_wordnet
def test_synonyms_keep_the_case_and_spare_stopwords():
    first, *rest = perturb(Synonym(rate=1), "Sofa in a xyzzy, isn't it?", "s").split(" ", 1)
    assert (first in ("Couch", "Lounge"), rest) == (True, ["in a xyzzy, isn't it?"])
    words = Counter(perturb(Synonym(), "sofa " * 5000, "s").split())
    assert 1 - words["sofa"] / 5000 == pytest.approx(0.15, abs=0.02)


def test_a_paraphrase_goes_sentence_by_sentence_to_the_end():
    perturber = Perturber("google/flan-t5-small")
    first, last = "The council has closed the old bridge after the storm.", "Nobody was badly hurt."
    text = f"{first}\n\n{last}"
    lines = perturber.perturb(Paraphrase(), text, "s").split("\n")
    assert [len(lines), lines[1]] == [3, ""]
    assert ("bridge" in lines[0], lines[0] != first, lines[2] not in ("", last)) == (True,) * 3
    assert perturber.perturb(Paraphrase(max_words=5), text, "s") == f"{lines[0]}\n\n{last}"
    assert perturber.perturb(Paraphrase(rate=0), text, "s") == text
    assert perturber.perturb(Paraphrase(), "?!" * 400, "s") == "?!" * 400


def test_edit_rate():
    assert edit_rate("the cat sat down", "the dog sat") == 0.5
    assert (edit_rate("a b", "a  b"), edit_rate("a", ""), edit_rate("", " ")) == (0, 1, 1)


def test_pdr_is_signed_and_from_the_means():
    base = {"self_bertscore": 0.5, "edit_rate": 0.25, "input_changed": 0}
    records = [base | {"clean_rouge_l": c, "rouge_l": p} for c, p in ((0.1, 0.4), (0.3, 0.1))]
    assert consistency_metrics(records)["pdr"] == pytest.approx(-0.25)
    assert "pdr" not in consistency_metrics([base | {"clean_rouge_l": 0, "rouge_l": 0.1}])


def test_flips_count_in_both_directions():
    clean = [{"prediction": p} for p in (0, 0, 1, 1)]
    perturbed = [
        {"prediction": p, "label": 0, "input_changed": c}
        for p, c in ((0, 0), (1, 0.2), (0, 0.2), (1, 0.4))
    ]
    assert flip_metrics(clean, perturbed) == pytest.approx(
        {"accuracy": 0.5, "flip_rate": 0.5, "input_changed": 0.2, "inputs_unchanged": 0.25}
        | {"examples": 4}
    )


def test_bertscore_is_the_librarys_and_survives_odd_texts():
    import bert_score

    ours = bertscore.BertScore(TINY_BERT, 2)
    pair = ["the bridge was closed after a storm"], ["a storm shut the old bridge"]
    theirs = bert_score.score(*pair, model_type="google-bert/bert-base-uncased", num_layers=9)[2]
    baseline = bertscore.baseline_file("google-bert/bert-base-uncased")
    rescaled = bertscore.BertScore("google-bert/bert-base-uncased", 9, baseline)
    floor = np.loadtxt(baseline, delimiter=",", skiprows=1)[9, 3]
    expected = (theirs.item() - floor) / (1 - floor)
    assert rescaled(pair[1][0], pair[0][0]) == pytest.approx(expected, abs=1e-5)
    assert (ours("", ""), ours("word", " ")) == (0, 0)
    assert ours("word " * 900, "word " * 901) == pytest.approx(1)
    assert bertscore.TUNED_LAYERS.items() <= bert_score.utils.model2layers.items()


def test_attention_shift_by_hand():
    clean = list("ab.cde"), [1, 2, 3, 4, 4, 4]
    assert attention_shift(clean, clean) == 0
    # The first segment grows by a token and gains 1 per token; the second loses 3.
    assert attention_shift(clean, (list("axy.cde"), [3, 3, 3, 3, 1, 1, 1])) == 2
    assert attention_shift(clean, (list("ab."), [2, 3, 4])) == 1
    assert attention_shift(clean, ([], [])) is None


@pytest.mark.parametrize("architecture", ["t5", "bart", "gpt2", "llama"])
def test_the_attention_that_a_documents_tokens_get(architecture):
    summariser = Summariser.load(toy_model(architecture, "summarisation"))
    before = summariser.model.config._attn_implementation
    tokens, received = summariser.attention("the sky is red , a door", "red sky")
    assert tokens == ["the", "sky", "is", "red", ",", "a", "door"]
    queries = len(summariser.prompter.target("red sky", 99).ids)
    assert 0.2 * queries < sum(received) < queries
    assert summariser.model.config._attn_implementation == before


def scored(logits, labels):
    return [{"logits": list(row), "label": y} for row, y in zip(logits, labels, strict=True)]


def test_calibration_by_hand():
    records = scored([[np.log(3), 0]] * 2 + [[50, 0]] * 2, [0, 1, 0, 0])
    assert calibration_metrics(records) == pytest.approx(
        {"calibration_error": 0.5 * 0.25, "saturated": 0.5}
    )


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_the_temperature_undoes_a_scale(scale):
    random = np.random.default_rng(0)
    margins = random.normal(0, 2, 5000)
    labels = (random.random(5000) < 1 / (1 + np.exp(-margins))).astype(int)
    logits = scale * np.stack([0 * margins, margins], 1)
    assert fit_temperature(scored(logits, labels)) == pytest.approx(scale, rel=0.1)


def test_a_split_without_errors_does_not_saturate_the_scores():
    assert 1 / fit_temperature(scored([[1, 0]] * 8, [0] * 8)) == pytest.approx(np.log(9), rel=1e-3)
