"""Charmer against a plain rewriting of the paper's algorithm, and against brute force."""

import string

import pytest
import torch
from rapidfuzz.distance import Levenshtein

from evaluators import Example
from evaluators.attacks import Charmer
from evaluators.attacks.downloads import wordnet_root
from evaluators.attacks.edits import apply_edits
from evaluators.audit import attack_again
from evaluators.models.victim import Victim

ALPHABET = " aeost-"


def margins(victim, texts, label):
    logits = victim.logits(texts)
    return logits[:, label] - logits[:, 1 - label]


def edits_needed(victim, example, positions, limit):
    """The paper's form: the text is expanded with an empty slot around each character."""
    text = example.text
    for step in range(1, limit + 1):
        slots = ["", *(piece for character in text for piece in (character, ""))]

        def written(index, symbol, slots=slots):
            return "".join([*slots[:index], symbol, *slots[index + 1 :]])

        probes = [written(i, "" if s == " " else " ") for i, s in enumerate(slots)]
        ranked = margins(victim, probes, example.label).argsort(stable=True)[:positions]
        texts = [written(i, symbol) for i in ranked for symbol in ["", *sorted(ALPHABET)]]
        texts = [other for other in texts if other != text]
        scores = margins(victim, texts, example.label)
        if scores.min() < 0:
            return step
        text = texts[scores.argmin()]
    return None


def neighbours(text, alphabet):
    cuts = [(text[:i], text[i:]) for i in range(len(text) + 1)]
    inserted = {head + c + tail for head, tail in cuts for c in alphabet}
    replaced = {head + c + tail[1:] for head, tail in cuts for c in ["", *alphabet]}
    return (inserted | replaced) - {text}


@pytest.fixture(scope="module")
def correct(victim, reviews):
    short = [example for example in reviews if len(example.text) < 50]
    return [e for e in short if margins(victim, [e.text], e.label) > 0][:6]


def test_it_needs_as_many_edits_as_the_papers_algorithm(attacker, victim, correct):
    attack = Charmer(alphabet=ALPHABET, positions=3, max_edits=3)
    records = attacker.attack(victim, attack, correct)
    expected = [edits_needed(victim, example, 3, 3) for example in correct]
    assert [r["edits"] if r["outcome"] == "succeeded" else None for r in records] == expected
    assert len(set(expected)) > 1
    for record in (record for record in records if record["outcome"] == "succeeded"):
        assert Levenshtein.distance(record["text"], record["perturbed_text"]) <= record["edits"]
        assert margins(victim, [record["perturbed_text"]], record["label"]) < 0


def test_the_audit_does_not_repeat_it_since_no_temperature_changes_its_steps(
    attacker, victim, correct
):
    class Subclass(Charmer):
        pass

    settings = {"alphabet": ALPHABET, "positions": 1, "max_edits": 2}
    records = attacker.attack(victim, Charmer(**settings), correct)
    for temperature in (0.01, 100):
        scaled = Victim.of(victim).at_temperature(temperature)
        assert attacker.attack(scaled, Charmer(**settings), correct) == records

    def ways(attack):
        return {record["way"] for record in attack_again(attacker, victim, [attack], correct, 2)}

    assert ways(Charmer(**settings)) == {"labels_only"}
    assert "temperature" in ways(Subclass(**settings))


def test_one_run_gives_the_accuracies_of_runs_with_lower_limits(attacker, victim, correct):
    def run(limit):
        attack = Charmer(alphabet=ALPHABET, positions=1, max_edits=limit)
        return attack, attacker.attack(victim, attack, correct)

    attack, records = run(3)
    separate = {
        k: sum(r["outcome"] == "failed" for r in run(k)[1]) / len(correct) for k in (1, 2, 3)
    }
    assert attack.extra_metrics(records) == {f"accuracy_at_{k}": a for k, a in separate.items()}
    assert separate[1] > separate[3]
    assert set(Charmer(max_edits=2).extra_metrics(records)) == {"accuracy_at_1", "accuracy_at_2"}


def test_the_worst_case_of_one_edit_is_exact(attacker, victim, correct):
    attack = Charmer(alphabet=ALPHABET, positions=1, max_edits=1, search="worst_case")
    robust = [
        bool(margins(victim, sorted(neighbours(e.text, ALPHABET)), e.label).min() > 0)
        for e in correct
    ]
    records = attacker.attack(victim, attack, correct)
    assert [record["outcome"] == "failed" for record in records] == robust
    assert [record["proven"] for record in records] == robust
    assert set(robust) == {True, False}


def test_the_edits_are_all_texts_at_distance_one(attacker):
    text = "né à"
    alphabet = string.ascii_lowercase + string.digits + string.punctuation + " éà"
    edited = {apply_edits(text, [edit]) for edit in Charmer().edits(text, attacker.toolkit)}
    assert edited == neighbours(text, alphabet)


@pytest.mark.skipif(not wordnet_root(), reason="needs WordNet (wordnet-base)")
def test_no_new_words(attacker):
    edits = Charmer(no_new_words=True).edits("so bad", attacker.toolkit)
    edited = {apply_edits("so bad", [edit]) for edit in edits}
    assert {"so bqd", "so bad!", "sobad"} <= edited
    assert not {"so sad", "so beds", "no bad", "so b-ad"} & edited


class Keyword:
    deterministic = True

    def logits(self, texts):
        return torch.tensor([[0.5, float("好" in "".join(text))] for text in texts])


def test_it_attacks_any_script_and_only_the_open_field(attacker):
    examples = [Example("a", ("电影", "很好看"), 1), Example("b", ("很好看", "电影"), 1)]
    records = attacker.attack(Keyword(), Charmer(field="text_pair", max_edits=2), examples)
    assert [record["outcome"] for record in records] == ["succeeded", "failed"]
    assert records[0]["perturbed_text"][0] == "电影"


def test_no_query_goes_to_what_truncation_hides(attacker, victim, reviews):
    text = " ".join(example.text for example in reviews[:5])
    label = int(victim.logits([text]).argmax())
    attack = Charmer(alphabet=ALPHABET, positions=1, max_edits=1)
    long, longer = attacker.attack(
        victim, attack, [Example("a", text, label), Example("b", f"{text} {text}", label)]
    )
    assert long["queries"] == longer["queries"] < 2 * len(text)
