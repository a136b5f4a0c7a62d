"""Every example gets one outcome, whatever happens to it or to its neighbours."""

import math
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from evaluators import ATTACKS, Attack, Attacker, Example, Recipe, Resources
from evaluators.attacks import BERTAttack, DeepWordBug, TextBugger, TextFooler
from evaluators.models.victim import Victim
from examples.look_alikes import LookAlikes
from trainers import Classifier

PAPER_ATTACKS = (TextFooler(), TextBugger(), BERTAttack(candidates=8))


class Keyword:
    """Class 1 if the text contains `good`."""

    def logits(self, texts):
        if any("explode" in text for text in texts):
            raise RuntimeError("boom")
        return torch.tensor([[0.0, 1.0] if "good" in text else [1.0, 0.0] for text in texts])


class Stubborn(DeepWordBug):
    name = "stubborn"

    def recipe(self, toolkit):
        from textattack.transformations import WordSwap

        class Hanging(WordSwap):
            def _get_replacement_words(self, word):
                while word == "forever":
                    pass
                return [word + "s"]

        return super().recipe(toolkit)._replace(transformation=Hanging())


@pytest.mark.slow
def test_records_do_not_depend_on_order_sharding_or_company(resources, attacker, victim, reviews):
    work = [(attack, example) for example in reviews[:6] for attack in PAPER_ATTACKS]
    together = dict(attacker.attack_all(victim, work))
    fresh = Attacker(resources)
    for position in reversed(range(len(work))):
        attack, example = work[position]
        assert fresh.attack(victim, attack, [example]) == [together[position]]


def test_a_successful_text_really_fools_the_plain_model(attacker, victim, reviews):
    records = attacker.attack(victim, DeepWordBug(), reviews[:20])
    clean = victim.logits([example.text for example in reviews[:20]]).argmax(1).tolist()
    final = victim.logits([record["perturbed_text"] for record in records]).argmax(1).tolist()
    assert sum(record["outcome"] == "succeeded" for record in records) > 8
    for record, before, after in zip(records, clean, final, strict=True):
        assert (record["outcome"] == "skipped") == (before != record["label"])
        assert (record["outcome"] == "failed") == (after == record["label"])


@pytest.mark.parametrize(
    "attack", [*PAPER_ATTACKS, DeepWordBug(), LookAlikes()], ids=lambda a: a.name
)
def test_odd_texts_are_decided(attacker, victim, attack):
    texts = ["ok", "!!!", "🙂", "", "a pseudoantidisestablishmentarian bore", "[MASK] 好电影 <b>"]
    examples = [Example(f"{text}{label}", text, label) for text in texts for label in (0, 1)]
    records = attacker.attack(victim, attack.model_copy(update={"timeout": 60}), examples)
    assert [record["id"] for record in records] == [example.id for example in examples]
    assert {record["outcome"] for record in records} <= {"succeeded", "failed", "skipped"}


def test_a_small_budget_is_an_outcome(attacker):
    example = Example("long", "good " + " ".join(f"word{n}" for n in range(30)), 1)
    (record,) = attacker.attack(Keyword(), DeepWordBug(query_budget=5), [example])
    assert (record["outcome"], record["queries"]) == ("out_of_budget", 5)


@pytest.mark.parametrize("attack", [DeepWordBug, TextBugger], ids=lambda a: a.name)
@pytest.mark.slow
def test_the_word_limit_counts_edits(attacker, victim, reviews, attack):
    limited = attacker.attack(victim, attack(max_words_changed=0.1), reviews[:12])
    free = attacker.attack(victim, attack(), reviews[:12])

    def within(record):  # a word that is split in two is one edit, and two changed words
        added = len(record["perturbed_text"].split()) - len(record["text"].split())
        return record["words_changed"] - added <= math.ceil(0.1 * record["words"])

    assert all(map(within, limited))
    assert not all(map(within, free))


@pytest.mark.slow
def test_a_similarity_threshold_holds(attacker, victim, reviews):
    records = attacker.attack(victim, DeepWordBug(min_similarity=0.95), reviews[:8])
    assert min(record["similarity"] for record in records if record["words_changed"]) >= 0.95


@pytest.mark.parametrize("batched", [False, True])
def test_an_error_ends_one_example(attacker, batched):
    victim = Victim(Keyword())
    victim.model._shareable = batched
    examples = [Example("a", "good film", 1), Example("b", "explode", 0), Example("c", "good", 0)]
    records = attacker.attack(victim, DeepWordBug(), examples)
    assert [record["outcome"] for record in records] == ["succeeded", "errored", "skipped"]
    assert records[1]["error"] == "RuntimeError: boom"


def test_an_endless_loop_ends_one_example(attacker):
    examples = [Example("a", "forever", 0), Example("b", "dull film", 0)]
    records = attacker.attack(Keyword(), Stubborn(timeout=1), examples)
    assert [record["outcome"] for record in records] == ["timed_out", "failed"]


def test_logits_that_are_not_numbers_are_no_defence(attacker):
    class Broken:
        def logits(self, texts):
            return torch.full((len(texts), 2), math.nan)

    assert (
        attacker.attack(Broken(), DeepWordBug(), [Example("a", "dull", 0)])[0]["outcome"]
        == "errored"
    )


def test_the_callers_random_state_is_untouched(attacker, victim, reviews):
    def draws(attack):
        random.seed(1)
        np.random.seed(1)
        if attack:
            attacker.attack(victim, DeepWordBug(), reviews[:2])
        return random.random(), np.random.random()

    assert draws(attack=True) == draws(attack=False)


@pytest.mark.slow
def test_a_second_victim_reuses_the_encoders_and_the_masked_lms_work(attacker, victim, reviews):
    attacker.attack(victim, BERTAttack(), reviews[20:23])
    spent = attacker.toolkit.forward_seconds
    attacker.attack(victim, BERTAttack(), reviews[20:23])
    assert attacker.toolkit.forward_seconds == spent
    assert set(spent) == {"encoder", "masked_lm"}


def test_an_attack_must_declare_the_resources_that_it_takes(attacker):
    class Sly(Attack):
        name = "sly"

        def recipe(self, toolkit):
            return Recipe(toolkit.synonym_swap(5), [], None)

    with pytest.raises(ValueError, match="Add 'synonyms' to `uses`"):
        attacker.prepare(Keyword(), Sly())


def test_which_resources_bear_on_which_attack():
    attacks = [attack() for name, attack in ATTACKS.items() if name != "textattack"]
    used = {attack.name: set(Resources().used_by(attack)) for attack in attacks}
    assert used == {
        "any_typo": set(),
        "any_unicode": set(),
        "option_order": set(),
        "insertion": set(),
        "any_synonym": {"synonyms", "tagger", "wordnet"},
        "textfooler": {"synonyms", "tagger", "encoder"},
        "textbugger": {"synonyms", "encoder"},
        "bert_attack": {"masked_lm", "encoder"},
        "deepwordbug": set(),
        "pwws": {"wordnet"},
        "charmer": set(),
        "a2t": {"synonyms", "tagger", "encoder"},
        "bae": {"masked_lm", "tagger", "encoder"},
        "hard_label": {"synonyms", "tagger"},
    }
    assert "encoder" in Resources(synonyms="wordnet").used_by(TextBugger(min_similarity=None))


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_outcomes(resources, attacker, victim, sentiment_model, reviews):
    on_gpu = Classifier.load(sentiment_model, max_length=48, device="cuda")
    for attack in PAPER_ATTACKS:
        found = Attacker(resources, "cuda").attack(on_gpu, attack, reviews[:20])
        expected = attacker.attack(victim, attack, reviews[:20])
        assert sum(a["outcome"] == b["outcome"] for a, b in zip(found, expected, strict=True)) >= 19


def test_a_long_text_costs_only_the_texts_that_the_budget_allows(monkeypatch):
    attacker, made = Attacker(), []
    from textattack.shared import AttackedText

    make = AttackedText.generate_new_attacked_text
    monkeypatch.setattr(
        AttackedText, "generate_new_attacked_text", lambda *given: made.append(1) or make(*given)
    )
    victim = SimpleNamespace(logits=lambda texts: [[1.0, 0.0]] * len(texts))
    (record,) = attacker.attack(
        victim, DeepWordBug(query_budget=10), [Example("a", "red sky " * 500, 0)]
    )
    assert (record["outcome"], record["queries"], len(made)) == ("out_of_budget", 10, 10)
