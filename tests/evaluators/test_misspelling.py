from collections import Counter

import pytest
from rapidfuzz.distance import OSA

from evaluators import Perturber
from evaluators.perturbations import Misspelling


def test_a_word_gets_one_of_four_edits_at_the_rate_asked_for():
    text = "é 42 " + "wörd! " * 2000
    first, number, *words = Perturber().perturb(Misspelling(rate=0.4), text, "seed").split()
    assert (first, number) == ("é", "42")
    assert {OSA.distance(word, "wörd!") for word in words} == {0, 1}
    kinds = Counter(
        (len(word), sorted(word) == sorted("wörd!")) for word in words if word != "wörd!"
    )
    assert len(kinds) == 4
    assert [count / 2000 for count in kinds.values()] == pytest.approx([0.1] * 4, abs=0.025)


def test_a_higher_rate_only_adds_edits():
    low, high = (
        Perturber().perturb(Misspelling(rate=rate), "word " * 200, "seed").split()
        for rate in (0.2, 0.6)
    )
    assert all(few in ("word", many) for few, many in zip(low, high, strict=True))
    assert low.count("word") > high.count("word")
