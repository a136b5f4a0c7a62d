"""What a classifier may declare, and what a defence does to it."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from evaluators import Defence, Example, Victim, classify
from evaluators.models.shared_model import Search, interleave
from evaluators.models.tokens import _aligned
from evaluators.protocols import ACCESS, satisfies
from trainers import Classifier
from trainers.methods import FineTune
from trainers.testing import ARCHITECTURES, toy_stepper


def toy_classifier(architecture="bert", kind=Classifier, max_length=16):
    task = toy_stepper(FineTune(), architecture).task
    return kind(task.model, task.tokenizer, max_length)


class Counting:
    def __init__(self, form=list, **declarations):
        vars(self).update(declarations, form=form, batches=[])

    def logits(self, texts):
        self.batches.append(list(texts))
        return self.form([[3, len(text)] for text in texts])


class Corrected(Classifier):
    def logits(self, texts):
        return super().logits([t.replace("rde", "red") if isinstance(t, str) else t for t in texts])


class Forwarding:
    def __init__(self, inner, change=lambda logits: logits):
        self.inner, self.change = inner, change

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def logits(self, texts):
        return self.change(Corrected.logits(self.inner, texts))


def defence(change, **declarations):
    class Wrapped:
        def __init__(self, inner):
            self.logits = lambda texts: change(inner.logits(texts))

    class Changing(Defence):
        name = "changing"

        def wrap(self, classifier):
            return Wrapped(classifier)

    for name, value in declarations.items():
        setattr(Changing, name, value)
    return Changing()


def test_each_access_includes_the_weaker_ones():
    allowed = {(gives, needs) for gives in ACCESS for needs in ACCESS if satisfies(gives, needs)}
    assert allowed - {(access, access) for access in ACCESS} == {
        ("scores", "labels"),
        ("gradients", "labels"),
        ("gradients", "scores"),
    }


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_scores_may_be_lists_or_arrays(form):
    assert_close(Victim(Counting(form)).logits(["a", "four"]), torch.tensor([[3.0, 1], [3, 4]]))


@pytest.mark.parametrize(
    ("declarations", "batches"),
    [({"deterministic": True}, [["a", "x", "b"]]), ({}, [["a", "x"], ["a"], ["b", "x"], ["b"]])],
)
def test_only_a_deterministic_classifier_is_cached_and_batched(declarations, batches):
    classifier = Counting(**declarations)
    victim = Victim(classifier)
    calls = [lambda t=t: (victim.logits([t, "x"]), victim.logits([t])) for t in "ab"]
    list(interleave([Search(call, 0, 60) for call in calls], 2))
    assert classifier.batches == batches


@pytest.mark.parametrize(
    ("classes", "answer"), [(3, [2, 0]), (["x", "y", "z"], ["z", "x"]), (3, [[0, 1, 7], [5, 1, 2]])]
)
def test_labels_become_rows_that_show_no_score(classes, answer):
    victim = Victim(Counting(lambda _: answer, gives="labels", classes=classes))
    assert victim.logits(["a", "b"]).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("answer", "declarations", "message"),
    [
        ([1, 0], {}, "one row per text"),
        ([[1, 0]], {}, "For 2 texts"),
        ([1, 0], {"gives": "labels"}, "declare `classes`"),
        ([1, -1], {"gives": "labels", "classes": 2}, "answered -1"),
        ([], {"gives": "logits"}, "should be one of"),
        ([], {"gives": "gradients"}, "token_gradients"),
    ],
)
def test_a_faulty_classifier_is_told_the_cure(answer, declarations, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Victim(Counting(lambda _: answer, **declarations)).logits(["a", "b"])


@pytest.mark.parametrize("way", ["subclass", "instance", "wrapper"])
def test_altered_logits_never_take_the_fast_path(way):
    plain = toy_classifier()
    altered = Corrected(plain.model, plain.tokenizer, 16)
    if way == "instance":
        altered, correct = Classifier(plain.model, plain.tokenizer, 16), altered.logits
        altered.logits = correct
    elif way == "wrapper":
        altered = Forwarding(altered)
    victim = Victim(altered)
    assert (victim.is_packed, victim.gives, victim.deterministic) == (False, "scores", False)
    assert_close(victim.logits(["the rde door"]), plain.logits(["the red door"]))
    assert (Victim(plain).is_packed, Victim(plain).gives) == (True, "gradients")


def test_a_hook_that_the_probes_miss_is_not_bypassed():
    classifier = toy_classifier()
    classifier.model.classifier.register_forward_hook(lambda _, __, out: out * (len(out) < 3))
    assert not Victim(classifier).logits(["red", "green", "blue"]).any()


def test_the_callers_model_is_left_as_it_was():
    classifier = toy_classifier()
    victim = Victim(classifier)
    assert_close(victim.logits(["a red door"]), classifier.logits(["a red door"]))
    victim.word_gradients("a red door", ["red"], 0)
    assert all(module.training for module in classifier.model.modules())
    assert all(p.requires_grad and p.grad is None for p in classifier.model.parameters())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("text", ["the sky is red", ("the sky", "is red")])
def test_a_words_gradient_equals_a_finite_difference(architecture, text):
    classifier = toy_classifier(architecture)
    rows = Victim(classifier).word_gradients(text, ["the", "sky", "is", "red"], 1)
    weight = classifier.model.get_input_embeddings().weight.data
    token, step = classifier.tokenizer.convert_tokens_to_ids("red"), 1e-3
    assert_close(Victim(classifier).word_vectors(["red"])[0], weight[token])
    direction = rows[3] / rows[3].norm()
    margins = []
    for move in (step, -2 * step):
        weight[token] += move * direction
        logits = classifier.logits([text])[0]
        margins.append(logits[1] - logits[[0, 2]].max())
    assert (margins[0] - margins[1]) / (2 * step) == pytest.approx(rows[3].norm().item(), rel=0.02)


def test_truncated_words_are_known_to_be_unread():
    classifier, words = toy_classifier(max_length=7), ["the", "sky", "the", "sky", "is", "red"]
    victim, text = Victim(classifier), " ".join(words)
    assert victim.words_read(text, words) == [True] * 5 + [False]
    assert victim.words_read(("red", text), words, field=1) == [True] * 3 + [False] * 3
    assert not victim.word_gradients(text, words, 0)[5].any()
    ids = classifier.tokenise([("red", text)])[0]["input_ids"]
    assert _aligned(classifier.tokenizer, ["red", text], ids) == classifier.token_spans(
        ("red", text)
    )
    assert all(Victim.defended(classifier, defence(abs)).words_read(text, words))


def test_a_defence_is_scored_and_its_declarations_hold():
    classifier = toy_classifier()
    victim = Victim.defended(classifier, defence(torch.neg, deterministic=True))
    assert_close(victim.logits(["red"]), -classifier.logits(["red"]))
    assert (victim.gives, victim.deterministic, victim.undefended) == ("scores", True, classifier)
    twice = Victim.defended(victim, defence(torch.neg))
    assert_close(twice.logits(["red"]), classifier.logits(["red"]))
    assert (twice.deterministic, twice.is_random) == (False, False)


def test_a_random_defence_is_noticed_and_reproducible():
    def noisy(logits):
        return logits + torch.randn_like(logits)

    classifier, examples = toy_classifier(), [Example("a", "red", 0), Example("b", "blue", 2)]
    victim = Victim.defended(classifier, defence(noisy))
    assert victim.is_random
    again = Victim.defended(classifier, defence(noisy, deterministic=False))
    assert classify(victim, examples) == classify(again, examples[::-1])[::-1]
    with pytest.raises(ValueError, match="declared deterministic"):
        Victim.defended(classifier, defence(noisy, deterministic=True))
