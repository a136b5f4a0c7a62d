"""The methods that train on other words, against losses worked out by other means."""

import itertools
import math

import pytest
import torch
from torch.nn import functional

from evaluators import Attacker
from evaluators.attacks import DeepWordBug
from evaluators.models.loading import load_tokenizer
from evaluators.models.tokens import ClassifierInputs
from tests.helpers import TINY_BERT, movie_reviews
from trainers import ClassificationTask, Example, TrainingError, TrainingSettings, methods, train
from trainers.methods import Setup
from trainers.methods.augment import synonyms_of
from trainers.testing import gradients_of, toy_stepper
from trainers.testing.toys import toy_synonyms


def logits_of(task, text):
    """Straight through transformers, one text at a time."""
    return task.model(**task.tokenizer(text, return_tensors="pt")).logits[0]


def loss_of(task, text, label):
    return -logits_of(task, text).log_softmax(0)[label]


def gradient(task, loss):
    parameters = list(task.trainable().values())
    parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def kl(clean, other):
    return functional.kl_div(other.log_softmax(0), clean.softmax(0), reduction="sum")


def test_augment_trains_on_the_clean_text_and_its_worst_copy():
    method = methods.Augment(edits="synonyms", rate=0.6, edited_weight=0.3, consistency=2)
    stepper = toy_stepper(method, exact=True)
    task, total, picks = stepper.task, 0, set()
    for example in stepper.examples[:8]:
        texts = [method.edited(example, draw, stepper.context).text for draw in range(4)]
        worst = max(texts, key=lambda text: loss_of(task, text, example.label))
        picks.add(texts.index(worst))
        total += 0.7 * loss_of(task, example.text, example.label)
        total += 0.3 * loss_of(task, worst, example.label)
        total += 2 * kl(logits_of(task, example.text), logits_of(task, worst))
    assert len(picks) > 1
    torch.testing.assert_close(gradients_of(stepper), gradient(task, total / 8))


def test_augment_edits_the_share_of_words_asked_for_and_afresh_each_epoch():
    method = methods.Augment(edits="synonyms", rate=0.25, candidates=1)
    stepper = toy_stepper(method)
    example = Example(("Old, red! " * 500, "DOOR " * 500), 0)
    first, second = method.edited(example, 0, stepper.context).text
    assert set(first.split()) == {"Old,", "New,", "red!"}
    assert (first.count("New") + second.count("CAR")) / 1000 == pytest.approx(0.25, abs=0.04)
    assert method.edited(example, 0, stepper.context).text == (first, second)
    stepper.epoch(2)
    assert method.edited(example, 0, stepper.context).text != (first, second)


def test_augment_borrows_only_what_it_uses():
    assert set(methods.Augment(edits="typos").tools()) == {"typos"}
    assert set(methods.Augment(edits="synonyms").tools()) == {"synonyms"}
    assert methods.Augment(edits="both", rate=0.5).tools()["typos"].entry["rate"] == 0.25
    assert synonyms_of("Unlisted", {}.get, 8) == []


@pytest.mark.parametrize(
    ("method", "number"), [(methods.Augment(edits="synonyms"), "edited"), (methods.ASCC(), "mixed")]
)
def test_without_a_matching_synonym_it_is_fine_tuning_and_says_so(method, number):
    stepper = toy_stepper(method, exact=True, tools={"synonyms": {}.get})
    plain = toy_stepper(methods.FineTune(), exact=True)
    torch.testing.assert_close(gradients_of(stepper), gradients_of(plain))
    assert method.activity == number
    assert stepper.compute_gradients(stepper.rows[:8])[number] == 0


class Scripted:
    """An attack that succeeds on the first class only."""

    def __init__(self):
        self.calls = []

    def __call__(self, classifier, examples):
        self.calls.append(examples)
        outcomes = ["succeeded" if e.label == 0 else "failed" for e in examples]
        return [{"outcome": outcome, "perturbed_text": "the sky"} for outcome in outcomes]


def test_adversarial_training_follows_its_schedule():
    attack = Scripted()
    stepper = toy_stepper(methods.AdversarialTraining(max_attempts=40), tools={"attack": attack})
    assert not attack.calls

    chosen = []
    for epoch in (2, 3):
        attack.calls.clear()
        stepper.epoch(epoch)
        order = [example for call in attack.calls for example in call]
        successes = [n for n, example in enumerate(order, 1) if example.label == 0]
        assert stepper.end_epoch() == {"adversarial_examples": 8, "attempts": successes[7]}
        chosen.append({order[n - 1].text for n in successes[:8]})
    assert chosen[0] != chosen[1]


def test_adversarial_training_stops_at_its_cap():
    attack, method = Scripted(), methods.AdversarialTraining(clean_epochs=0, max_attempts=5)
    stepper = toy_stepper(method, tools={"attack": attack})
    assert sum(map(len, attack.calls)) == stepper.end_epoch()["attempts"] == 5
    assert stepper.compute_gradients(stepper.rows[:8])["quota_filled"] < 1


def test_adversarial_and_clean_texts_weigh_the_same():
    method = methods.AdversarialTraining(clean_epochs=0, fraction=1)
    stepper = toy_stepper(method, exact=True, tools={"attack": Scripted()}, batch_size=40)
    texts = [(e.text, e.label) for e in stepper.examples] + [("the sky", 0)] * 14
    mean = sum(loss_of(stepper.task, *pair) for pair in texts) / len(texts)
    torch.testing.assert_close(gradients_of(stepper, 40), gradient(stepper.task, mean))


def test_an_attack_that_cannot_work_is_no_silent_fine_tuning():
    def broken(classifier, examples):
        return [{"outcome": "errored", "error": "no such field"} for _ in examples]

    with pytest.raises(TrainingError, match="every example: no such field"):
        toy_stepper(methods.AdversarialTraining(clean_epochs=0), tools={"attack": broken})
    setup = Setup(TrainingSettings(epochs=1), {}, 100)
    assert "never attack" in methods.AdversarialTraining().objection(setup)
    assert methods.AdversarialTraining(clean_epochs=0).objection(setup) is None


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_a_real_attack_fools_the_live_model(sentiment_model, lora, tmp_path):
    labels, settings = ("negative", "positive"), TrainingSettings(epochs=2, lora=lora)
    examples = [Example(row.text, labels.index(row.label)) for row in movie_reviews("train", 16)]
    task, attacker, beats = (
        ClassificationTask.load(sentiment_model, labels, settings),
        Attacker(),
        [],
    )
    fooled = []

    def attack(classifier, examples):
        records = attacker.attack(classifier, DeepWordBug(query_budget=40), examples)
        for record in (r for r in records if r["outcome"] == "succeeded"):
            with task.without_dropout():
                fooled.append(logits_of(task, record["perturbed_text"]).argmax() != record["label"])
        return records

    result = train(
        *(task, methods.AdversarialTraining(), settings, examples, examples[:2], tmp_path),
        tools={"attack": attack},
        on_step=lambda done, total: beats.append(done),
    )
    assert [epoch["active"] for epoch in result.epochs] == [0, 1]
    assert len(fooled) >= 4
    assert all(fooled)
    assert beats.count(1) > 5  # the step and validation make 3
    assert all(parameter.grad is not None for parameter in task.trainable().values())


def mixtures_of(stepper, text, label=0):
    batch = stepper.context.encode([Example(text, label)])
    return batch, stepper.method.hulls(batch, stepper.context)


def test_asccs_corners_are_the_texts_with_synonyms():
    stepper = toy_stepper(methods.ASCC(candidates=2), exact=True)
    task = stepper.task
    batch, hulls = mixtures_of(stepper, "the old red door")
    vectors = task.word_embeddings(hulls.tokens)
    options = [[word, *toy_synonyms(word)] for word in ("old", "door")]
    for first, second in itertools.product(range(3), repeat=2):
        scores = 100.0 * functional.one_hot(torch.tensor([first, second]), 3).double()
        torch.testing.assert_close(
            task.forward(batch, hulls.delta(scores, vectors, batch)).logits[0],
            logits_of(task, f"the {options[0][first]} red {options[1][second]}"),
        )
    _, two_ways = mixtures_of(stepper, "is")
    assert two_ways.entropies(torch.zeros(1, 3)).item() == pytest.approx(math.log(2))


def test_ascc_climbs_to_about_the_worst_substitution_and_trains_on_it():
    method = methods.ASCC(steps=30, sparsity=0)
    stepper = toy_stepper(method, exact=True)
    task, reached = stepper.task, []
    for example in stepper.examples[:8]:
        options = [[word, *toy_synonyms(word)] for word in example.text.split()]
        texts = [" ".join(words) for words in itertools.product(*options)]
        if 1 < len(texts) < 300:
            clean, *others = stepper.context.classifier().logits(texts)
            worst = max(kl(clean, other) for other in others)
            numbers = stepper.compute_gradients(task.encode([example]))
            reached.append(numbers["divergence"] / worst)
            expected = loss_of(task, example.text, example.label) + 4 * numbers["divergence"]
            assert numbers["loss"] == pytest.approx(expected.item())
    assert len(reached) >= 4
    assert torch.tensor(reached).median() > 0.8


@pytest.mark.parametrize("model", [TINY_BERT, "distilbert/distilgpt2"])
def test_ascc_mixes_only_whole_words_of_one_token(model):
    stepper = toy_stepper(methods.ASCC())
    tokenizer = stepper.task.tokenizer = load_tokenizer(model)
    stepper.task._inputs = ClassifierInputs(stepper.task.model, tokenizer)
    stepper.task._inputs._unreadable.clear()  # they lie beyond the toy's embeddings
    stepper.context.tools["synonyms"] = lambda word: ["fine", "unwatchableness", "good"]
    _, hulls = mixtures_of(stepper, ("a goodnessful", "so good ."))
    rows = [
        [tokenizer.decode([token]) for token in tokens[real].tolist()]
        for tokens, real in zip(hulls.tokens, hulls.is_real, strict=True)
    ]
    space = "" if model == TINY_BERT else " "
    assert rows == [["a", "fine", "good"], ["so", "fine", "good"], [f"{space}good", f"{space}fine"]]
