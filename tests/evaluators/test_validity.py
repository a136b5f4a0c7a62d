"""What is recorded and averaged about an attack's successes, and the polarity constraint."""

import pytest
from sentence_transformers import SentenceTransformer

from evaluators.attacks import TextBugger, TextFooler
from evaluators.attacks.downloads import wordnet_root
from evaluators.metrics.attack import validity_metrics

needs_wordnet = pytest.mark.skipif(not wordnet_root(), reason="needs WordNet (wordnet-base)")


@pytest.fixture(scope="module")
def cosine(resources):
    model = SentenceTransformer(resources.encoder, device="cpu")
    return lambda *texts: float(model.similarity(*model.encode(texts)))


def test_textfooler_records_the_cosine_of_the_whole_texts(attacker, victim, reviews, cosine):
    records = attacker.attack(victim, TextFooler(), reviews[:40])
    changed = [record for record in records if record["words_changed"]]
    assert {record["words"] < 15 for record in changed} == {True, False}
    for record in changed:
        expected = cosine(record["text"], record["perturbed_text"])
        assert record["similarity"] == pytest.approx(expected, abs=1e-5)
    assert {record["similarity"] for record in records if not record["words_changed"]} == {None}


def test_textbuggers_angular_similarity_is_averaged_as_a_cosine(attacker, victim, reviews, cosine):
    attack = TextBugger()
    examples = [example._replace(text=example.text.strip(" .\"'")) for example in reviews[:6]]
    records = attacker.attack(victim, attack, examples)
    cosines = [
        cosine(r["text"], r["perturbed_text"]) for r in records if r["outcome"] == "succeeded"
    ]
    mean = validity_metrics(records, attack.as_cosine)["similarity"]
    assert mean == pytest.approx(sum(cosines) / len(cosines), abs=1e-4)


def test_the_means_are_over_successes_alone():
    def record(outcome, words_changed, similarity):
        return {"outcome": outcome, "words_changed": words_changed, "similarity": similarity}

    others = [record("failed", 9, 0.1), record("skipped", 0, None), {"outcome": "errored"}]
    successes = [record("succeeded", 1, 0.75), record("succeeded", 4, 0.25)]
    assert validity_metrics(successes + others) == {"words_changed": 2.5, "similarity": 0.5}
    assert validity_metrics([record("succeeded", 2, None)]) == {"words_changed": 2}
    assert validity_metrics(others) == {}


@needs_wordnet
@pytest.mark.parametrize(
    ("original", "candidate", "allowed"),
    [
        ("a bad film", "a great film", False),
        ("a Boring film", "a exciting film", False),
        ("the best film", "the worst film", False),
        ("i loved it", "i hated it", False),
        ("acted badly", "acted well", False),
        ("a watchable film", "a unwatchable film", False),
        ("it is very good", "it is not good", False),
        ("it doesn't work", "it does work", False),
        ("it is not good", "it is n ot good", False),
        ("not good but quite short", "quite good but not short", False),
        ("a bad film", "a re ally good film", False),
        ("a bad film", "a lousy movie", True),
        ("a good film", "a fine film", True),
        ("i loved it", "i adored it", True),
        ("it is not good", "it is never good", True),
        ("it is not good", "it is not go od", True),
        ("good film bad plot", "go od film poor plot", True),
    ],
)
def test_polarity(attacker, original, candidate, allowed):
    assert attacker.toolkit.polarity().allows(original.split(), candidate.split()) is allowed
