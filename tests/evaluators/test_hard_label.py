"""TextHacker, on victims whose weak points are known."""

import numpy as np
import pytest

from evaluators import Example
from evaluators.attacks import HardLabel
from evaluators.attacks.parts.label_search import Shrinker

TEXT = "a good funny film with a great story and little work in a dull time"


class Labels:
    """Wrong when all the triggers are in the text."""

    gives, classes, deterministic = "labels", 2, True

    def __init__(self, *triggers):
        self.triggers = set(triggers)

    def logits(self, texts):
        return [int(not self.triggers <= set(text.split())) for text in texts]


def attack(attacker, victim, example_id="a", **settings):
    return attacker.attack(victim, HardLabel(**settings), [Example(example_id, TEXT, 1)])[0]


def test_it_shrinks_a_random_start_to_the_two_words_that_matter(attacker):
    for settings in ({"max_edits": 2}, {"minimise": True, "query_budget": 400}):
        record = attack(attacker, Labels("decent", "tale"), **settings)
        assert record["outcome"] == "succeeded"
        assert record["perturbed_text"] == TEXT.replace("good", "decent").replace("story", "tale")


def test_a_wrong_label_beyond_the_limit_is_no_success(attacker):
    victim = Labels("decent", "tale")
    record = attack(attacker, victim, max_edits=1, query_budget=300)
    assert record["outcome"] in ("failed", "out_of_budget")
    assert record["perturbed_text"] == TEXT
    assert attack(attacker, victim, max_words_changed=0.05)["outcome"] != "succeeded"


def test_it_ends_without_a_budget_and_asks_for_no_text_twice(attacker):
    examples = [Example("a", "a good film", 1)]
    (record,) = attacker.attack(Labels("never"), HardLabel(query_budget=None), examples)
    assert (record["outcome"], record["queries"]) == ("failed", 5 * 4)


def test_the_example_seeds_it(attacker):
    first, again, other = (attack(attacker, Labels("decent"), name) for name in "aab")
    assert first == again
    assert first["perturbed_text"] != other["perturbed_text"]


def test_scores_play_no_part(attacker, victim, reviews):
    class Argmax:
        gives, classes, deterministic = "labels", 2, True

        def logits(self, texts):
            return victim.logits(texts).argmax(1)

    short = [example for example in reviews if len(example.text) < 120][:16]
    settings = HardLabel(query_budget=40)
    records = attacker.attack(victim, settings, short)
    assert records == attacker.attack(Argmax(), settings, short)
    assert "succeeded" in {record["outcome"] for record in records}


@pytest.mark.parametrize(("stays_wrong", "sign"), [(True, 1), (False, -1)])
def test_a_move_updates_the_weights_as_in_the_paper(stays_wrong, sign):
    shrinker = Shrinker([3, 3], lambda choice: stays_wrong)
    assert shrinker.try_move((2, 1), (0, 1)) == ((0, 1) if stays_wrong else (2, 1))
    assert np.array_equal(shrinker.weights, sign * np.array([[0.5, 0, -1], [0, 0, 0]]))
