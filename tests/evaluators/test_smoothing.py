"""Certificates against worked values and brute force, and attacks on models that are random."""

import random
from collections import Counter
from functools import partial
from itertools import combinations, product

import numpy as np
import pytest
import torch
from scipy.stats import binom

from evaluators import DEFENCES, PERTURBATIONS, Attacker, Defence, Example, Perturber, Victim
from evaluators.attacks import DeepWordBug
from evaluators.defences import DeletionVote, MaskVote, chance_of_showing, least_share, upper_bound
from evaluators.models.draws import CONFIRMING_DRAWS, SEARCH_DRAWS
from evaluators.perturbations import Delete, Mask
from evaluators.testing import ToyClassifier
from examples.spell_corrector import SpellCorrector
from trainers import methods
from trainers.testing import toy_stepper


def test_the_bounds_are_clopper_and_pearsons():
    assert least_share(4950, 5000, 0.05) == pytest.approx(0.98736, abs=5e-6)
    assert least_share(3960, 4000, 0.025) == pytest.approx(0.98641, abs=5e-6)
    assert upper_bound(40, 4000, 0.025) == pytest.approx(0.01359, abs=5e-6)
    assert binom.sf(6, 10, least_share(7, 10, 0.05)) == pytest.approx(0.05)
    assert (least_share(0, 10, 0.05), upper_bound(10, 10, 0.05)) == (0, 1)


@pytest.mark.parametrize(
    ("words", "rate", "kept", "chances", "radius"),
    [
        (40, 0.9, 4, [0.4271, 0.4925], 5),
        (20, 0.8, 4, [0.3684, 0.5088], 2),
        (20, 0.3, 14, [0, 0.7], 0),
    ],
)
def test_ranmasks_worked_radii(words, rate, kept, chances, radius):
    assert Mask(rate=rate).words_kept(words) == kept
    computed = [chance_of_showing(edits, words, kept) for edits in (radius, radius + 1)]
    assert computed == pytest.approx(chances, abs=5e-5)
    assert MaskVote(rate=rate).radius(0.98736, words) == radius


def test_radii_at_their_edges():
    published = DeletionVote(rate=0.9)
    assert published.radius(0.98641, 0.01359) == published.radius(1, 0) == 6
    assert DeletionVote(rate=0.5).radius(1, 0) == 0  # one edit could tie the vote
    assert DeletionVote().radius(0.4, 0.4) == MaskVote().radius(0.5, 20) == -1
    # Scaled by the share, as in the authors' code, Δ would pass this; one edit can leave 0.45.
    assert MaskVote(rate=0.7).radius(0.75, 10) == 0


def shares(copies, classify):
    """The exact vote, from every copy with its weight."""
    votes = np.zeros(3)
    for copy, weight in copies:
        votes[classify(copy)] += weight
    return votes / votes.sum()


def masked(words, kept=2):
    for positions in combinations(range(len(words)), kept):
        yield "".join(w if n in positions else "_" for n, w in enumerate(words)), 1


def thinned(words, rate=0.8):
    for keeps in product([False, True], repeat=len(words)):
        copy = "".join(word for word, keep in zip(words, keeps, strict=True) if keep)
        yield copy, rate ** (len(words) - len(copy)) * (1 - rate) ** len(copy)


def within(words, edits, changes_length):
    texts = {words}
    for _ in range(edits):
        for text in list(texts):
            for n, new in product(range(len(text)), "ax"):
                texts.add(text[:n] + new + text[n + 1 :])
            for n, new in product(range(len(text) + 1), "ax") if changes_length else ():
                texts |= {text[:n] + new + text[n:], text[:n] + text[n + 1 :]}
    return texts


@pytest.mark.parametrize("name", ["ranmask", "cert_ed"])
@pytest.mark.slow
def test_no_edit_within_the_radius_changes_the_exact_vote(name):
    """Each letter is a word. The models are arbitrary, but for giving up at the sight of `x`."""
    words, copies = ("aaaaaaaaaa", masked) if name == "ranmask" else ("aaaa", thinned)
    radii, tight = set(), 0
    for seed in range(12):

        def classify(copy, seed=seed):
            draw = random.Random(f"{seed}{copy}")
            return 1 if "x" in copy else draw.choice([1, 2]) if draw.random() < seed / 25 else 0

        def holds(edits, classify=classify):
            votes = (shares(copies(t), classify) for t in within(words, edits, name == "cert_ed"))
            return all(vote[0] > vote[1:].max() for vote in votes)

        vote = shares(copies(words), classify)
        if name == "ranmask":
            radius = MaskVote(rate=0.8).radius(vote[0], len(words))
        else:
            radius = DeletionVote(rate=0.8).radius(vote[0], vote[1:].max())
        assert radius < 0 or holds(radius)
        radii.add(radius)
        tight += not holds(radius + 1)
    assert len(radii - {-1, 0}) >= 2
    assert tight >= 3


def test_the_noise_has_the_distribution_that_the_certificates_assume():
    masks = Counter(Mask(rate=0.5, token="_").copies(("a b", "c  d"), 0, 6000))
    assert len(masks) == 6
    assert all(count == pytest.approx(1000, abs=100) for count in masks.values())
    assert ("a _", "_ d") in masks
    deleted = Counter(Delete(rate=0.8).copies("a\nb", 0, 10_000))
    assert deleted == pytest.approx({"": 6400, "a": 1600, "b": 1600, "a b": 400}, abs=130)


def test_a_sampled_radius_overstates_the_exact_one_no_more_often_than_alpha():
    class Unless:
        deterministic = True

        def logits(self, texts):
            return [[1, 0] if "x" in text else [0, 1] for text in texts]

    defence, text = DeletionVote(rate=0.8), "a x b"
    victim, exact = Victim.defended(Unless(), defence), defence.radius(0.8, 0.2)
    radii = [
        defence.certified_radius(victim, Example(str(n), text, 1), 200, 0.05) for n in range(99)
    ]
    assert exact == np.median(radii) == 1
    assert np.mean(np.array(radii) > exact) <= 0.05
    assert defence.certified_radius(victim, Example("wrong", text, 0), 200, 0.05) == -1


def test_the_copies_of_a_vote_share_batches():
    class Recording(ToyClassifier):
        def logits(self, texts):
            batches.append(texts)
            return super().logits(texts)

    batches = []
    Victim.defended(Recording(), MaskVote()).logits(["a good film it is", "a very dull film too"])
    assert [len(batch) for batch in batches] == [20]  # C(5, 2) distinct copies of each


@pytest.mark.parametrize("method", [methods.RanMASK(rate=0.5), methods.CertED(rate=0.5)])
@pytest.mark.parametrize("mask_token", [None, "[CLS]"])
def test_a_method_trains_on_the_noise_that_its_defence_votes_on(method, mask_token):
    stepper = toy_stepper(method)
    task, entry, vote = stepper.task, dict(method.tools()["noise"].entry), dict(method.defence())
    task.tokenizer.mask_token = mask_token
    noise = PERTURBATIONS[entry.pop("name")](**entry)
    stepper.context.tools["noise"] = partial(Perturber().perturb, noise)
    trained, forward = [], task.forward
    task.forward = lambda batch: trained.extend(batch.examples) or forward(batch)
    stepper.step(stepper.rows[:1])
    model = ToyClassifier()
    model.tokenizer = task.tokenizer
    voter = DEFENCES[vote.pop("name")](**vote).wrap(model)
    text = stepper.examples[0].text
    assert trained[0].text in set(voter.noise.copies(text, 0, 20_000)) - {text}


def reviews(count, strong):
    """Texts of 16 words that are positive by so many of them."""
    draw = random.Random(0)

    def text():
        words = ["good"] * draw.choice(strong) + ["slow"] + ["the"] * 16
        return " ".join(draw.sample(words[:16], 16))

    return [Example(str(index), text(), 1) for index in range(count)]


class Noisy(Defence):
    name = "noisy"

    def wrap(self, classifier):
        plain = classifier.logits
        classifier.logits = lambda texts: plain(texts) + torch.randn(len(texts), 2)
        return classifier


@pytest.mark.parametrize("defence", [MaskVote(rate=0.85), DeletionVote(rate=0.8)])
@pytest.mark.slow
def test_no_confirmed_success_lies_within_a_certified_radius(defence):
    victim, examples = Victim.defended(ToyClassifier(), defence), reviews(20, range(6, 13))
    radii = [defence.certified_radius(victim, example, 2000, 0.05) for example in examples]
    records = Attacker().attack(victim, DeepWordBug(), examples)
    broken = [
        (r, radius) for r, radius in zip(records, radii, strict=True) if r["outcome"] == "succeeded"
    ]
    assert sum(radius >= 1 for _, radius in broken) >= 8
    assert sum(r["words_changed"] <= radius for r, radius in broken) <= 0.05 * len(examples)


@pytest.mark.slow
def test_noise_on_the_logits_is_noticed_and_wins_nothing():
    examples, attack = reviews(40, [1, 2, 5]), DeepWordBug(max_words_changed=0.125)
    noisy = Victim.defended(ToyClassifier(), Noisy())
    plain, records = (Attacker().attack(v, attack, examples) for v in (ToyClassifier(), noisy))
    assert noisy.is_random
    assert all(record["forward_passes"] > record["queries"] for record in records)
    assert not any("forward_passes" in record for record in plain)
    # No search was blinded, and none was ended by a lucky draw.
    survivors = [{r["id"] for r in run if r["outcome"] == "failed"} for run in (plain, records)]
    assert survivors[0] == survivors[1] != set()


def test_a_defence_around_a_vote_still_gets_fresh_draws():
    voting = Victim.defended(ToyClassifier(), DeletionVote(rate=0.5, votes=1))
    stacked = Victim.defended(voting, SpellCorrector())
    assert stacked.is_random
    assert stacked.count_votes("godo", 400, "seed") == pytest.approx([200, 200], abs=40)


def test_a_claim_that_fresh_draws_refute_is_no_success():
    class TwoFaced:
        """Wrong on the search's draws; on fresh ones, only for the text `broken`."""

        deterministic, votes, logits = False, 50, ToyClassifier.logits

        def sample(self, texts, seeds, count):
            wrong = [count == SEARCH_DRAWS or text == "broken" for text in texts]
            return [
                [[len(t), 0] if w else [0, 1]] * count for t, w in zip(texts, wrong, strict=True)
            ]

    victim = Victim(TwoFaced()).for_example(Example("a", "start", 1))
    logits = victim.logits(["start", "closer", "closest", "broken"]).float()
    assert logits.argmax(1).tolist() == [1, 1, 1, 0]
    assert logits.softmax(1)[:, 1].diff().lt(0).all()  # the search can still tell them apart
    assert victim.forward_passes == 4 * SEARCH_DRAWS + 4 * max(50, CONFIRMING_DRAWS)
