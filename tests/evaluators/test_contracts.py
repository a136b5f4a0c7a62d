"""The built-in attacks, perturbations and defences, and the examples, under their contracts."""

import random
from dataclasses import replace

import pytest

from evaluators import ATTACKS, DEFENCES, PERTURBATIONS, Attacker, Defence, Perturber, Victim
from evaluators.attacks import downloads
from evaluators.perturbations import Typo
from evaluators.testing import (
    AttackContract,
    DefenceContract,
    PerturbationContract,
    ToyClassifier,
    toy_resources,
)
from examples.look_alikes import LookAlikes
from examples.spell_corrector import SpellCorrector
from tests.helpers import TINY_BERT
from trainers.testing import toy_model

SETTINGS = {
    "textattack": {"recipe": "Pruthi2019"},
    "synonym": {"rate": 0.5},
    "insertion": {"texts": ["dull dull dull"]},
}


def built_in(registry):
    names = registry.keys() - {"option_order"}  # the toy examples have no choices
    return [registry[name].model_validate(SETTINGS.get(name, {})) for name in sorted(names)]


def skip_without_wordnet(component):
    if "wordnet" in component.uses and not downloads.wordnet_root():
        pytest.skip("needs WordNet")


def by_name(component):
    return component.name


@pytest.mark.slow
class TestAttacks(AttackContract):
    @pytest.fixture(autouse=True, params=[*built_in(ATTACKS), LookAlikes()], ids=by_name)
    def _each(self, request):
        self.attack = request.param
        skip_without_wordnet(self.attack)

    @pytest.fixture(scope="class")
    def attacker(self):
        return Attacker(replace(toy_resources(), masked_lm=TINY_BERT))


class TestPerturbations(PerturbationContract):
    @pytest.fixture(autouse=True, params=built_in(PERTURBATIONS), ids=by_name)
    def _each(self, request):
        self.perturbation = request.param
        skip_without_wordnet(self.perturbation)

    @pytest.fixture(scope="class")
    def perturber(self):
        perturber = Perturber(str(toy_model("t5", "summarisation")))
        rewrite = perturber.paraphraser.rewrite
        # Random weights never keep a sentence's meaning, so one more rewrite does.
        perturber.paraphraser.rewrite = lambda prompts, beams: [
            [*found, " ".join(prompt.split()[:0:-1])]
            for prompt, found in zip(prompts, rewrite(prompts, beams), strict=True)
        ]
        return perturber


class TestDefences(DefenceContract):
    @pytest.fixture(autouse=True, params=[*built_in(DEFENCES), SpellCorrector()], ids=by_name)
    def _each(self, request):
        self.defence = request.param


def test_the_contract_catches_a_perturbation_that_ignores_its_seed():
    class Careless(Typo):
        def apply(self, text, _, perturber):
            return super().apply(text, random.Random(random.random()), perturber)

    contract = PerturbationContract()
    contract.perturbation = Careless()
    with pytest.raises(AssertionError):
        contract.test_the_seed_alone_decides(Perturber())


def test_the_contract_catches_a_defence_that_mixes_the_texts_of_a_batch():
    class Centred(Defence):
        name = "centred"

        def wrap(self, classifier):
            inner = classifier.logits
            classifier.logits = lambda texts: inner(texts) - inner(texts).mean(0)
            return classifier

    contract = DefenceContract()
    contract.defence = Centred()
    with pytest.raises(AssertionError):
        contract.test_a_texts_answer_does_not_depend_on_its_batch_or_the_run(ToyClassifier())


def test_the_spell_corrector_undoes_typos(tmp_path):
    victim = Victim.defended(ToyClassifier(), SpellCorrector())
    assert victim.classifier.correct("Godo flim, dul xqzzy 1999") == "Good film, dull xqzzy 1999"
    assert victim.logits(["a godo film"]).equal(ToyClassifier().logits(["a good film"]))
    (tmp_path / "words.txt").write_text("gold\ngood\n")
    listed = SpellCorrector(dictionary=str(tmp_path / "words.txt"))
    assert listed.wrap(ToyClassifier()).correct(("goxd", "good")) == ("gold", "good")
    assert listed.files() == {"dictionary": str(tmp_path / "words.txt")}
